# The search service. In an overlay, set the namespace, the image's registry and MODEL. Create the Secret
# `diptych-search` first (see docs/serving.md): the token and the MLflow credentials have no default.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [deployment.yaml, service.yaml, scaling.yaml]
images:
  - name: diptych-serving
    newName: localhost/diptych-serving
    newTag: 0.1.0
configMapGenerator:
  - name: diptych-search
    literals:
      - MODEL=exams
      - MLFLOW_TRACKING_URI=http://mlflow:5000
