"""A backbone that takes plain pixels, so that attacks and generated images can reach any model."""

import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor, nn

from dcorlab.base.errors import InputError
from dcorlab.models.modules import Backbone
from dcorlab.nn.encoder import Encoder


class PixelClassifier(Encoder):
    """Takes images [n, 3, h, w] in 0 to 1, and resizes and normalises them as its backbone needs.

    A backbone that can take any size runs at `image_size`; any other, or with none given, at its own.
    """

    mean: Tensor
    std: Tensor

    def __init__(
        self, backbone: Backbone, image_size: int | None = None, head: nn.Module | None = None
    ) -> None:
        super().__init__(backbone, head=head)
        if backbone.preprocessing is None:
            raise InputError(f"{backbone.name} does not read pictures. Choose an image model.")
        config = getattr(backbone.module, "pretrained_cfg", None)
        if image_size and config is not None and not config.get("fixed_input_size"):
            self.size = (image_size, image_size)
        else:
            height, width = backbone.preprocessing(Image.new("RGB", (256, 256))).shape[1:]
            self.size = (height, width)
        self.register_buffer("mean", torch.tensor(backbone.preprocessing.mean).view(-1, 1, 1))
        self.register_buffer("std", torch.tensor(backbone.preprocessing.std).view(-1, 1, 1))

    def prepare(self, images: Tensor) -> Tensor:
        if images.shape[2:] != self.size:
            images = F.interpolate(images, self.size, mode="bilinear", antialias=True)
        return (images - self.mean) / self.std

    def classify(self, images: Tensor) -> Tensor:
        """The logits."""
        logits = self(images).logits
        if logits is None:
            raise InputError(f"{self.backbone.name} has no classifier.")
        return logits
