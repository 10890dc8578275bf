# docker compose -f docker-compose.yml -f deploy/compose.gpu.yml up --build
# Both replicas share GPU 0 unless SECOND_GPU names another.
# The device is named again because Compose removes the image's own value of a variable that it passes on unset.
services:
  replica-1:
    build: {target: cuda}
    environment: {OODGATE_DEVICE: "${OODGATE_DEVICE:-cuda}"}
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, device_ids: ["0"], capabilities: [gpu]}]
  replica-2:
    build: {target: cuda}
    environment: {OODGATE_DEVICE: "${OODGATE_DEVICE:-cuda}"}
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, device_ids: ["${SECOND_GPU:-0}"], capabilities: [gpu]}]
