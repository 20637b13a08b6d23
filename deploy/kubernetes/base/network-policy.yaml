apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: jagtree
  labels: {app.kubernetes.io/name: jagtree}
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: jagtree}
  policyTypes: [Ingress, Egress]  # no egress rule follows: the server opens no connection
  ingress:
    - ports: [{port: grpc}]
      from:
        - podSelector: {}  # every pod of this namespace
        - namespaceSelector:
            matchLabels: {jagtree-client: "true"}
    # Metrics need no token, and show the names of trees.
    - ports: [{port: metrics}]
      from:
        - namespaceSelector:
            matchLabels: {jagtree-monitor: "true"}
