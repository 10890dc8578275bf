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
  environment: [OODGATE_API_KEYS, OODGATE_BUNDLE]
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
    tmpfs: ["/tmp:mode=1777"]
    volumes: ["./deploy/nginx/nginx.conf:/etc/nginx/nginx.conf:ro"]
    ports: ["${OODGATE_PUBLISH:-127.0.0.1:8000}:8080"]
    # nginx looks the replicas up once, so it restarts when they are made anew.
    depends_on:
      replica-1: {condition: service_healthy, restart: true}
      replica-2: {condition: service_healthy, restart: true}

  prometheus:
    <<: *confined
    image: prom/prometheus:v3.5.0
    volumes: ["./deploy/prometheus:/etc/prometheus:ro", "prometheus:/prometheus"]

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
