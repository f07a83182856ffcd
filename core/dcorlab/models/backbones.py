"""Find a model's family: that of a module in hand, or of one to load by name."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import nn

from dcorlab.base.errors import InputError
from dcorlab.data.samples import Modality
from dcorlab.models.checkpoints import changes_input
from dcorlab.models.hub_models import HubBackbone, is_hub_model
from dcorlab.models.modules import EMBEDDING, Backbone, home_of_forward
from dcorlab.models.names import RANDOM_SUFFIX, ModelName, is_hub_id
from dcorlab.models.sentence_models import SentenceBackbone, is_sentence_model
from dcorlab.models.timm_models import family_of, load_timm
from dcorlab.models.weights import SavedModel


def as_backbone(model: nn.Module | Backbone, forward: Callable[[Any, Any], Any] | None = None) -> Backbone:
    """The model without DataParallel, DDP, `torch.compile` or peft's wrapper."""
    if isinstance(model, Backbone):
        return as_backbone(model.module, forward) if forward else model
    if not isinstance(model, nn.Module):
        raise InputError(f"A model must be a torch.nn.Module, not {type(model).__name__}.")
    bare, prefix = model, ""
    while inner := _wrapped_part(bare):
        bare, prefix = bare.get_submodule(inner), f"{prefix}{inner}."
    if forward:
        return Backbone(type(bare).__name__, bare, forward=partial(forward, model), prefix=prefix)
    family = HubBackbone if is_hub_model(bare) else SentenceBackbone if is_sentence_model(bare) else None
    return (family or family_of(bare) or Backbone)(type(bare).__name__, bare, prefix=prefix)


def _wrapped_part(model: Any) -> str:
    if "_orig_mod" in model._modules:
        return "_orig_mod"
    if isinstance(model, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return "module"
    # peft changes a model's layers in place. Only the methods that add to its input need their wrapper.
    config = getattr(model, "active_peft_config", None) if home_of_forward(model) == "peft" else None
    return "base_model.model" if config and not changes_input(config) else ""


def load_backbone(
    name: str,
    *,
    weights: Path | None = None,
    num_classes: int | None = None,
    seed: int = 0,
    modalities: Sequence[Modality] = ("image",),
    device: torch.device | None = None,
) -> Backbone:
    """A model in eval mode, by its timm name or Hugging Face id. `NAME:random` is untrained.

    `weights` is a safetensors file for the architecture `name`, or for the one in its own metadata if
    `name` is empty; or a folder that a Hugging Face library saved. A `num_classes` gives the model a new,
    untrained classifier. A model that reads none of `modalities` is refused. It is float32, on the CPU,
    unless that is too large for the `device` that it is to run on.
    """
    folder = weights if weights and weights.is_dir() else None
    saved = SavedModel.read(weights, name) if weights and not folder else None
    parts = ModelName.parse(saved.architecture if saved else name)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        if folder or is_hub_id(parts.base):
            from dcorlab.models.hugging_face import load_hub_backbone

            backbone = load_hub_backbone(parts, folder, saved, num_classes, modalities, device)
        elif "image" in modalities:
            backbone = load_timm(parts, saved, num_classes)
        else:
            raise InputError(
                f"{parts.base!r} is no model of {' or '.join(modalities)}. "
                "Name one by its Hugging Face id, such as 'distilbert/distilgpt2' or 'openai/whisper-tiny'."
            )
    backbone.name = name or backbone.architecture
    backbone.trained_on = saved.trained_on if saved else None
    backbone.module.eval()
    return backbone


def layer_names(name: str, weights: Path | None = None) -> list[str]:
    """A model's blocks, and `embedding`. No weights are downloaded."""
    parts = ModelName.parse(name)
    if is_hub_id(parts.base):
        from dcorlab.models.hugging_face import hub_blocks

        blocks = hub_blocks(parts)
    else:
        blocks = load_backbone(name if weights else parts.base + RANDOM_SUFFIX, weights=weights).blocks
    return list(dict.fromkeys([*blocks, EMBEDDING]))
