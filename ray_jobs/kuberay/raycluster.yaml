# A standing cluster for `lccf submit`, which grows to four GPU nodes and shrinks to none.
# It needs KubeRay 1.6 or later, and the claim in shared-volume.yaml.
# Its memory suits a million items. For more, take the sizes that `lccf submit --emit-rayjob --items N` writes.
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: lccf
spec:
  rayVersion: 2.61.0
  authOptions:
    mode: token
  enableInTreeAutoscaling: true
  headGroupSpec:
    rayStartParams:
      num-cpus: "0"
      dashboard-host: 0.0.0.0
    template:
      spec:
        securityContext: {runAsNonRoot: true, runAsUser: 1000, fsGroup: 1000}
        containers:
          - name: ray-head
            image: lightning-ccf:0.3.0-cuda
            envFrom:
              - secretRef: {name: lccf-storage, optional: true}
            resources:
              requests: {cpu: 2, memory: 8Gi}
              limits: {cpu: 2, memory: 8Gi}
            volumeMounts:
              - {name: shared, mountPath: /shared}
        volumes:
          - name: shared
            persistentVolumeClaim: {claimName: lccf-shared}
  workerGroupSpecs:
    - groupName: gpu
      replicas: 0
      minReplicas: 0
      maxReplicas: 4
      rayStartParams: {}
      template:
        spec:
          securityContext: {runAsNonRoot: true, runAsUser: 1000, fsGroup: 1000}
          tolerations:
            - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
          containers:
            - name: ray-worker
              image: lightning-ccf:0.3.0-cuda
              envFrom:
                - secretRef: {name: lccf-storage, optional: true}
              resources:
                requests: {cpu: 4, memory: 16Gi, nvidia.com/gpu: 1}
                limits: {cpu: 4, memory: 16Gi, nvidia.com/gpu: 1}
              volumeMounts:
                - {name: shared, mountPath: /shared}
          volumes:
            - name: shared
              persistentVolumeClaim: {claimName: lccf-shared}
