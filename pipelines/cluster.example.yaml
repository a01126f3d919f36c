# diptych submit s3://reports/current --config pipelines/cluster.example.yaml
cluster:
  endpoint: https://kubeflow.example.com/pipeline
  namespace: imaging
  service_account: default-editor
  image: registry.example.com/diptych:0.1.0
  cpu_image: registry.example.com/diptych-cpu:0.1.0
  cache: s3://imaging/diptych/cache
  env:
    AWS_ENDPOINT_URL: https://s3.example.com
    DIPTYCH_ENCODERS: /encoders
  volumes:
    encoders: /encoders
  gpu_pod:
    node_selector:
      nvidia.com/gpu.product: NVIDIA-L4
    tolerations:
      - {key: nvidia.com/gpu, effect: NoSchedule}
  steps:
    train: {gpus: 2, memory: 32Gi}
  feature_shards: 4
