# kubectl create secret generic jagtree-token --from-file=token=PATH
# kubectl apply --kustomize deploy/kubernetes/base
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - trees.yaml
  - deployment.yaml
  - service.yaml
  - autoscaler.yaml
  - disruption-budget.yaml
images:
  # Name your registry. A bare name would be looked up in a public one, where it is not ours.
  - name: jagtree
    newName: registry.example/jagtree
