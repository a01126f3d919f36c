#!/bin/sh
# Install packages into /opt/diptych during an image build, using the build secrets `ca`, `pip` and `conda` if given.
#
#   install.sh pip ARGUMENT...
#   install.sh conda create|install PACKAGE...
set -eu
if [ -s /run/secrets/ca ]; then export PIP_CERT=/run/secrets/ca MAMBA_SSL_VERIFY=/run/secrets/ca; fi
if [ -s /run/secrets/pip ]; then export PIP_CONFIG_FILE=/run/secrets/pip; fi

installer=$1
shift
if [ "$installer" = pip ]; then
    exec pip install "$@"
fi

# The root prefix holds the package cache, which must not stay in the layer.
HOME=$(mktemp -d)
export HOME MAMBA_ROOT_PREFIX="$HOME/mamba"
if [ -s /run/secrets/conda ]; then cp /run/secrets/conda "$HOME/.condarc"; fi
micromamba "$@" --yes --quiet --prefix /opt/diptych --channel conda-forge
rm -r "$HOME"
