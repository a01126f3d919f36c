"""Check CUDA against the CPU, and time encoding and training beside stock PyTorch in bf16.

    python benchmarks/gpu.py [--device cpu --toy]

It needs only the tensor code: no MLflow, KFP, Great Expectations, gensim or hub. The encoders are randomly initialized,
at the default ones' sizes. Diptych's results must agree with the stock models' in fp32 on the CPU, or it exits with an
error. JPEGs are decoded on the GPU where TorchCodec is installed.

`--device cpu` runs the same steps on PyTorch's CPU kernels, which tests the script but not CUDA.
"""

import argparse
import importlib.util
import os
import tempfile
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import stock
import torch
from rows.graph import BATCH_SIZE, build_epoch_functions
from synthetic import generate_words, tiny_models, write_random_image
from timing import print_heading, print_row, time_interleaved

from diptych.data.images.decoding import reference_image_file
from diptych.encoders.preprocessing import AugmentedImage, load_pixels
from diptych.encoders.resnet import ResNetTrunk
from diptych.encoders.runtimes.selection import Runtime
from diptych.encoders.siglip import SiglipImageEncoder, SiglipTextEncoder
from diptych.encoders.sources import resolve_checkpoint

SIGLIP_BASE_SIZES = {"hidden_size": 768, "intermediate_size": 3072, "num_hidden_layers": 12, "num_attention_heads": 12}
MIN_COSINE = 0.99
CHECKED_ITEM_COUNT = 16
STOCK_BATCH_SIZE = 64
TARGET_SPEEDUP = 2


def compare_encoders(directory, device, is_toy):
    sizes = {} if is_toy else {"architecture": "resnet50", "image_size": 224, "patch_size": 16, **SIGLIP_BASE_SIZES}
    encoder_config = tiny_models.write_tiny_encoders(directory, **sizes)
    siglip = resolve_checkpoint("siglip", encoder_config["siglip"])
    resnet = resolve_checkpoint("resnet", encoder_config["resnet"])
    rng = np.random.default_rng(0)
    image_count = 16 if is_toy else 2048
    for index in range(image_count):
        write_random_image(directory / f"images/{index}.jpg", rng, 512)
    images = [AugmentedImage(reference_image_file(path)) for path in (directory / "images").iterdir()]
    texts = [" ".join(generate_words(rng, length)) for length in rng.integers(2, 10, 4 * image_count)]
    runtime = Runtime("cuda" if device.type == "cuda" else "torch", "bf16")
    for name, encoder, items in (
        ("images, SigLIP 2", SiglipImageEncoder(siglip, runtime), images),
        ("sentences, SigLIP 2", SiglipTextEncoder(siglip, runtime, pad_token_id=0), texts),
        ("images, ResNet", ResNetTrunk(resnet, runtime, sizes.get("image_size", 64), tuned_stages=0), images),
    ):
        title = f"Encoding {name}"
        stock_encoder = stock.load_equivalent(encoder)
        checked_items = items[:CHECKED_ITEM_COUNT]
        expected = stock_encoder.encode(checked_items)
        cosine = require_agreement(f"{title}, against fp32 on the CPU", encoder.encode(checked_items), expected)
        stock_encoder = stock_encoder.to(device, torch.bfloat16)
        functions = {
            "diptych": partial(encoder.encode, items),
            "stock": partial(stock_encoder.encode, items, STOCK_BATCH_SIZE),
        }
        seconds, outputs = time_interleaved(functions, 3)
        # A race condition between CUDA streams would appear only under load.
        require_agreement(f"{title} in bulk, against stock bf16", outputs["diptych"], outputs["stock"])
        notes = f"least cosine to fp32 on the CPU {cosine:.4f}"
        print_row(title, seconds["diptych"], "stock, bf16", seconds["stock"], TARGET_SPEEDUP, notes, len(items))
        compare_queries(name, encoder, checked_items, expected)
        if items is images and importlib.util.find_spec("torchcodec"):
            compare_decoders(name, encoder, images)


def compare_decoders(name, encoder, images):
    def load_pixel_batch_on_cpu(_runtime, items, image_size, resample):
        return np.stack([load_pixels(item, image_size, resample) for item in items])

    def encode_with_cpu_decoding():
        with patch.object(Runtime, "load_pixel_batch", load_pixel_batch_on_cpu):
            return encoder.encode(images)

    def encode_with_device_decoding():
        # The CPU fallback is disabled, because it would hide a failure of the GPU decoder.
        with patch("diptych.encoders.runtimes.gpu_decoding.load_pixels", None):
            return encoder.encode(images)

    seconds, outputs = time_interleaved({"device": encode_with_device_decoding, "cpu": encode_with_cpu_decoding}, 5)
    title = f"Decoding JPEGs on the device: {name}"
    notes = f"cosine {require_agreement(title, outputs['device'], outputs['cpu']):.4f}"
    print_row(title, seconds["device"], "CPU threads", seconds["cpu"], notes=notes, item_count=len(images))


def compare_queries(name, encoder, items, expected):
    def encode_individually(runner):
        return np.concatenate([encoder.encode_batch([item], runner) for item in items])

    eager_runner = encoder.get_runner()
    with patch.dict(os.environ, DIPTYCH_CUDA_GRAPHS="1"):
        graph_runner = encoder.load_runner()
    functions = {
        "graphs": partial(encode_individually, graph_runner),
        "eager": partial(encode_individually, eager_runner),
    }
    seconds, outputs = time_interleaved(functions, 5)
    title = f"One query at a time with CUDA graphs: {name}"
    require_agreement(title, outputs["graphs"], expected)
    print_row(title, seconds["graphs"], "without them", seconds["eager"], item_count=len(items))


def require_agreement(title, actual, expected):
    """Return the minimum cosine similarity over the items. Exit if it is below `MIN_COSINE` or NaN."""
    cosine = stock.compute_cosines(actual, expected).min()
    if not cosine >= MIN_COSINE:
        raise SystemExit(f"{title}: the minimum cosine similarity is {cosine:.4f}, expected at least {MIN_COSINE}.")
    return cosine


def compare_training(device, is_toy):
    record_count = BATCH_SIZE * (1 if is_toy else 100)
    seconds, _ = time_interleaved(build_epoch_functions(record_count, device, stock_in_bf16=True), 3)
    title = f"An epoch of the graph model, {record_count:,} records"
    baseline_name = "HeteroData, PyG's DataLoader, bf16"
    print_row(title, seconds["diptych"], baseline_name, seconds["stock"], TARGET_SPEEDUP, "losses agree with the CPU's")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda")
    parser.add_argument("--toy", action="store_true", help="tiny encoders and few records")
    options = parser.parse_args()
    if options.device == "cpu":
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    elif not torch.cuda.is_available():
        parser.error("PyTorch finds no GPU. To try the script without one, add --device cpu --toy.")
    os.environ.pop("DIPTYCH_CUDA_GRAPHS", None)
    device = torch.device(options.device)
    print_heading(f"{torch.cuda.get_device_name()}, on " if device.type == "cuda" else "No GPU. ")
    with tempfile.TemporaryDirectory() as temporary_directory:
        os.environ["DIPTYCH_CACHE"] = f"{temporary_directory}/cache"
        compare_encoders(Path(temporary_directory), device, options.toy)
    compare_training(device, options.toy)


if __name__ == "__main__":
    main()
