# Grants the containers that compute this host's NVIDIA GPUs, and builds their image with torch for CUDA:
#   export COMPOSE_FILE=deploy/compose.yaml:deploy/compose.gpu.yaml
x-gpu: &gpu
  build:
    args:
      TORCH_INDEX: https://pypi.org/simple
  deploy:
    resources:
      reservations:
        devices:
          - driver: nvidia
            count: all
            capabilities: [gpu]

services:
  superlink: *gpu
  main-server: *gpu
  site: *gpu
