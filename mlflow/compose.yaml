# A tracking server for a team's trial, on this machine's loopback. It starts only once every secret is set.
name: diptych

x-keys: &keys
  AWS_ACCESS_KEY_ID: ${AWS_ACCESS_KEY_ID:?choose a name for the bucket's key}
  AWS_SECRET_ACCESS_KEY: ${AWS_SECRET_ACCESS_KEY:?choose the bucket's secret}

services:
  postgres:
    image: postgres:16.4
    restart: unless-stopped
    environment:
      POSTGRES_USER: mlflow
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?choose the database's password}
    volumes: [postgres:/var/lib/postgresql/data]
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=mlflow]
      interval: 2s
      retries: 30

  storage:
    image: chrislusf/seaweedfs:4.18
    restart: unless-stopped
    # Only the S3 port checks keys, so the others stay inside the container. The bucket is made by its first upload.
    command: server -dir=/data -ip=127.0.0.1 -ip.bind=127.0.0.1 -s3 -s3.ip.bind=0.0.0.0 -volume.max=0 -master.volumeSizeLimitMB=1024 -master.telemetry=false
    environment: *keys
    volumes: [storage:/data]
    ports: ["127.0.0.1:8333:8333"]

  mlflow:
    image: localhost/diptych-mlflow:0.1.0
    build:
      context: ..
      dockerfile: mlflow/Dockerfile
    restart: unless-stopped
    command: --host 0.0.0.0
    depends_on:
      postgres: {condition: service_healthy}
      storage: {condition: service_started}
    environment:
      <<: *keys
      AWS_ENDPOINT_URL: http://storage:8333
      AWS_EC2_METADATA_DISABLED: "true"
      PGHOST: postgres
      PGUSER: mlflow
      PGDATABASE: mlflow
      PGPASSWORD: ${POSTGRES_PASSWORD}
      MLFLOW_ARTIFACTS_DESTINATION: s3://mlflow
      MLFLOW_AUTH_ADMIN_PASSWORD: ${MLFLOW_AUTH_ADMIN_PASSWORD:?choose the password of the user admin, 12 characters or more}
      MLFLOW_FLASK_SERVER_SECRET_KEY: ${MLFLOW_FLASK_SERVER_SECRET_KEY:?choose a long random text}
    ports: ["127.0.0.1:5000:5000"]

volumes:
  postgres:
  storage:
