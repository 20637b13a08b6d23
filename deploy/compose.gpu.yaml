# The server on one GPU. It needs the NVIDIA Container Toolkit.
#   docker compose -f deploy/compose.yaml -f deploy/compose.gpu.yaml up --build --detach
services:
  jagtree:
    build:
      args: {DEVICE: cuda}
    image: jagtree:cuda
    pull_policy: build
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: 1, capabilities: [gpu]}
