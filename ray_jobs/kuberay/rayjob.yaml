# One training on the cluster of raycluster.yaml, with a GPU on each of two nodes.
# `lccf submit --emit-rayjob` writes a job that brings a cluster of its own.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: lccf-train
spec:
  clusterSelector:
    ray.io/cluster: lccf
  submissionMode: HTTPMode
  entrypoint: >-
    lccf train recommender data.path=/shared/log
    scaling.workers=2 scaling.use_gpu=true scaling.placement=spread --out /shared/runs/first
