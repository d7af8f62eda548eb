# From the repository's root:
#   docker build -f docker/Dockerfile -t lightning-ccf:0.2.0-cpu .
#   docker build -f docker/Dockerfile -t lightning-ccf:0.2.0-cuda --build-arg DEVICE=cuda .
ARG DEVICE=cpu
ARG BASE_IMAGE=python:3.11.13-slim-bookworm

# hadolint ignore=DL3006
FROM ${BASE_IMAGE} AS base
ENV PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_ROOT_USER_ACTION=ignore
# KubeRay's probes call wget. Debian keeps only its newest build, so a pin would soon stop resolving.
# hadolint ignore=DL3008
RUN apt-get update && apt-get install -y --no-install-recommends wget && rm -rf /var/lib/apt/lists/*
WORKDIR /src
COPY constraints.txt ./

FROM base AS torch-cpu
ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
RUN pip install --no-cache-dir --constraint constraints.txt --no-deps --index-url "$TORCH_INDEX" torch

# Torch brings its own CUDA and NCCL libraries; the host gives only the driver. The default build is for
# CUDA 13, which has no kernels for the V100 and older cards: for those, name a CUDA 12 index in TORCH_INDEX.
FROM base AS torch-cuda
ARG TORCH_INDEX=""
# GKE mounts the driver under /usr/local/nvidia, and leaves it to the image to look there.
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    LD_LIBRARY_PATH=/usr/local/nvidia/lib64:/usr/local/nvidia/lib \
    PATH=/usr/local/nvidia/bin:$PATH
# Some of torch's CUDA operators are compiled on first use, by Triton, which calls a C compiler.
# hadolint ignore=DL3008
RUN apt-get update && apt-get install -y --no-install-recommends gcc libc6-dev && rm -rf /var/lib/apt/lists/*
RUN pip install --no-cache-dir --constraint constraints.txt ${TORCH_INDEX:+--index-url "$TORCH_INDEX"} torch

# hadolint ignore=DL3006
FROM torch-${DEVICE}
WORKDIR /src
COPY pyproject.toml README.md LICENSE CITATION.cff ./
COPY configs configs
COPY lightning_ccf lightning_ccf
RUN pip install --no-cache-dir --constraint constraints.txt ".[mlflow]"
RUN useradd --create-home --uid 1000 lccf && install -d -o lccf /shared
USER 1000
WORKDIR /home/lccf
# Without this file a Ray head asks the cloud metadata addresses who it is. With usage stats off,
# `ray start` still posts one report, so its address stays on loopback.
RUN echo '{}' > ray_bootstrap_config.yaml
ENV RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=http://127.0.0.1:9/
CMD ["lccf", "--help"]
