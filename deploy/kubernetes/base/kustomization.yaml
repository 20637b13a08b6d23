# Create the Secrets jagtree-token and jagtree-tls as docs/deploy.md says, and then:
# kubectl apply --kustomize deploy/kubernetes/base
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - trees.yaml
  - deployment.yaml
  - service.yaml
  - network-policy.yaml
  - autoscaler.yaml
  - disruption-budget.yaml
images:
  # Name your registry. A bare name would be looked up in a public one, where it is not ours.
  - name: jagtree
    newName: registry.example/jagtree
    newTag: 0.1.0-cpu
