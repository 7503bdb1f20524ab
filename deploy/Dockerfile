# One image for every role. It holds no keys: a host's bundle is mounted at ~/healsplit.
#   docker build --file deploy/Dockerfile --tag healsplit .

FROM python:3.12-slim AS build
ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
RUN python -m venv /opt/healsplit \
    && /opt/healsplit/bin/pip install --no-cache-dir --index-url "$TORCH_INDEX" torch torchvision
# The readers of every kind of file. dicom-gpl would add a JPEG decoder that is under the GPL 3.
ARG EXTRAS=dicom,excel,parquet
COPY . /source
RUN /opt/healsplit/bin/pip install --no-cache-dir "/source[$EXTRAS]"

FROM python:3.12-slim
COPY --from=build /opt/healsplit /opt/healsplit
# A container runs as the owner of its bundle, who may be any user. PyTorch needs that user to have a name.
# A new volume takes the mode of the folder that it is mounted on.
RUN useradd --uid 1000 --create-home healsplit \
    && mkdir /home/healsplit/.cache && chmod 1777 /home/healsplit /home/healsplit/.cache
ENV PATH=/opt/healsplit/bin:$PATH HOME=/home/healsplit USER=healsplit
USER 1000
WORKDIR /home/healsplit/healsplit
CMD ["healsplit", "--help"]
