# Needs DCORLAB_TOKEN and POSTGRES_PASSWORD in .env; see docs/deployment.md.
name: dcorlab

x-dcorlab: &dcorlab
  build: .
  restart: unless-stopped
  volumes:
    - home:/var/lib/dcorlab
    - artifacts:/artifacts
    - ${DCORLAB_DATA:-./data}:/data:ro
  depends_on:
    postgres: { condition: service_healthy }
    redis: { condition: service_healthy }

# A variable with no value is passed on only if .env or the shell sets it.
x-settings: &settings
  DCORLAB_DATABASE_URL: postgresql://dcorlab:${POSTGRES_PASSWORD:?set it in .env}@postgres/dcorlab
  DCORLAB_BROKER_URL: redis://redis:6379/0
  DCORLAB_ARTIFACTS_URL: /artifacts
  DCORLAB_ALLOWED_HOSTS:
  DCORLAB_SESSION_SECONDS:
  DCORLAB_JOB_MEMORY:
  DCORLAB_LEASE_SECONDS:
  DCORLAB_MAX_ATTEMPTS:
  DCORLAB_VISIBILITY_TIMEOUT_SECONDS:
  DCORLAB_MAX_UPLOAD_BYTES:
  DCORLAB_MAX_UNPACKED_BYTES:
  DCORLAB_MAX_FILES:
  DCORLAB_MAX_PIXELS:
  DCORLAB_MAX_SOUND_SAMPLES:
  DCORLAB_MAX_TABLE_BYTES:
  DCORLAB_MAX_EMBEDDING_VALUES:
  HF_TOKEN:
  HF_ENDPOINT:

x-worker: &worker
  <<: *dcorlab
  environment: *settings
  shm_size: 8gb # data loaders pass batches through shared memory
  stop_grace_period: 30s
  healthcheck:
    test: [CMD, dcorlab, worker, --check]
    interval: 60s
    timeout: 30s
    start_period: 60s

services:
  postgres:
    image: postgres:15
    restart: unless-stopped
    environment:
      POSTGRES_USER: dcorlab
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
    volumes:
      - database:/var/lib/postgresql/data
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=dcorlab]
      interval: 5s
      retries: 12

  redis:
    image: redis:7
    restart: unless-stopped
    # It saves nothing: idle workers find in the database the jobs whose messages were lost.
    command: [redis-server, --save, ""]
    healthcheck:
      test: [CMD, redis-cli, ping]
      interval: 5s

  server:
    <<: *dcorlab
    command: [dcorlab, serve, --host=0.0.0.0, --port=8000, --data-root=/data]
    environment:
      <<: *settings
      DCORLAB_TOKEN: ${DCORLAB_TOKEN:?set it in .env}
    ports:
      - ${DCORLAB_LISTEN:-127.0.0.1:8000}:8000
    healthcheck:
      test: [CMD, python, -c, "import httpx; httpx.get('http://127.0.0.1:8000/api/v1/health').raise_for_status()"]
      interval: 15s
      timeout: 10s
      start_period: 60s

  worker:
    <<: *worker
    command: [dcorlab, worker, --gpus=none]

  gpu-worker:
    <<: *worker
    profiles: [gpu]
    command: [dcorlab, worker, --gpus=0]
    deploy:
      resources:
        reservations:
          devices:
            - { driver: nvidia, count: all, capabilities: [gpu] }

volumes:
  database:
  artifacts:
  home:
