apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: jagtree
  labels: {app.kubernetes.io/name: jagtree}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: jagtree}
  minReplicas: 2
  maxReplicas: 16
  metrics:
    # One process runs Python on one core at a time, so it can be full at half of its two cores.
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: 40}
  behavior:
    scaleDown:
      stabilizationWindowSeconds: 600  # training pauses for evaluation, then comes back at once
      policies: [{type: Pods, value: 1, periodSeconds: 60}]
