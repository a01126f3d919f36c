#!/bin/sh
# MLflow with sign-in, on PostgreSQL and S3. Arguments go to `mlflow server`.
#
# The database is named by libpq's own variables, which keeps its password out of command lines and logs.
# Artifacts pass through the server, so its clients need no keys to the bucket.
set -eu
: "${PGHOST:?}" "${PGUSER:?}" "${PGPASSWORD:?}" "${PGDATABASE:?}" "${MLFLOW_ARTIFACTS_DESTINATION:?such as s3://BUCKET}"
: "${MLFLOW_AUTH_ADMIN_PASSWORD:?}" "${MLFLOW_FLASK_SERVER_SECRET_KEY:?}"

database="postgresql+psycopg2:///$PGDATABASE"
MLFLOW_AUTH_CONFIG_PATH=$(mktemp)
cat > "$MLFLOW_AUTH_CONFIG_PATH" <<INI
[mlflow]
database_uri = $database
admin_username = admin
default_permission = ${MLFLOW_DEFAULT_PERMISSION:-READ}
# Hashing the password anew would be most of the cost of every request.
auth_cache_ttl_seconds = 60
INI

export MLFLOW_AUTH_CONFIG_PATH MLFLOW_DISABLE_TELEMETRY=true MLFLOW_MODEL_CATALOG_URI=""
# The job runner would take half a minute and 2 GB, and Diptych does not use it.
export MLFLOW_SERVER_ENABLE_JOB_EXECUTION=false
exec mlflow server --app-name basic-auth --backend-store-uri "$database" --workers "${MLFLOW_WORKERS:-2}" "$@"
