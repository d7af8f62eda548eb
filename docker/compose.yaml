# A head and two workers on one machine; docs/clusters.md has the commands.
name: lccf

x-node: &node
  image: lightning-ccf:0.3.0-cpu
  build:
    context: ..
    dockerfile: docker/Dockerfile
  init: true
  shm_size: 2gb
  environment:
    RAY_AUTH_MODE: token
    RAY_AUTH_TOKEN: ${RAY_AUTH_TOKEN:?set RAY_AUTH_TOKEN to a long random string}
    # Passed on from the shell where they are set.
    AWS_ACCESS_KEY_ID:
    AWS_SECRET_ACCESS_KEY:
    AWS_SESSION_TOKEN:
    AWS_ENDPOINT_URL:
    AWS_REGION:
  volumes:
    - ${LCCF_SHARED:?set LCCF_SHARED to a folder that user 1000 may write}:/shared

services:
  head:
    <<: *node
    command: >-
      ray start --block --head --port=6379 --dashboard-host=0.0.0.0 --dashboard-port=8265
      --num-cpus=${LCCF_HEAD_CPUS:-0} --object-store-memory=1000000000
    ports:
      - 127.0.0.1:8265:8265
    healthcheck:
      test: [CMD, ray, health-check, --address=head:6379]
      interval: 10s
      start_period: 60s

  worker:
    <<: *node
    command: >-
      ray start --block --address=head:6379
      --num-cpus=${LCCF_WORKER_CPUS:-2} --object-store-memory=1000000000
    depends_on:
      head:
        condition: service_healthy
    restart: on-failure
    deploy:
      replicas: 2
