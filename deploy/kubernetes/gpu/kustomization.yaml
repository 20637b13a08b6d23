# A server per GPU. The cluster needs NVIDIA's device plugin.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../base]
images:
  - name: registry.example/jagtree
    newTag: 0.1.0-cuda
patches:
  - path: deployment.yaml
