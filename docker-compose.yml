# docker compose up                              one proxy, at http://localhost:4747
# docker compose up balancer                     the team profile, at http://localhost:4748
# docker compose --env-file deploy/otel.env up   one proxy, and its traces at http://localhost:16686
# See docs/deployment.md.
name: steptape

x-settings: &settings
  STEPTAPE_CONFIG: /etc/steptape/steptape.toml
  STEPTAPE_TOKEN: ${STEPTAPE_TOKEN:-}
  STEPTAPE_DIGEST_FILE: /token/admin.sha256
  # Passed on only where they are set.
  OTEL_EXPORTER_OTLP_ENDPOINT:
  OTEL_METRICS_EXPORTER:

x-proxy: &proxy
  build: .
  restart: unless-stopped
  stop_grace_period: 75s # Requests under way get limits.shutdown_timeout_s, 60 by default.
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  extra_hosts: ["host.docker.internal:host-gateway"]

x-config: &config ./deploy/steptape.toml:/etc/steptape/steptape.toml:ro

x-team-proxy: &team-proxy
  <<: *proxy
  profiles: [team]
  environment:
    <<: *settings
    STEPTAPE_PUBLIC_URL: ${STEPTAPE_PUBLIC_URL:-http://localhost:4748}
    STEPTAPE_TEAM__DATABASE: postgresql://steptape:${POSTGRES_PASSWORD:-steptape}@postgres/steptape
    STEPTAPE_TEAM__VALKEY: valkey://valkey:6379
  networks: [default, storage]
  depends_on:
    postgres: { condition: service_healthy }
    valkey: { condition: service_healthy }

services:
  steptape:
    <<: *proxy
    environment: *settings
    ports: ["127.0.0.1:4747:4747"]
    volumes: [*config, "token:/token", "data:/data"]
    healthcheck: &healthcheck # The image has the test.
      interval: 10s

  proxy-1:
    <<: *team-proxy
    volumes: [*config, "token:/token", "journal-1:/data"]
    healthcheck: *healthcheck

  proxy-2:
    <<: *team-proxy
    volumes: [*config, "token:/token", "journal-2:/data"]
    healthcheck: *healthcheck

  balancer:
    image: nginx:1.28-alpine
    profiles: [team]
    restart: unless-stopped
    stop_grace_period: 75s
    ports: ["127.0.0.1:4748:8080"]
    volumes: ["./deploy/nginx.conf:/etc/nginx/conf.d/default.conf:ro"]
    depends_on: # nginx looks their addresses up only as it starts.
      proxy-1: { condition: service_healthy, restart: true }
      proxy-2: { condition: service_healthy, restart: true }

  postgres:
    image: postgres:18-alpine
    profiles: [team]
    restart: unless-stopped
    environment:
      POSTGRES_USER: steptape
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:-steptape}
    networks: [storage]
    volumes: ["records:/var/lib/postgresql"]
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=steptape]
      interval: 3s
      start_period: 60s

  valkey:
    image: valkey/valkey:9-alpine
    profiles: [team]
    restart: unless-stopped
    # Nothing goes to disk: it holds unredacted text, and a stale snapshot would forget spend.
    # The proxies keep it within team.valkey_max_mb, 512 by default. It must evict nothing by itself.
    command: [valkey-server, --save, "", --appendonly, "no", --maxmemory, 1gb, --maxmemory-policy, noeviction]
    networks: [storage]
    healthcheck:
      test: [CMD, valkey-cli, ping]
      interval: 3s

  jaeger:
    image: jaegertracing/jaeger:2.10.0
    profiles: [otel]
    restart: unless-stopped
    ports: ["127.0.0.1:16686:16686"]

networks:
  storage:
    internal: true

volumes:
  token:
  data:
  journal-1:
  journal-2:
  records:
