# The images. From the repository root:
#
#   docker build -f docker/Dockerfile --target step     -t localhost/diptych:0.1.0 .          # with CUDA
#   docker build -f docker/Dockerfile --target step-cpu -t localhost/diptych-cpu:0.1.0 .
#   docker build -f docker/Dockerfile --target serving  -t localhost/diptych-serving:0.1.0 .  # step-cpu, running `serve`
#
# A step's cache key contains the versions of Python and of the libraries, so all targets install the same versions.
# For a mirror, pass the build secrets `pip` (a pip.conf), `conda` (a .condarc) and `ca` (a CA bundle).
ARG BASE_IMAGE=debian:bookworm-slim
ARG MICROMAMBA_IMAGE=mambaorg/micromamba:2

FROM ${MICROMAMBA_IMAGE} AS micromamba

FROM ${BASE_IMAGE} AS base
ENV PATH=/opt/diptych/bin:$PATH \
    HOME=/tmp \
    USER=diptych \
    DIPTYCH_HOME=/tmp/diptych \
    PIP_NO_CACHE_DIR=1 \
    PIP_DISABLE_PIP_VERSION_CHECK=1 \
    PIP_ROOT_USER_ACTION=ignore \
    PYTHONUNBUFFERED=1 \
    MLFLOW_DISABLE_TELEMETRY=true \
    GX_ANALYTICS_ENABLED=false \
    HF_HUB_DISABLE_TELEMETRY=1
# KFP's launcher runs inside the step's container. It needs the three directories and the system's CA bundle.
COPY --from=micromamba /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
RUN /usr/sbin/useradd --uid 10001 --user-group --home-dir /tmp --no-create-home diptych \
 && install -d -m 1777 /s3 /gcs /minio
WORKDIR /tmp

FROM base AS python
RUN --mount=from=micromamba,source=/bin/micromamba,target=/usr/local/bin/micromamba \
    --mount=source=docker/install.sh,target=/install.sh --mount=type=secret,id=conda --mount=type=secret,id=ca \
    sh /install.sh conda create python=3.13 pip setuptools

# One file per layer, so that torch's layer stays cached when another pin changes.
FROM python AS pins
COPY pyproject.toml requirements.lock ./
RUN grep -E '^torch==' requirements.lock > torch.txt \
 && grep -E '^(nvidia-|cuda-|triton==)' requirements.lock > cuda.txt \
 && python3 -c "import tomllib; p = tomllib.load(open('pyproject.toml', 'rb'))['project']; \
print(*p['dependencies'], *(r for e in ('s3', 'sign', 'serve') for r in p['optional-dependencies'][e]), sep='\n')" > dependencies.txt

FROM python AS cuda-libraries
# The index of another PyTorch build, such as one for an older CUDA version.
ARG TORCH_INDEX=""
COPY --from=pins /tmp/torch.txt /tmp/cuda.txt /opt/pins/
RUN --mount=source=docker/install.sh,target=/install.sh --mount=type=secret,id=pip --mount=type=secret,id=ca \
    if [ -z "$TORCH_INDEX" ]; then sh /install.sh pip --no-deps -r /opt/pins/torch.txt -r /opt/pins/cuda.txt; fi
COPY --from=pins /tmp/dependencies.txt /tmp/requirements.lock /opt/pins/
RUN --mount=source=docker/install.sh,target=/install.sh --mount=type=secret,id=pip --mount=type=secret,id=ca \
    if [ -n "$TORCH_INDEX" ]; then sh /install.sh pip --index-url "$TORCH_INDEX" -c /opt/pins/requirements.lock torch torchvision; fi \
 && sh /install.sh pip -c /opt/pins/requirements.lock -r /opt/pins/dependencies.txt

# torch's default wheel cannot be imported without the CUDA libraries. conda-forge has a CPU build of the same release.
FROM python AS cpu-install
COPY --from=pins /tmp/torch.txt /opt/pins/
RUN --mount=from=micromamba,source=/bin/micromamba,target=/usr/local/bin/micromamba \
    --mount=source=docker/install.sh,target=/install.sh --mount=type=secret,id=conda --mount=type=secret,id=ca \
    sh /install.sh conda install "pytorch=$(sed 's/.*==//' /opt/pins/torch.txt)=cpu_mkl*" binutils \
 && pip uninstall --yes numpy
COPY --from=pins /tmp/dependencies.txt /tmp/requirements.lock /opt/pins/
RUN --mount=source=docker/install.sh,target=/install.sh --mount=type=secret,id=pip --mount=type=secret,id=ca \
    sh /install.sh pip -c /opt/pins/requirements.lock -r /opt/pins/dependencies.txt

FROM cpu-install AS cpu-libraries
RUN --mount=source=docker/prune.sh,target=/prune.sh sh /prune.sh

# The only stage that depends on the source. pip compiles the bytecode, without which a pod starts 2-3 times slower.
FROM python AS package
COPY . /tmp/source
RUN pip install --no-deps --no-index --no-build-isolation --root /package /tmp/source

FROM cuda-libraries AS step
COPY --from=package /package/opt/diptych /opt/diptych
ARG COMMIT=""
ENV DIPTYCH_COMMIT=$COMMIT
USER 10001:10001

FROM base AS step-cpu
# A copy, because the files that prune.sh deletes are still in the earlier layers of its stage.
COPY --from=cpu-libraries /opt/diptych /opt/diptych
COPY --from=package /package/opt/diptych /opt/diptych
ARG COMMIT=""
ENV DIPTYCH_COMMIT=$COMMIT
USER 10001:10001

# Run it with the model as its argument, and with MLFLOW_TRACKING_URI and DIPTYCH_TOKEN set.
FROM step-cpu AS serving
EXPOSE 8000
ENTRYPOINT ["diptych", "serve", "--host", "0.0.0.0", "--port", "8000"]
