name: Kubeflow

on:
  schedule:
    - cron: "0 3 * * 1"
  workflow_dispatch:
  pull_request:
    paths:
      - .github/workflows/kubeflow.yaml
      - components/**
      - deploy/**
      - docker/**
      - mlflow/**
      - pipelines/**
      - src/diptych/execution/**
      - src/diptych/orchestration/**
      - tests/cluster/**

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  end-to-end:
    runs-on: ubuntu-latest
    timeout-minutes: 150
    defaults:
      run:
        shell: bash
    env:
      KFP_VERSION: 2.18.3
      PIP_NO_CACHE_DIR: "1"
      MLFLOW_TRACKING_URI: http://127.0.0.1:5000
      MLFLOW_TRACKING_USERNAME: admin
      AWS_ENDPOINT_URL: http://127.0.0.1:9000
      AWS_DEFAULT_REGION: us-east-1
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: Free disk space for the CUDA image
        run: sudo rm -rf /usr/share/dotnet /usr/local/lib/android /usr/local/.ghcup /opt/hostedtoolcache/CodeQL
      - uses: helm/kind-action@v1
        with:
          cluster_name: diptych

      - name: Install Kubeflow Pipelines
        run: |
          manifests=github.com/kubeflow/pipelines/manifests/kustomize
          kubectl apply --server-side --kustomize "$manifests/cluster-scoped-resources?ref=$KFP_VERSION&timeout=300s"
          kubectl wait --for=condition=Established crd --all
          kubectl apply --kustomize "$manifests/env/platform-agnostic?ref=$KFP_VERSION&timeout=300s"
          kubectl config set-context --current --namespace=kubeflow

      - name: Build the images and load them into the node
        run: |
          build_target() { docker build -f docker/Dockerfile --target "$1" --build-arg COMMIT="$GITHUB_SHA" -t "$2" .; }
          build_target step localhost/diptych:test
          build_target step-cpu localhost/diptych-cpu:test
          build_target serving localhost/diptych-serving:test
          docker build -f mlflow/Dockerfile -t localhost/diptych-mlflow:0.1.0 .
          docker builder prune --all --force
          kind load docker-image --name diptych localhost/diptych{,-cpu,-serving}:test localhost/diptych-mlflow:0.1.0
          docker rmi localhost/diptych:test

      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: make install

      - name: Create the Secrets and deploy MLflow
        run: |
          read_s3_key() { kubectl get secret mlpipeline-minio-artifact -o "jsonpath={.data.$1}" | base64 --decode; }
          password=$(openssl rand -hex 16)
          printf '%s\n' "AWS_ACCESS_KEY_ID=$(read_s3_key accesskey)" "AWS_SECRET_ACCESS_KEY=$(read_s3_key secretkey)" > s3.env
          printf '%s\n' MLFLOW_TRACKING_USERNAME=admin "MLFLOW_TRACKING_PASSWORD=$password" \
            "DIPTYCH_GROUP_SECRET=$(openssl rand -hex 16)" > pods.env
          printf '%s\n' "MLFLOW_AUTH_ADMIN_PASSWORD=$password" "PGPASSWORD=$(openssl rand -hex 16)" \
            "MLFLOW_FLASK_SERVER_SECRET_KEY=$(openssl rand -hex 16)" > mlflow.env
          kubectl create secret generic diptych --from-env-file s3.env --from-env-file pods.env
          kubectl create secret generic mlflow --from-env-file s3.env --from-env-file mlflow.env
          cat s3.env pods.env >> "$GITHUB_ENV"
          rm s3.env pods.env mlflow.env
          kubectl apply --kustomize tests/cluster/kind
          kubectl wait --for=condition=Available --timeout=15m deployment \
            mlflow seaweedfs workflow-controller ml-pipeline ml-pipeline-persistenceagent ml-pipeline-scheduledworkflow

      - name: Run the end-to-end tests
        run: |
          # kubectl exits when a forwarded connection is reset.
          forward_port() { while true; do kubectl port-forward "service/$1" "$2" || sleep 1; done > /dev/null 2>&1; }
          forward_port ml-pipeline 8888 &
          forward_port mlflow 5000 &
          forward_port seaweedfs 9000 &
          curl --fail --retry 30 --retry-delay 2 --retry-all-errors http://127.0.0.1:8888/apis/v2beta1/healthz
          .venv/bin/pytest tests/cluster --verbose --durations=0 --cluster-config=tests/cluster/kind/cluster.yaml \
            --kube-context=kind-diptych --serving-image=localhost/diptych-serving:test

      - name: Show the pods and their logs
        if: failure()
        run: |
          kubectl get pods,workflows
          kubectl get events --field-selector type=Warning
          kubectl logs --selector pipeline/runid --container main --prefix --tail 30 --ignore-errors
