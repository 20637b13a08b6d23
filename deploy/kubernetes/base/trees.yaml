# The tree store. One job publishes to it, and every replica picks up the new version.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: jagtree-trees
  labels: {app.kubernetes.io/name: jagtree}
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 50Gi}
