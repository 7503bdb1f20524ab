# One image for every role. It holds no keys: a host's bundle is mounted at ~/healsplit.
#   docker build --file deploy/Dockerfile --tag healsplit .

FROM python:3.12-slim AS build
ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
RUN python -m venv /opt/healsplit \
    && /opt/healsplit/bin/pip install --no-cache-dir --index-url "$TORCH_INDEX" torch torchvision
COPY . /source
RUN /opt/healsplit/bin/pip install --no-cache-dir /source

FROM python:3.12-slim
COPY --from=build /opt/healsplit /opt/healsplit
# A container runs as the owner of its bundle, who may be any user. PyTorch needs that user to have a name.
RUN useradd --uid 1000 --create-home healsplit && chmod 1777 /home/healsplit
ENV PATH=/opt/healsplit/bin:$PATH HOME=/home/healsplit USER=healsplit
USER 1000
WORKDIR /home/healsplit/healsplit
CMD ["healsplit", "--help"]
