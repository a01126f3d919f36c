# The tracking server, for the namespace in which the pipeline runs. In an overlay, set that namespace and the
# image's registry. Create the Secret `mlflow` first (see docs/cluster.md): no password or bucket has a default.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [postgres.yaml, server.yaml]
images:
  - name: diptych-mlflow
    newName: localhost/diptych-mlflow
    newTag: 0.1.0
configMapGenerator:
  - name: mlflow
    literals:
      - PGHOST=mlflow-postgres
      - PGUSER=mlflow
      - PGDATABASE=mlflow
      # Add every name by which people reach the server.
      - MLFLOW_SERVER_ALLOWED_HOSTS=mlflow:5000,localhost:*,127.0.0.1:*
