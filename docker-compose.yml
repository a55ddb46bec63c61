# cp .env.example .env, fill it in, and `docker compose up -d --build`. See docs/deploying.md.
# To upgrade stored data, stop the gateways and workers, and `docker compose run --rm gateway regie migrate`.
name: regie

# Every process gets the same settings. A name with no value takes it from .env, if it is there.
x-settings: &settings
  REGIE_REDIS_URL: redis://redis:6379
  REGIE_REDIS_PASSWORD: &redis-password ${REGIE_REDIS_PASSWORD:?set it in .env}
  REGIE_REDIS_PREFIX:
  REGIE_REDIS_CONNECTIONS:
  REGIE_DATABASE_URL: postgresql://regie@postgres:5432/regie
  REGIE_DATABASE_PASSWORD: &database-password ${REGIE_DATABASE_PASSWORD:?set it in .env}
  REGIE_DATABASE_CONNECTIONS:
  REGIE_MODEL:
  REGIE_PRICES:
  REGIE_DAILY_BUDGET_USD:
  REGIE_DEFAULT_AGENT:
  REGIE_CORS_ORIGINS:
  REGIE_MAX_BODY_BYTES:
  REGIE_USER_REQUESTS_PER_MINUTE:
  REGIE_JWT_JWKS_URL:
  REGIE_JWT_ISSUER:
  REGIE_JWT_AUDIENCE:
  REGIE_JWT_TENANT:
  REGIE_DISCONNECT_GRACE:
  REGIE_MAX_DISCONNECT_GRACE:
  REGIE_HEARTBEAT_SECONDS:
  REGIE_FLUSH_SECONDS:
  REGIE_LEASE_SECONDS:
  REGIE_QUEUE_TIMEOUT:
  REGIE_BACKGROUND_QUEUE_TIMEOUT:
  REGIE_RUN_TIMEOUT:
  REGIE_CONFIRM_TIMEOUT:
  REGIE_STALL_TIMEOUT:
  REGIE_MODEL_RETRIES:
  REGIE_RETRY_BASE_SECONDS:
  REGIE_MAX_RETRY_WAIT:
  REGIE_MAX_TOOL_RESULT_CHARS:
  REGIE_LOG_RETENTION:
  REGIE_RUN_RETENTION:
  REGIE_THREAD_RETENTION:
  REGIE_LOG_LEVEL:
  REGIE_LOG_FORMAT:
  REGIE_LOG_ERROR_TEXT:
  OTEL_EXPORTER_OTLP_ENDPOINT:
  OTEL_EXPORTER_OTLP_TRACES_ENDPOINT:
  OTEL_EXPORTER_OTLP_HEADERS:
  OTEL_RESOURCE_ATTRIBUTES:
  OTEL_TRACES_SAMPLER:
  OTEL_TRACES_SAMPLER_ARG:

x-service: &service
  restart: unless-stopped
  ulimits:
    nofile: 65536
  logging:
    driver: local

x-regie: &regie
  <<: *service
  build: .
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  depends_on:
    postgres: {condition: service_healthy}
    redis: {condition: service_healthy}

x-check: &check
  interval: 5s
  timeout: 4s
  retries: 3
  start_period: 2m

x-fetch: &fetch import sys, urllib.request as r; r.build_opener(r.ProxyHandler({})).open(sys.argv[1])

services:
  postgres:
    <<: *service
    image: postgres:17-alpine
    command: [postgres, -c, "max_connections=${POSTGRES_MAX_CONNECTIONS:-200}"]
    environment:
      # These two count only when the volume is new.
      POSTGRES_USER: regie
      POSTGRES_PASSWORD: *database-password
      # For psql, pg_dump and the health check.
      PGUSER: regie
    volumes: ["postgres:/var/lib/postgresql/data"]
    shm_size: 256mb
    healthcheck:
      <<: *check
      # Over TCP, on which the server that sets up a new volume does not listen.
      test: [CMD, pg_isready, -h, 127.0.0.1]
    stop_grace_period: 1m

  redis:
    <<: *service
    image: redis:8-alpine
    command:
      - redis-server
      - --requirepass
      - *redis-password
      - --appendonly
      - "yes"
      - --maxmemory
      - ${REDIS_MAXMEMORY:-1gb}
      - --maxmemory-policy
      - noeviction
    environment:
      REDISCLI_AUTH: *redis-password
    volumes: ["redis:/data"]
    healthcheck:
      <<: *check
      test: [CMD, redis-cli, -e, ping]
    stop_grace_period: 1m

  gateway:
    <<: *regie
    command: [regie, gateway, --host, 0.0.0.0, --port, "8000", --drain-seconds, "25"]
    environment: *settings
    scale: 2
    healthcheck:
      <<: *check
      test: [CMD, python, -c, *fetch, "http://127.0.0.1:8000/readyz"]
    stop_grace_period: 45s

  worker:
    <<: *regie
    command: [regie, worker, "${AGENTS:-regie.demo}", --probe-port, "8001", --drain-seconds, "120"]
    # Only workers get all of .env: the model key, and whatever your tools need.
    env_file: .env
    environment:
      <<: *settings
      ANTHROPIC_API_KEY:
    working_dir: /agents
    volumes: ["${AGENTS_DIR:-./examples}:/agents:ro"]
    healthcheck:
      <<: *check
      test: [CMD, python, -c, *fetch, "http://127.0.0.1:8001/"]
    stop_grace_period: 140s

  nginx:
    <<: *service
    image: nginx:1.28-alpine
    user: nginx
    command: [nginx, -e, stderr, -c, /etc/regie/nginx.conf]
    volumes: ["./deploy/nginx.conf:/etc/regie/nginx.conf:ro"]
    ports: ["${PUBLISH:-127.0.0.1:8000}:8080"]
    depends_on:
      gateway: {condition: service_healthy}
    healthcheck:
      <<: *check
      test: [CMD, curl, -fsS, --noproxy, "*", "http://127.0.0.1:8080/healthz"]
    stop_grace_period: 30s

volumes:
  postgres:
  redis:
