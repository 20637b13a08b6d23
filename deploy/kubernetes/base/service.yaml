# Headless: the name resolves to every ready pod, and clients spread their calls over those.
# A virtual address would balance connections instead, and a gRPC client keeps just one.
apiVersion: v1
kind: Service
metadata:
  name: jagtree
  labels: {app.kubernetes.io/name: jagtree}
spec:
  clusterIP: None
  selector: {app.kubernetes.io/name: jagtree}
  ports:
    - {name: grpc, port: 50051, targetPort: grpc, appProtocol: https}
    - {name: metrics, port: 9464, targetPort: metrics, appProtocol: http}
