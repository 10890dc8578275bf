# Two replicas behind nginx on 127.0.0.1:8000, and their dashboard on 127.0.0.1:3000. See docs/deployment.md.
name: oodgate

x-confined: &confined
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging: {driver: local}

x-replica: &replica
  <<: *confined
  build: {context: ., target: cpu}
  read_only: true
  tmpfs: ["/tmp:exec,mode=1777"]
  volumes:
    - cache:/cache
    - ${OODGATE_BUNDLES:-bundles}:/bundles:ro
  # Each is passed on if it is set in the shell or in .env.
  environment: [
    OODGATE_BUNDLE, OODGATE_DEVICE, OODGATE_BF16, OODGATE_API_KEYS, OODGATE_CORS_ORIGINS, OODGATE_ROOT_PATH,
    OODGATE_MODEL_NAME, OODGATE_TIMEOUT, OODGATE_GRACE, OODGATE_KEEP_ALIVE, OODGATE_HANG_TIMEOUT, OODGATE_MAX_BYTES,
    OODGATE_MAX_PIXELS, OODGATE_MAX_IMAGES, OODGATE_QUEUE_BYTES, OODGATE_DECODE_BYTES, OODGATE_BATCH_SIZE,
    OODGATE_FRONTS, OODGATE_DECODERS, OODGATE_ACCESS_LOG, OODGATE_CLASS_METRICS, OODGATE_CAPTURE_DIR,
    OODGATE_CAPTURE_RATE, OODGATE_SAMPLE_DIR, OODGATE_SAMPLE_RATE, OODGATE_CAPTURE_BYTES,
  ]
  stop_grace_period: 90s  # the most that a full batch may need; an idle replica stops after 5

services:
  replica-1: *replica
  replica-2: *replica

  balancer:
    <<: *confined
    image: nginx:1.28.0-alpine
    user: nginx
    entrypoint: [nginx, -e, stderr, -p, /tmp, -c, /etc/nginx/nginx.conf]
    read_only: true
    tmpfs: ["/tmp:mode=1777,size=16m"]
    volumes: ["./deploy/nginx/nginx.conf:/etc/nginx/nginx.conf:ro"]
    ports: ["${OODGATE_PUBLISH:-127.0.0.1:8000}:8080"]
    depends_on:
      replica-1: {condition: service_healthy}
      replica-2: {condition: service_healthy}

  prometheus:
    <<: *confined
    image: prom/prometheus:v3.5.0
    volumes:
      - ./deploy/prometheus/prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ./deploy/helm/oodgate/files/rules.yml:/etc/prometheus/rules.yml:ro
      - prometheus:/prometheus

  grafana:
    <<: *confined
    image: grafana/grafana:12.1.0
    # Anyone who can reach it may view. Nobody can log in, and the admin's password is random and thrown away.
    entrypoint: [sh, -c, 'GF_SECURITY_ADMIN_PASSWORD=$$(head -c 24 /dev/urandom | base64) exec /run.sh']
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_AUTH_BASIC_ENABLED: "false"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/oodgate.json
    volumes:
      - ./deploy/grafana/provisioning:/etc/grafana/provisioning:ro
      - ./deploy/grafana/dashboards:/etc/grafana/dashboards:ro
    ports: ["${GRAFANA_PUBLISH:-127.0.0.1:3000}:3000"]

volumes:
  bundles:
  cache:
  prometheus:
