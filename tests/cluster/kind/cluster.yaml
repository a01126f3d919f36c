cluster:
  endpoint: http://127.0.0.1:8888
  image: localhost/diptych:test
  cpu_image: localhost/diptych-cpu:test
  cache: s3://mlpipeline/diptych
  env:
    AWS_ENDPOINT_URL: http://seaweedfs.kubeflow:9000
    AWS_DEFAULT_REGION: us-east-1
    AWS_EC2_METADATA_DISABLED: "true"
