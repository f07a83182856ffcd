"""Find a model's family: that of a module in hand, or of one to load by name."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import nn

from dcorlab.base.errors import InputError
from dcorlab.data.samples import Modality
from dcorlab.models.hub_models import HubBackbone, is_hub_model
from dcorlab.models.layouts import aspect_of
from dcorlab.models.modules import EMBEDDING, Backbone, Reading
from dcorlab.models.names import RANDOM_SUFFIX, SHORT_NAMES, is_hub_id
from dcorlab.models.timm_models import TimmBackbone, family_of, load_timm
from dcorlab.models.weights import SavedModel

__all__ = [
    "EMBEDDING",
    "Backbone",
    "Reading",
    "TimmBackbone",
    "as_backbone",
    "aspect_of",
    "layer_names",
    "load_backbone",
]


def as_backbone(model: nn.Module | Backbone, forward: Callable[[Any, Any], Any] | None = None) -> Backbone:
    """The model without DataParallel, DDP or `torch.compile`. A `forward(model, batch)` runs it."""
    if isinstance(model, Backbone):
        return as_backbone(model.module, forward) if forward else model
    if not isinstance(model, nn.Module):
        raise InputError(f"A model must be a torch.nn.Module, not {type(model).__name__}.")
    bare, prefix = model, ""
    while (
        isinstance(bare, nn.DataParallel | nn.parallel.DistributedDataParallel)
        or "_orig_mod" in bare._modules
    ):
        inner = "_orig_mod" if "_orig_mod" in bare._modules else "module"
        bare, prefix = bare.get_submodule(inner), f"{prefix}{inner}."
    if forward:
        return Backbone(type(bare).__name__, bare, forward=partial(forward, model), prefix=prefix)
    family = HubBackbone if is_hub_model(bare) else family_of(bare) or Backbone
    return family(type(bare).__name__, bare, prefix=prefix)


def load_backbone(
    name: str,
    *,
    weights: Path | None = None,
    num_classes: int | None = None,
    seed: int = 0,
    modalities: Sequence[Modality] = ("image",),
) -> Backbone:
    """A model in eval mode, by its timm name or Hugging Face id. `NAME:random` is untrained.

    `weights` is a safetensors file for the architecture `name`, or for the one in its own metadata if
    `name` is empty; or a folder that transformers saved. A `num_classes` gives the model a new, untrained
    classifier. A model that reads none of `modalities` is refused.
    """
    folder = weights if weights and weights.is_dir() else None
    saved = SavedModel.read(weights, name) if weights and not folder else None
    architecture = saved.architecture if saved else name.removesuffix(RANDOM_SUFFIX)
    pretrained = not saved and architecture == name
    architecture = SHORT_NAMES.get(architecture, architecture)
    backbone: Backbone
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        if folder or is_hub_id(architecture):
            from dcorlab.models.hugging_face import load_hub_backbone

            backbone = load_hub_backbone(folder or architecture, pretrained, saved, num_classes, modalities)
        elif "image" in modalities:
            backbone = load_timm(architecture, pretrained, saved, num_classes)
        else:
            raise InputError(
                f"{architecture!r} is no model of {' or '.join(modalities)}. "
                "Name one by its Hugging Face id, such as 'distilbert/distilgpt2' or 'openai/whisper-tiny'."
            )
    backbone.name = name or backbone.architecture
    backbone.trained_on = saved.trained_on if saved else None
    backbone.module.eval()
    return backbone


def layer_names(name: str, weights: Path | None = None) -> list[str]:
    """A model's blocks, and `embedding`. No weights are downloaded."""
    untrained = name if weights else name.removesuffix(RANDOM_SUFFIX) + RANDOM_SUFFIX
    backbone = load_backbone(untrained, weights=weights, modalities=("image", "sound", "text"))
    return list(dict.fromkeys([*backbone.blocks, EMBEDDING]))
