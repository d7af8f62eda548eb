# Laid over compose.yaml: one worker container with all of the machine's GPUs, one for each DDP rank.
x-cuda: &cuda
  image: lightning-ccf:0.3.0-cuda
  build:
    args:
      DEVICE: cuda

services:
  head:
    <<: *cuda

  worker:
    <<: *cuda
    deploy:
      replicas: 1
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: all
              capabilities: [gpu]
