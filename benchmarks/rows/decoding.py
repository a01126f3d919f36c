"""12-megapixel JPEGs from file to normalized 224-pixel input, against Pillow with the stock SigLIP processor.

The photos are mosaics of the dataset's JPEGs, so that they hold real detail at full size. Diptych's time
includes checking each file's SHA-256. One thread each.
"""

import itertools
import tempfile
from functools import partial
from pathlib import Path

import torch
from PIL import Image
from timing import print_row, time_interleaved
from transformers import SiglipImageProcessor, SiglipImageProcessorPil

from diptych.data.images.decoding import reference_image_file
from diptych.encoders.preprocessing import AugmentedImage, NormalizeImage, load_pixels

PHOTO_WIDTH = 4032
PHOTO_HEIGHT = 3024
TILE_SIZE = 336
INPUT_SIZE = 224
_NORMALIZE = NormalizeImage([0.5] * 3, [0.5] * 3)


def write_photos(data_directory, output_directory, photo_count):
    tile_paths = itertools.cycle(sorted(data_directory.rglob("*.jpg")))
    for index in range(photo_count):
        photo = Image.new("RGB", (PHOTO_WIDTH, PHOTO_HEIGHT))
        for corner in itertools.product(range(0, PHOTO_WIDTH, TILE_SIZE), range(0, PHOTO_HEIGHT, TILE_SIZE)):
            photo.paste(Image.open(next(tile_paths)).resize((TILE_SIZE, TILE_SIZE)), corner)
        photo.save(output_directory / f"{index}.jpg", quality=92)
    return sorted(output_directory.iterdir())


def decode_with_diptych(image):
    return _NORMALIZE(torch.tensor(load_pixels(AugmentedImage(image), INPUT_SIZE, Image.Resampling.BILINEAR))[None])


def build_stock_decoder(processor_class):
    processor = processor_class(resample=Image.Resampling.BILINEAR)
    return lambda image: processor(Image.open(image.location).convert("RGB"), return_tensors="pt")["pixel_values"]


def decode_all(decode, images):
    return torch.cat([decode(image) for image in images])


def run_benchmark(options):
    torch.set_num_threads(1)
    stock_decoders = {
        "torchvision": build_stock_decoder(SiglipImageProcessor),
        "Pillow": build_stock_decoder(SiglipImageProcessorPil),
    }
    decoders = {"diptych": decode_with_diptych, **stock_decoders}
    with tempfile.TemporaryDirectory() as directory:
        paths = write_photos(options.data[0], Path(directory), options.select_by_size(1, 4, 12))
        images = [reference_image_file(path) for path in paths]
        functions = {name: partial(decode_all, decode, images) for name, decode in decoders.items()}
        seconds, pixels = time_interleaved(functions, 3)
    fastest = min(stock_decoders, key=seconds.get)
    notes = f"one thread each; pixels differ by {127.5 * (pixels[fastest] - pixels['diptych']).abs().mean():.1f} of 255"
    baseline_name = f"Pillow and the stock processor ({fastest})"
    print_row("Decoding 12-megapixel JPEGs", seconds["diptych"], baseline_name, seconds[fastest], 3, notes, len(images))
