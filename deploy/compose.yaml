# The whole service on one machine, with simulated traffic:
#
#     docker compose -f deploy/compose.yaml up --build --detach
#
# The dashboards are then at http://localhost:3000. Nothing here has a secret password, so every
# port is bound to loopback. docs/deploying.md says more.
name: adlever

x-service: &service
  restart: unless-stopped
  logging:
    driver: local # Unlike the default driver, it rotates.

x-adlever: &adlever
  <<: *service
  build:
    context: ..
    target: worker
  environment: &settings
    ADLEVER_KAFKA: kafka:19092
    ADLEVER_REDIS_URL: redis://redis:6379/0
    ADLEVER_CONVERSIONS_TOPIC: ${ADLEVER_CONVERSIONS_TOPIC:-} # Name one to count conversions.
  init: true
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  kafka:
    <<: *service
    image: apache/kafka:4.3.1
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      # A client connects to the address that is advertised, so containers and the host each
      # need a listener of their own.
      KAFKA_LISTENERS: CONTAINERS://:19092,HOST://:9092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: CONTAINERS://kafka:19092,HOST://127.0.0.1:${KAFKA_HOST_PORT:-9092}
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: CONTAINERS:PLAINTEXT,HOST:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: CONTAINERS
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
    ports: ["127.0.0.1:${KAFKA_HOST_PORT:-9092}:9092"]
    volumes: [kafka:/var/lib/kafka/data]
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "kafka:19092", --list]
      interval: 15s
      timeout: 30s
      start_period: 2m
    stop_grace_period: 30s

  redis:
    <<: *service
    image: redis:8.2
    command: [redis-server, --appendonly, "yes", --maxmemory, 1gb, --maxmemory-policy, noeviction]
    ports: ["127.0.0.1:${REDIS_HOST_PORT:-6379}:6379"]
    volumes: [redis:/data]
    healthcheck:
      # While Redis loads its data it answers with an error, for which only -e gives an exit code.
      test: [CMD, redis-cli, -e, ping]
      interval: 5s
      start_period: 1m

  topics:
    <<: *adlever
    command: [init]
    restart: "no"
    healthcheck: { disable: true }
    depends_on:
      kafka: { condition: service_healthy }

  worker:
    <<: *adlever
    command: [worker]
    deploy: { replicas: 2 }
    healthcheck:
      test: [CMD, python, /opt/adlever/probe.py, /readyz]
      interval: 5s
      timeout: 5s
      start_period: 1m
    stop_grace_period: 15s
    depends_on:
      redis: { condition: service_healthy }
      topics: { condition: service_completed_successfully }

  # Apart from `worker`, whose replicas could not share one port of the host.
  api:
    <<: *adlever
    command: [worker, --role=serve]
    environment:
      <<: *settings
      ADLEVER_API: 0.0.0.0:8108
      ADLEVER_API_TOKEN: ${ADLEVER_API_TOKEN:-local-trial}
    ports: ["127.0.0.1:${API_HOST_PORT:-8108}:8108"]
    healthcheck:
      test: [CMD, python, /opt/adlever/probe.py, /readyz/api]
      interval: 5s
      timeout: 5s
      start_period: 1m
    stop_grace_period: 15s
    depends_on:
      redis: { condition: service_healthy }
      topics: { condition: service_completed_successfully }

  demo-campaign:
    <<: *adlever
    command: [campaigns, apply, /demo-campaign.json]
    restart: "no"
    healthcheck: { disable: true }
    volumes: [./demo-campaign.json:/demo-campaign.json:ro]
    depends_on:
      redis: { condition: service_healthy }

  simulator:
    <<: *adlever
    build:
      context: ..
      target: simulator
    command: [replay, --loop, --campaign=demo, --pace=50, --click-delay=2s, --duplicates=0.01]
    tmpfs: [/tmp]
    depends_on:
      demo-campaign: { condition: service_completed_successfully }
      worker: { condition: service_healthy }

  prometheus:
    <<: *service
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:${PROMETHEUS_HOST_PORT:-9090}:9090"]
    volumes:
      - ./prometheus:/etc/prometheus:ro
      - prometheus:/prometheus
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:9090/-/ready"]
      interval: 5s
      start_period: 1m

  grafana:
    <<: *service
    image: grafana/grafana:12.3.1
    environment:
      # There is no account at all. Whoever reaches the port may look, and change nothing.
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_AUTH_BASIC_ENABLED: "false"
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/campaigns.json
    ports: ["127.0.0.1:${GRAFANA_HOST_PORT:-3000}:3000"]
    volumes:
      - ./grafana/provisioning/datasources:/etc/grafana/provisioning/datasources:ro
      - ./grafana/provisioning/dashboards:/etc/grafana/provisioning/dashboards:ro
      - ./grafana/dashboards:/etc/grafana/dashboards:ro
      - grafana:/var/lib/grafana
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:3000/api/health"]
      interval: 5s
      start_period: 1m
    depends_on:
      prometheus: { condition: service_healthy }

volumes:
  kafka:
  redis:
  prometheus:
  grafana:
