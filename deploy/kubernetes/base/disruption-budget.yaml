apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: jagtree
  labels: {app.kubernetes.io/name: jagtree}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow  # a pod that cannot start must not hold up a node's drain
  selector:
    matchLabels: {app.kubernetes.io/name: jagtree}
