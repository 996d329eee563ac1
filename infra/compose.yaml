# Postgres, a Prefect server and workers on one machine. docs/fleet.md says how to make the passwords.
name: nightschool

x-service: &service
  build: {context: .., dockerfile: infra/Dockerfile}
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-client: &client
  PREFECT_API_URL: http://prefect:4200/api
  PREFECT_API_AUTH_STRING: admin:${PREFECT_PASSWORD:?set it in infra/.env}
  NIGHTSCHOOL_DATABASE_URL: postgresql://nightschool:${NIGHTSCHOOL_DB_PASSWORD:?set it in infra/.env}@postgres:5432/nightschool

services:
  postgres:
    image: postgres:17.6-bookworm
    restart: unless-stopped
    shm_size: 1gb
    environment:
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in infra/.env}
      NIGHTSCHOOL_DB_PASSWORD: ${NIGHTSCHOOL_DB_PASSWORD:?set it in infra/.env}
      PREFECT_DB_PASSWORD: ${PREFECT_DB_PASSWORD:?set it in infra/.env}
    volumes:
      - postgres:/var/lib/postgresql/data
      - ./databases.sql:/docker-entrypoint-initdb.d/databases.sql:ro
    ports: ["127.0.0.1:${POSTGRES_PORT:-5432}:5432"]
    healthcheck:
      # Over TCP, because the server that runs the first-time script answers on the socket only.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, postgres]
      interval: 5s
      start_period: 60s

  prefect:
    <<: *service
    restart: unless-stopped
    command: [prefect, server, start, --host, 0.0.0.0, --port, "4200"]
    environment:
      PREFECT_SERVER_DATABASE_CONNECTION_URL: postgresql+asyncpg://prefect:${PREFECT_DB_PASSWORD:?set it in infra/.env}@postgres:5432/prefect
      PREFECT_SERVER_API_AUTH_STRING: admin:${PREFECT_PASSWORD:?set it in infra/.env}
      # The server's automations call its own API.
      PREFECT_API_AUTH_STRING: admin:${PREFECT_PASSWORD:?set it in infra/.env}
      PREFECT_SERVER_API_CSRF_PROTECTION_ENABLED: "true"
      PREFECT_SERVER_API_CORS_ALLOWED_ORIGINS: http://127.0.0.1:${PREFECT_PORT:-4200}
      PREFECT_SERVER_UI_API_URL: /api
    ports: ["127.0.0.1:${PREFECT_PORT:-4200}:4200"]
    depends_on:
      postgres: {condition: service_healthy}
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:4200/api/health', timeout=5)"]
      interval: 10s
      start_period: 120s

  deploy:
    <<: *service
    command:
      - sh
      - -c
      - >-
        (prefect work-pool inspect nightschool >/dev/null || prefect work-pool create nightschool --type process)
        && nightschool deploy --work-pool nightschool --shards ${SHARDS:-4} --config /etc/nightschool.toml
    environment: *client
    volumes: ["./nightschool.toml:/etc/nightschool.toml:ro"]
    depends_on:
      prefect: {condition: service_healthy}

  worker:
    <<: *service
    restart: unless-stopped
    command: [prefect, worker, start, --pool, nightschool, --limit, "2", --with-healthcheck]
    environment:
      <<: *client
      PREFECT_WORKER_QUERY_SECONDS: "2"
      PREFECT_WORKER_WEBSERVER_HOST: 127.0.0.1
      PREFECT_WORKER_WEBSERVER_PORT: "8080"
    deploy:
      replicas: ${WORKERS:-2}
    depends_on:
      deploy: {condition: service_completed_successfully}
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8080/health', timeout=5)"]
      interval: 30s
      start_period: 60s

volumes:
  postgres:
