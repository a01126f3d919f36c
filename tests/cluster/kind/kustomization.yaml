# The MLflow manifests beside a standalone Kubeflow Pipelines, with small requests. Artifacts go to its SeaweedFS.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: kubeflow
resources: [../../../mlflow/kubernetes]
configMapGenerator:
  - name: mlflow
    behavior: merge
    literals:
      - MLFLOW_ARTIFACTS_DESTINATION=s3://mlpipeline/mlflow
      - MLFLOW_WORKERS=1
      - AWS_ENDPOINT_URL=http://seaweedfs.kubeflow:9000
      - AWS_DEFAULT_REGION=us-east-1
      - AWS_EC2_METADATA_DISABLED=true
patches:
  - target: {kind: Deployment|StatefulSet}
    patch: '[{"op": "replace", "path": "/spec/template/spec/containers/0/resources/requests/cpu", "value": "100m"}]'
