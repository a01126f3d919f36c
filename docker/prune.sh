#!/bin/sh
# Delete what the CPU image never loads from /opt/diptych, then check that the libraries still import.
set -eu
cd /opt/diptych
site_packages=$(python3 -c "import sysconfig; print(sysconfig.get_path('purelib'))")

# torchvision's compiled detection operators and decoders link to CUDA, and it cannot register their shape functions
# without them. timm and transformers use only its Python transforms.
cd "$site_packages"
rm -r torchvision/*.so torchvision.libs torchvision/__pycache__/_meta_registrations.*
: > torchvision/_meta_registrations.py

# Test suites, C sources, MLflow's web UI, Arrow's RPC client, and OpenVINO's other devices and model formats.
find matplotlib networkx numpy pandas pyarrow scipy sklearn sympy -type d -name tests -prune -exec rm -r {} +
find . -type f \( -name '*.c' -o -name '*.cpp' -o -name '*.h' -o -name '*.pyx' \) -delete
rm -rf gensim/test mlflow/server/js pyarrow/include pyarrow/*flight*.so* torch/include torch/test
cd openvino/libs
rm -f cache.json ./*_gpu_plugin.so ./*_npu_*.so ./*_onnx_frontend.so* ./*_paddle_frontend.so* ./*_tensorflow*_frontend.so*

# torch links to one interface and one threading layer of MKL. Without mc3, a CPU that lacks AVX2 gets the generic kernels.
cd /opt/diptych/lib
rm -f libmkl_*ilp64* libmkl_gf_* libmkl_intel_thread* libmkl_tbb_* libmkl_sequential* libmkl_rt* libmkl_*mc3*
rm -f libmkl_blacs* libmkl_cdft* libmkl_scalapack*

# Symbol tables. strip can corrupt a library that patchelf has edited, so only a result that the loader accepts is kept.
cd /opt/diptych
find bin lib -type f \( -name '*.so' -o -name '*.so.*' -o -name 'python3.[0-9][0-9]' \) -size +256k \
    ! -name 'libmkl*' ! -path '*.libs/*' | while read -r file; do
    if strip --strip-unneeded -o /tmp/stripped "$file" 2> /dev/null && ldd /tmp/stripped > /dev/null 2>&1; then
        mv /tmp/stripped "$file"
    fi
done

# Build tools, and conda's own files.
rm -rf conda-meta etc/conda include lib/cmake share/doc share/info share/locale share/man share/terminfo
rm -rf ./*-conda-linux-gnu bin/*-conda-linux-gnu-* lib/python3.*/idlelib
find bin lib \( -name '*.a' -o -xtype l \) -delete

# Some packages contain files for other Python versions, which do not compile.
python3 -m compileall -qq "$site_packages/.." > /dev/null 2>&1 || true
pip check
python3 -B - <<'PYTHON'
import faiss, gensim, great_expectations, imagecodecs, matplotlib.figure, mlflow, pillow_heif, pyarrow.dataset, s3fs
import sklearn.linear_model, timm, torch, torch_geometric
from transformers import SiglipModel

timm.create_model("resnet18")(torch.ones(2, 3, 32, 32)).sum().backward()
torch.linalg.svd(torch.rand(64, 64))
assert imagecodecs.JPEGLS.available and imagecodecs.JPEG2K.available
PYTHON
