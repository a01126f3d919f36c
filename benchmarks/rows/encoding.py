"""Encode images, from their files, and sentences, against stock fp32 and against OpenVINO in bf16, on the same weights.

The OpenVINO baseline is the stock model converted as it is, with the throughput hint, one stream per core and an
asynchronous queue, fed by the stock processor. Model loading and conversion are not timed, and nothing is cached.
"""

import sys
import warnings
from functools import partial

import numpy as np
import stock
import torch
from timing import print_row, time_interleaved

from diptych.config import Config
from diptych.data.readers.loader import read_dataset
from diptych.encoders.encoder_set import EncoderSet
from diptych.encoders.sources import resolve_checkpoints
from diptych.models.inputs import list_unaugmented_images
from diptych.text.segmentation import split_sentences


def build_openvino_encoder(model, example_items):
    sys.modules["openvino_telemetry"] = None  # Otherwise, importing OpenVINO sends telemetry.
    import openvino

    inputs = model.preprocess(example_items)
    with torch.no_grad(), warnings.catch_warnings(action="ignore"):
        traced = torch.jit.trace(model.network, inputs, check_trace=False)
        graph = openvino.convert_model(traced, example_input=inputs, input=[[-1, *inputs.shape[1:]]])
    hints = {"PERFORMANCE_HINT": "THROUGHPUT", "INFERENCE_PRECISION_HINT": "bf16"}
    threads = dict.fromkeys(("INFERENCE_NUM_THREADS", "NUM_STREAMS"), torch.get_num_threads())
    compiled = openvino.compile_model(graph, "CPU", hints | threads)
    queue = openvino.AsyncInferQueue(compiled)

    def encode(items):
        outputs = {}
        queue.set_callback(lambda request, index: outputs.update({index: request.get_output_tensor().data.copy()}))
        for index, batch in enumerate(stock.split_into_batches(items)):
            queue.start_async([model.preprocess(batch).numpy()], index)
        queue.wait_all()
        return np.concatenate([outputs[index] for index in sorted(outputs)])

    return encode


def run_benchmark(options):
    config = Config()
    image_count = options.select_by_size(4, 32, 64)
    records = read_dataset(options.data[0], config.data).records
    checkpoints = resolve_checkpoints(config, "report")
    encoders = EncoderSet(checkpoints, config.encoders.precision, config.encoders.image_size, 0, cached=False)
    # A strided sample from the end, because calibration and tuning tend to use the first records.
    records = records[:: -max(1, len(records) // (2 * image_count))]
    images = list_unaugmented_images(records)[:image_count]
    sentences = dict.fromkeys(text for record in records for text in split_sentences(record.full_text))
    for name, encoder, items in (
        ("images, SigLIP 2", encoders["siglip-images"], images),
        ("sentences, SigLIP 2", encoders["siglip-texts"], list(sentences)[: 2 * image_count]),
        ("images, ResNet-50", encoders["resnet"], images),
    ):
        model = stock.load_equivalent(encoder)
        encode_functions = {
            "diptych": encoder.encode,
            "fp32": model.encode,
            "bf16": build_openvino_encoder(model, items[:2]),
        }
        for encode in encode_functions.values():
            encode(items[: stock.BATCH_SIZE])
        functions = {key: partial(encode, items) for key, encode in encode_functions.items()}
        seconds, outputs = time_interleaved(functions, options.select_by_size(1, 1, 2))
        title = f"Encoding {len(items)} {name}"
        notes = f"Diptych's {_format_cosines(outputs['diptych'], outputs['fp32'])}"
        print_row(title, seconds["diptych"], "stock, fp32", seconds["fp32"], 3, notes, len(items))
        notes = f"the peer's {_format_cosines(outputs['bf16'], outputs['fp32'])}"
        print_row(title, seconds["diptych"], "OpenVINO, bf16", seconds["bf16"], 1.3, notes, len(items))


def _format_cosines(actual, expected):
    cosines = stock.compute_cosines(actual, expected)
    return f"cosine to fp32: mean {cosines.mean():.4f}, least {cosines.min():.4f}"
