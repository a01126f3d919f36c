"""A timm ResNet, split into a frozen trunk and a trainable tail."""

from typing import Self

import torch
from PIL import Image
from safetensors import safe_open
from safetensors.torch import load_file

from diptych.encoders.base import EncoderOptions
from diptych.encoders.image_encoder import ImageEncoder
from diptych.encoders.preprocessing import NormalizeImage
from diptych.encoders.runtimes.selection import Runtime
from diptych.encoders.sources import PretrainedCheckpoint
from diptych.encoders.specs import WEIGHTS_FILE
from diptych.errors import InputError


def read_pooled_dim(checkpoint: PretrainedCheckpoint) -> int:
    """Return the dimension of the pooled feature. It is read from the weights' header: timm takes seconds to import."""
    with safe_open(checkpoint.directory / WEIGHTS_FILE, "pt") as file:
        names = [name for name in file.keys() if name.startswith("layer4.") and name.endswith("running_mean")]  # noqa: SIM118
        return max(file.get_slice(name).get_shape()[0] for name in names)


def split_resnet(
    checkpoint: PretrainedCheckpoint, tuned_stages: int
) -> tuple[torch.nn.Sequential, torch.nn.Sequential]:
    """Load the ResNet, and split it before its last `tuned_stages` stages.

    Returns:
        The trunk, (B, H, W, 3) uint8 -> (B, C, h, w), and the tail, (B, C, h, w) -> (B, D). If `tuned_stages` is 0,
        the trunk includes the pooling and the tail is empty, so that the cache holds vectors instead of feature maps.

    Raises:
        InputError: The checkpoint is not a timm ResNet.
    """
    import timm

    model_config = checkpoint.read_config()
    with torch.device("meta"):
        resnet = timm.create_model(model_config.get("architecture", "resnet50"), num_classes=0)
    if "pretrained_cfg" not in model_config or not isinstance(resnet, timm.models.ResNet):
        raise InputError(f"encoders.resnet: {checkpoint.name} is not a timm ResNet. Try timm/resnet50.a1_in1k.")
    weights = load_file(checkpoint.directory / WEIGHTS_FILE)
    resnet.load_state_dict({name: value for name, value in weights.items() if not name.startswith("fc.")}, assign=True)
    normalize = NormalizeImage(model_config["pretrained_cfg"]["mean"], model_config["pretrained_cfg"]["std"])
    stem = [normalize, resnet.conv1, resnet.bn1, resnet.act1, resnet.maxpool]
    stages = [resnet.layer1, resnet.layer2, resnet.layer3, resnet.layer4, resnet.global_pool]
    split_index = 4 - tuned_stages if tuned_stages else len(stages)
    return torch.nn.Sequential(*stem, *stages[:split_index]), torch.nn.Sequential(*stages[split_index:])


class ResNetTrunk(ImageEncoder):
    """Encodes an image with the trunk of `split_resnet`. Shape per item: (C, h, w), or (D,) without tuned stages."""

    name = "resnet"
    # The feature maps of a larger batch would not fit a core's cache.
    batch_size = 2

    def __init__(self, checkpoint: PretrainedCheckpoint, runtime: Runtime, image_size: int, tuned_stages: int) -> None:
        # `side` is the image size's key in existing cache identities.
        super().__init__(checkpoint, runtime, side=image_size, tuned_stages=tuned_stages)
        self.image_size = image_size
        self.tuned_stages = tuned_stages

    @classmethod
    def from_options(cls, checkpoint: PretrainedCheckpoint, runtime: Runtime, options: EncoderOptions) -> Self:
        return cls(checkpoint, runtime, options.image_size, options.tuned_stages)

    def get_input_format(self) -> tuple[int, Image.Resampling]:
        return self.image_size, Image.Resampling.BICUBIC

    def build_network(self) -> torch.nn.Module:
        trunk, _ = split_resnet(self.checkpoint, self.tuned_stages)
        return trunk
