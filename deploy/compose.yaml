# A server on a demo tree, with Prometheus and Grafana. Only this machine can reach them.
#   docker compose -f deploy/compose.yaml up --build --detach
name: jagtree

x-confined: &confined
  read_only: true
  cap_drop: [ALL]
  security_opt: [no-new-privileges:true]

# `prepare` builds one image for all three services, since `up --build` skips those in a profile.
x-jagtree: &jagtree
  <<: *confined
  image: ${COMPOSE_PROJECT_NAME}:cpu
  pull_policy: never  # in a public registry, that name is not ours
  environment:
    JAGTREE_TOKEN_FILE: /data/token
  tmpfs: ["/tmp:exec"]  # Triton loads what it compiles from there

services:
  prepare:
    <<: *jagtree
    build: {context: .., dockerfile: deploy/Dockerfile}
    entrypoint: [python, /demo/prepare.py]
    volumes: ["data:/data", "./demo:/demo:ro"]
    network_mode: none
    healthcheck: {disable: true}

  jagtree:
    <<: *jagtree
    command: [serve, --drain-seconds, "20"]
    stop_grace_period: 30s
    restart: unless-stopped
    deploy:
      resources:
        limits: {cpus: "2", memory: 4G}  # the server's threads and byte limits follow from these
    ports: ["127.0.0.1:50051:50051"]
    volumes: ["data:/data:ro"]
    depends_on:
      prepare: {condition: service_completed_successfully}

  traffic:
    <<: *jagtree
    profiles: [traffic]
    entrypoint: [python, /demo/traffic.py, "jagtree:50051"]
    volumes: ["data:/data:ro", "./demo:/demo:ro"]
    healthcheck: {disable: true}
    depends_on:
      jagtree: {condition: service_healthy}

  prometheus:
    <<: *confined
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    ports: ["127.0.0.1:9090:9090"]
    volumes: ["./prometheus:/etc/prometheus:ro", "history:/prometheus"]

  grafana:
    <<: *confined
    image: grafana/grafana:12.1.0
    restart: unless-stopped
    ports: ["127.0.0.1:3000:3000"]
    environment:
      # No account exists, so there is no password: visitors can look, and change nothing.
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_AUTH_BASIC_ENABLED: "false"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/jagtree.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      GF_NEWS_NEWS_FEED_ENABLED: "false"
      GF_PLUGINS_PREINSTALL_DISABLED: "true"
    volumes:
      - ./grafana/provisioning:/etc/grafana/provisioning:ro
      - ./grafana/dashboards:/etc/grafana/dashboards:ro
      - grafana:/var/lib/grafana
    tmpfs: [/tmp]

volumes:
  data:
  history:
  grafana:
