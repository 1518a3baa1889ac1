# Run deploy/make-env once, then `docker compose up --build --wait`. See docs/operations.md.
name: hushtrace

x-service: &service
  restart: unless-stopped
  logging:
    driver: json-file
    options: {max-size: 10m, max-file: "3"}

x-hushtrace: &hushtrace
  <<: *service
  build: .
  init: true
  stop_grace_period: 30s

x-environment: &environment
  HUSHTRACE_KAFKA: kafka:19092
  HUSHTRACE_ARCHIVE: /archive
  HUSHTRACE_CLICKHOUSE: http://hushtrace:${CLICKHOUSE_PASSWORD:?run deploy/make-env}@clickhouse:8123
  HUSHTRACE_KEY: ${HUSHTRACE_KEY:?run deploy/make-env}
  # A name with no value is passed on from .env, if it is set there.
  HUSHTRACE_OLD_KEYS:
  HUSHTRACE_CAPTURE:
  HUSHTRACE_CAPTURE_REASONING:
  HUSHTRACE_KEEP_ATTRIBUTES:
  HUSHTRACE_SCRUB_PATTERNS:

services:
  kafka:
    <<: *service
    image: apache/kafka:4.2.0
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: HOST://:9092,INTERNAL://:19092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: HOST://127.0.0.1:9092,INTERNAL://kafka:19092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: HOST:PLAINTEXT,INTERNAL:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INTERNAL
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-cluster.sh, cluster-id, --bootstrap-server, "kafka:19092"]
      interval: 15s
      timeout: 15s
      start_period: 60s

  clickhouse:
    <<: *service
    image: clickhouse/clickhouse-server:26.8
    ports: ["127.0.0.1:8123:8123"]
    volumes:
      - clickhouse:/var/lib/clickhouse
      - ./deploy/clickhouse.xml:/etc/clickhouse-server/config.d/hushtrace.xml:ro
    environment:
      # Naming a user also removes the passwordless `default` user.
      CLICKHOUSE_USER: hushtrace
      CLICKHOUSE_PASSWORD: ${CLICKHOUSE_PASSWORD:?run deploy/make-env}
    ulimits:
      nofile: 262144
    healthcheck:
      test: [CMD, wget, --quiet, --spider, "http://127.0.0.1:8123/ping"]
      interval: 5s
      start_period: 60s

  server:
    <<: *hushtrace
    command: [serve, --host, 0.0.0.0]
    ports: ["127.0.0.1:4318:4318", "127.0.0.1:4317:4317"]
    # The data folder holds the tombstone journal, which a restore needs, the vault and managed exports.
    volumes: ["server:/data", "archive:/archive"]
    environment:
      <<: *environment
      HUSHTRACE_TOKEN: ${HUSHTRACE_TOKEN:?run deploy/make-env}
      HUSHTRACE_VAULT: /data/vault
      HUSHTRACE_VAULT_KEY:
      HUSHTRACE_SUBJECT_ATTRIBUTES:
      HUSHTRACE_WEBHOOK_URL:
      HUSHTRACE_WEBHOOK_SECRET:
      HUSHTRACE_WEBHOOK_RULES:
    depends_on:
      kafka: {condition: service_healthy}
      clickhouse: {condition: service_healthy}
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:4318/healthz', timeout=4)"]
      interval: 5s
      start_period: 60s

  # Its port is not published: Prometheus reaches each worker on the Compose network.
  worker:
    <<: *hushtrace
    command: [worker, --host, 0.0.0.0, --port, "9464"]
    volumes: ["archive:/archive:ro"]
    environment: *environment
    depends_on:
      server: {condition: service_healthy}
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:9464/healthz', timeout=4)"]
      interval: 5s
      retries: 6
      start_period: 60s

volumes:
  archive:
  kafka:
  clickhouse:
  server:
