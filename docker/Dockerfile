# From the repository's root:
#   docker build -f docker/Dockerfile -t lightning-ccf:0.3.0-cpu .
#   docker build -f docker/Dockerfile -t lightning-ccf:0.3.0-cuda --build-arg DEVICE=cuda .
ARG BASE_IMAGE=python:3.11.13-slim-bookworm

# hadolint ignore=DL3006
FROM ${BASE_IMAGE}
ARG DEVICE=cpu
# Where torch comes from. Its default CUDA build is for CUDA 13, which has no kernels for the V100 and older
# cards: for those, name an index of CUDA 12 builds.
ARG TORCH_INDEX=""
ENV PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_ROOT_USER_ACTION=ignore
# Torch brings its own CUDA and NCCL libraries, and the host gives only the driver. GKE mounts that under
# /usr/local/nvidia, and leaves it to the image to look there.
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    LD_LIBRARY_PATH=/usr/local/nvidia/lib64:/usr/local/nvidia/lib \
    PATH=/usr/local/nvidia/bin:$PATH
# KubeRay's probes call wget. `train.compile` calls g++, and so does Triton for some CUDA operators.
# Debian keeps only its newest builds, so a pin would soon stop resolving.
# hadolint ignore=DL3008
RUN case "$DEVICE" in cpu|cuda) ;; *) echo "DEVICE must be cpu or cuda" >&2; exit 1 ;; esac \
    && apt-get update && apt-get install -y --no-install-recommends wget g++ \
    && rm -rf /var/lib/apt/lists/*
WORKDIR /src
COPY constraints.txt ./
# Torch's own index lacks the pinned releases of its dependencies, so those come with the package.
RUN if [ "$DEVICE" = cpu ]; then \
        pip install --no-cache-dir --constraint constraints.txt --no-deps \
            --index-url "${TORCH_INDEX:-https://download.pytorch.org/whl/cpu}" torch; \
    else \
        pip install --no-cache-dir --constraint constraints.txt ${TORCH_INDEX:+--no-deps --index-url "$TORCH_INDEX"} torch; \
    fi
COPY pyproject.toml README.md LICENSE CITATION.cff ./
COPY configs configs
COPY lightning_ccf lightning_ccf
RUN pip install --no-cache-dir --constraint constraints.txt ".[delta,iceberg,index,mlflow,onnx,ray-serve]"
RUN useradd --create-home --uid 1000 lccf && install -d -o lccf /shared
USER 1000
WORKDIR /home/lccf
# Without this file a Ray head asks the cloud metadata addresses who it is. With usage stats off,
# `ray start` still posts one report, so its address stays on loopback.
RUN echo '{}' > ray_bootstrap_config.yaml
ENV RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=http://127.0.0.1:9/
CMD ["lccf", "--help"]
