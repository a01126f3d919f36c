#!/bin/sh
# Build the images with Podman, then run every test that needs real services: PostgreSQL, S3, MLflow, containers and a
# Kubernetes API server, all on loopback and all stopped afterwards. Run it with the project's environment active.
#
# BUILD_OPTIONS goes to `podman build`, for another base image or a mirror. Arguments go to pytest.
set -eu
cd "$(dirname "$0")/.."
for program in podman weed kube-apiserver kubectl etcd docker-compose promtool; do
    command -v "$program" > /dev/null || { echo "$program is missing: see docs/cluster.md." >&2; exit 2; }
done

commit=$(git rev-parse HEAD)$([ -z "$(git status --short)" ] || echo -dirty)
for target in step step-cpu serving; do
    # shellcheck disable=SC2086
    podman build ${BUILD_OPTIONS:-} -f docker/Dockerfile --build-arg COMMIT="$commit" --target "$target" \
        -t "localhost/diptych-$target:check" .
done
# shellcheck disable=SC2086
podman build ${BUILD_OPTIONS:-} -f mlflow/Dockerfile -t localhost/diptych-mlflow:check .

exec python -m pytest -m services tests/services "$@"
