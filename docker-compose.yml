# PostgreSQL, and the scheduler on a job file. docs/scheduling.md explains the variables.
name: rulescore

services:
  postgres:
    image: postgres:18
    restart: unless-stopped
    environment:
      POSTGRES_DB: shop
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:-rulescore}
    ports:
      - 127.0.0.1:${POSTGRES_PORT:-5432}:5432
    configs:
      - source: roles
        target: /docker-entrypoint-initdb.d/roles.sql
    volumes:
      - postgres:/var/lib/postgresql
    # Parallel joins keep their hash tables in shared memory, of which a container gets 64 MB.
    shm_size: 2gb
    healthcheck:
      # Over TCP, since the server that sets up an empty volume answers on its socket.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=rulescore, --dbname=shop]
      interval: 5s
      timeout: 5s
      retries: 12

  scheduler:
    build: .
    image: rulescore
    restart: unless-stopped
    depends_on:
      postgres:
        condition: service_healthy
    command: [schedule, "/jobs/${JOB_FILE:-nightly.toml}"]
    environment:
      RULESCORE_DB: postgresql://rulescore@postgres/shop
      # Outside the URL, a password needs no percent-encoding.
      PGPASSWORD: ${POSTGRES_PASSWORD:-rulescore}
      TIMEZONE: ${TIMEZONE:-UTC}
      DATA: /data
      EXPORTS: /exports
    volumes:
      - ${JOB_FOLDER:-./examples}:/jobs:ro
      - ${DATA_FOLDER:-.}:/data:ro
      - exports:/exports
    stop_grace_period: 1m

configs:
  # The scheduler's role is an ordinary one. The superuser can log in only inside its own container.
  roles:
    content: |
      \getenv password POSTGRES_PASSWORD
      create role rulescore login password :'password';
      create schema rulescore authorization rulescore;
      grant create on schema public to rulescore;
      alter role postgres password null;

volumes:
  postgres:
  exports:
