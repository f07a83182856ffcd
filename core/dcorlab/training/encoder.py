"""Preparing an encoder for training, and reading it."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import pairwise

import torch
from timm.models import VisionTransformer
from torch import nn

from dcorlab.base.errors import InputError
from dcorlab.data.images.pixels import View
from dcorlab.models.modules import Backbone
from dcorlab.models.preprocessing import Preprocessing
from dcorlab.models.timm_models import TimmBackbone
from dcorlab.nn.encoder import Encoded, Encoder
from dcorlab.training.batches import ImageBatch

# Small images are used whole; larger ones lose the usual eighth to the centre crop.
_LARGEST_UNCROPPED = 128


@torch.no_grad()
def encode(encoder: Encoder, batches: Iterable[ImageBatch]) -> Encoded:
    """The encoder's outputs for all of `batches`, in eval mode and at full precision."""
    encoder.eval()
    features, embeddings, logits = zip(*(encoder(batch.images) for batch in batches), strict=True)
    return Encoded(
        torch.cat(features), torch.cat(embeddings), None if logits[0] is None else torch.cat(logits)
    )


def encode_finite(encoder: Encoder, batches: Iterable[ImageBatch]) -> Encoded:
    encoded = encode(encoder, batches)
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


def set_input_size(backbone: Backbone, size: int | None) -> int:
    """Make a timm model take square images of `size`, or of its own size, and return that side."""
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
    return size


def view_of(backbone: Backbone, size: int) -> View:
    """Unaugmented images of `size`, cropped and normalised as `backbone` expects them."""
    own = backbone.preprocessing
    assert own
    if isinstance(own, Preprocessing):
        return View(size, own.mean, own.std, None, own.crop_pct, own.interpolation)
    return View(size, own.mean, own.std)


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
