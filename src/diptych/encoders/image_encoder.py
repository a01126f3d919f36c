"""The base class of image encoders."""

from abc import abstractmethod
from collections.abc import Sequence

import numpy as np
from PIL import Image

from diptych.encoders.base import Encoder
from diptych.encoders.preprocessing import AugmentedImage, load_frames
from diptych.encoders.runtimes.base import Inputs, Runner


class ImageEncoder(Encoder[AugmentedImage]):
    """Runs a network on (B, H, W, 3) uint8 pixels. A cine loop's features are the mean of its sampled frames'."""

    @abstractmethod
    def get_input_format(self) -> tuple[int, Image.Resampling]:
        """Return the height and width of the network's input, and the filter that resizes an image to it."""

    def get_cache_key(self, item: AugmentedImage) -> str:
        return item.cache_key

    def build_example_inputs(self) -> Inputs:
        image_size, _ = self.get_input_format()
        return (np.zeros((2, image_size, image_size, 3), np.uint8),)

    def encode_batch(self, items: Sequence[AugmentedImage], runner: Runner) -> np.ndarray:
        if not any(item.may_have_frames for item in items):
            return runner((self.runtime.load_pixel_batch(items, *self.get_input_format()),))
        frames_by_item = [load_frames(item, *self.get_input_format()) for item in items]
        frames = np.concatenate(frames_by_item)
        batches = np.split(frames, range(self.device_batch_size, len(frames), self.device_batch_size))
        features = np.concatenate([runner((batch,)) for batch in batches])
        boundaries = np.cumsum(list(map(len, frames_by_item)))[:-1]
        return np.stack([self.pool_frames(item_features) for item_features in np.split(features, boundaries)])

    def pool_frames(self, features: np.ndarray) -> np.ndarray:
        """Combine the network's outputs for one item's frames. Shapes: (F, ...) -> (...)."""
        return features.mean(0, np.float32)
