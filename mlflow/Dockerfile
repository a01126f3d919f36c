# The tracking server. From the repository root:
#
#   docker build -f mlflow/Dockerfile -t localhost/diptych-mlflow:0.1.0 .
ARG BASE_IMAGE=python:3.11-slim-bookworm
FROM ${BASE_IMAGE}
ENV PATH=/opt/mlflow/bin:$PATH HOME=/tmp PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
COPY requirements.lock /opt/pins/
RUN --mount=type=secret,id=pip,target=/etc/pip.conf --mount=type=secret,id=ca \
    if [ -s /run/secrets/ca ]; then export PIP_CERT=/run/secrets/ca; fi; \
    python3 -m venv /opt/mlflow && pip install -c /opt/pins/requirements.lock mlflow boto3 psycopg2-binary Flask-WTF
COPY --chmod=755 mlflow/serve.sh /usr/local/bin/
WORKDIR /tmp
USER 10001:10001
EXPOSE 5000
ENTRYPOINT ["serve.sh"]
