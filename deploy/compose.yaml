# On each host, with its bundle in ~/healsplit and a site's images in ~/images:
#   export HEALSPLIT_USER="$(id -u):$(id -g)" COMPOSE_FILE=deploy/compose.yaml
#   docker compose --profile site up --build --detach      # or coordinator, or main-server
# Then, on the coordinator:
#   docker compose exec superlink ./register.sh
#   docker compose exec superlink healsplit run --deployment coordinator.toml --out runs/first
# HEALSPLIT_BUNDLE and HEALSPLIT_IMAGES name other folders. The ports are those of `healsplit deploy init`.
# On a host with a GPU, add compose.gpu.yaml.
name: healsplit

x-bundle: &bundle
  type: bind
  source: ${HEALSPLIT_BUNDLE:-~/healsplit}
  target: /home/healsplit/healsplit

# Decoded samples, their features and pretrained models outlast a container here.
x-cache: &cache
  type: volume
  source: cache
  target: /home/healsplit/.cache

x-service: &service
  build:
    context: ..
    dockerfile: deploy/Dockerfile
  user: ${HEALSPLIT_USER:-1000:1000}
  init: true
  restart: unless-stopped
  stop_grace_period: 30s
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  volumes: [*bundle, *cache]

volumes:
  cache:

services:
  # Holds the loopback that the SuperLink and the gateway share, so that either can restart alone.
  coordinator:
    <<: *service
    profiles: [coordinator]
    command: [sleep, infinity]
    volumes: []
    ports: ["9092:9092"]

  superlink:
    <<: *service
    profiles: [coordinator]
    command: [./start-superlink.sh]
    network_mode: service:coordinator

  gateway:
    <<: *service
    profiles: [coordinator]
    command: [./start-gateway.sh]
    network_mode: service:coordinator

  main-server:
    <<: *service
    profiles: [main-server]
    command: [./start.sh]
    ports: ["9500:9500"]
    healthcheck:
      test: [CMD, healsplit-main-server, main-server.toml, --check, "127.0.0.1:9500"]
      interval: 60s
      timeout: 30s
      start_period: 60s

  site:
    <<: *service
    profiles: [site]
    command: [./start.sh]
    volumes:
      - *bundle
      - *cache
      - type: bind
        source: ${HEALSPLIT_IMAGES:-~/images}
        target: /home/healsplit/images
        read_only: true
