"""The network that `train` trains: a backbone, with or without a classifier and a projection head."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple, Self

import torch
from timm.models import VisionTransformer
from torch import Tensor, nn

from dcorlab.base.errors import InputError
from dcorlab.models.backbones import Backbone, TimmBackbone
from dcorlab.models.preprocessing import Preprocessing
from dcorlab.training.batches import Batch

# Small images are used whole; larger ones lose the usual eighth to the centre crop.
_LARGEST_UNCROPPED = 128


class Encoded(NamedTuple):
    features: Tensor  # the backbone's, which kNN and the probe read
    embeddings: Tensor  # after the projection head, if any: what the game and the two-view losses see
    logits: Tensor | None


class Encoder(nn.Module):
    """With `frozen`, only the backbone's classifier and the projection head learn."""

    def __init__(self, backbone: Backbone, projection: nn.Module | None = None, frozen: bool = False) -> None:
        super().__init__()
        self.backbone = backbone.module.requires_grad_(not frozen)
        self.projection = projection or nn.Identity()
        self.frozen = frozen
        self._classify = backbone.classify
        if frozen:
            heads = backbone.module.get_classifier()  # type: ignore[operator]
            nn.ModuleList(heads if isinstance(heads, tuple) else [heads]).requires_grad_(True)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.backbone.train(mode and not self.frozen)
        return self

    def forward(self, images: Tensor) -> Encoded:
        features, logits = self._classify(images)
        embeddings = self.projection(features)
        full = images.dtype  # autocast may have lowered the precision
        return Encoded(features.to(full), embeddings.to(full), None if logits is None else logits.to(full))


@torch.no_grad()
def encode(encoder: Encoder, batches: Iterable[Batch]) -> Encoded:
    """The encoder's outputs for all of `batches`, in eval mode and at full precision."""
    encoder.eval()
    features, embeddings, logits = zip(*(encoder(batch.images) for batch in batches), strict=True)
    encoded = Encoded(
        torch.cat(features), torch.cat(embeddings), None if logits[0] is None else torch.cat(logits)
    )
    if not encoded.embeddings.isfinite().all():
        raise InputError("The encoder's outputs are no longer finite. Lower 'learning_rate'.")
    return encoded


def projection_head(inputs: int, hidden: int, outputs: int, layers: int) -> nn.Sequential:
    """Linear layers with batch norm and ReLU between them."""
    widths = [inputs] + [hidden] * (layers - 1)
    head = nn.Sequential()
    for before, after in pairwise(widths):
        head.extend(nn.Sequential(nn.Linear(before, after, bias=False), nn.BatchNorm1d(after), nn.ReLU()))
    return head.append(nn.Linear(widths[-1], outputs))


def set_input_size(backbone: Backbone, size: int | None) -> Preprocessing:
    """Make a timm model take square images of `size`, or of its own size, and return its preprocessing."""
    own = backbone.preprocessing
    if not isinstance(backbone, TimmBackbone) or not isinstance(own, Preprocessing):
        raise InputError(
            f"{backbone.name} is not a timm model. Choose one for 'model', such as 'resnet18:random'."
        )
    size = size or own.input_size[-1]
    resized = replace(own, input_size=(3, size, size), crop_mode="center")
    if size != own.input_size[-1]:
        resized = replace(resized, crop_pct=1.0 if size <= _LARGEST_UNCROPPED else 0.875)
        if isinstance(backbone.module, VisionTransformer):
            if size % (patch := backbone.module.patch_embed.patch_size[0]):
                raise InputError(
                    f"{backbone.name} cuts {patch} px patches. Change 'image_size' to a multiple."
                )
            backbone.module.set_input_size(img_size=(size, size))
    backbone.preprocessing = resized
    return resized


@torch.no_grad()
def feature_width(backbone: Backbone, size: int) -> int:
    """The number of features that a backbone in eval mode gives for an image of `size`."""
    try:
        return backbone.embed(torch.zeros(1, 3, size, size, device=backbone.device)).shape[1]
    except torch.OutOfMemoryError:
        raise
    except (AssertionError, RuntimeError) as error:
        raise InputError(
            f"{backbone.name} cannot take {size} px images ({error}). Change 'image_size'."
        ) from error
