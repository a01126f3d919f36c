"""The feature cache keys that a dataset's records can have, for any encoder and config."""

from collections.abc import Iterable, Iterator
from itertools import product

from diptych.data.images.decoding import DECODER_VERSION
from diptych.data.records import ImageRef, Record
from diptych.encoders.bert import BertEncoder, TypedText
from diptych.encoders.preprocessing import AugmentedImage
from diptych.encoders.siglip import SiglipTextEncoder
from diptych.text.segmentation import split_sentences


def generate_cache_keys(image_hashes: Iterable[str], records: Iterable[Record], augmented_views: int) -> Iterator[str]:
    """Yield the keys of `image_hashes` and of the texts in `records`. A key may be yielded more than once.

    Args:
        image_hashes: The SHA-256 of each image.
        records: The records whose titles, steps and sentences are included.
        augmented_views: The largest value of `classifier.augmented_views` that any run used.
    """
    for image in map(ImageRef, image_hashes):
        for view in product(range(augmented_views + 1), (False, True), range(1, DECODER_VERSION + 1)):
            yield AugmentedImage(image, *view).cache_key
    for record in records:
        for text in filter(None, {record.title, *record.steps, *split_sentences(record.full_text)}):
            yield SiglipTextEncoder.get_cache_key(text)
            yield BertEncoder.get_cache_key(TypedText(text, type_id=0))
