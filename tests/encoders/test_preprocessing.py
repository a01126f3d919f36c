from PIL import Image

from diptych.encoders.preprocessing import AugmentedImage, load_pixels


def test_augmentations_are_distinct_and_deterministic(image_item):
    def load_bytes(augmentation_index, flips=False):
        item = AugmentedImage(image_item.image, augmentation_index, flips)
        return load_pixels(item, 32, Image.Resampling.BILINEAR).tobytes()

    assert len({load_bytes(0), load_bytes(1), load_bytes(2), load_bytes(1, flips=True)}) == 4
    assert load_bytes(1) == load_bytes(1)
