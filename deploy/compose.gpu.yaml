# The server on one GPU. It needs the NVIDIA Container Toolkit.
#   docker compose -f deploy/compose.yaml -f deploy/compose.gpu.yaml up --build --detach
services:
  jagtree:
    build:
      context: ..
      dockerfile: deploy/Dockerfile
      args: {DEVICE: cuda}
    image: ${COMPOSE_PROJECT_NAME}:cuda
    deploy:
      resources:
        limits: {memory: 8G}
        reservations:
          devices:
            - {driver: nvidia, count: 1, capabilities: [gpu]}
