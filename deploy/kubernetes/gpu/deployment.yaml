apiVersion: apps/v1
kind: Deployment
metadata:
  name: jagtree
spec:
  strategy:
    rollingUpdate: {maxUnavailable: 1, maxSurge: 0}  # there may be no spare GPU to surge onto
  template:
    spec:
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      containers:
        - name: jagtree
          resources:
            requests: {memory: 16Gi}
            limits: {memory: 16Gi, nvidia.com/gpu: 1}
