"""A perceptual distance between images (Johnson et al. 2016), from any pretrained backbone."""

import numpy as np
import torch
from torch import Tensor

from dcorlab.models.modules import Backbone
from dcorlab.models.taps import tap
from dcorlab.nn.pixel_classifier import PixelClassifier

_DEPTHS = 4


class PerceptualLoss:
    """L1 between two images' feature maps at up to four depths of a frozen backbone.

    Each depth's error is relative to the target's mean activation, so one weight suits any backbone.
    This is no `nn.Module`: it stays in eval mode, and out of its owner's checkpoints.
    """

    def __init__(self, backbone: Backbone, image_size: int, device: torch.device) -> None:
        self._model = PixelClassifier(backbone, image_size).eval().requires_grad_(False)
        self._model.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        spread = np.linspace(0, len(backbone.blocks) - 1, _DEPTHS).round().astype(int)
        self._layers = [backbone.blocks[index] for index in np.unique(spread)]

    def __call__(self, images: Tensor, targets: Tensor) -> Tensor:
        errors = [
            (drawn - wanted).abs().mean() / (wanted.abs().mean() + 1e-8)
            for drawn, wanted in zip(self._maps(images), self._maps(targets.detach()), strict=True)
        ]
        return torch.stack(errors).mean()

    def _maps(self, images: Tensor) -> list[Tensor]:
        maps: list[Tensor] = []
        backbone = self._model.backbone
        with tap(backbone.module, self._layers, lambda _, x: maps.append(x.float().clone()), backbone.name):
            self._model(images)
        return maps
