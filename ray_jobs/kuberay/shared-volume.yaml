# The folder that all nodes see as /shared. Name a storage class that offers ReadWriteMany, such as NFS.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: lccf-shared
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests:
      storage: 100Gi
