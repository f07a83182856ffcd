"""A model together with its preprocessing, behind one interface for timm, Hugging Face and users' own."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import timm
import torch
from timm.data import resolve_model_data_config
from torch import Tensor, nn

from dcorlab.base.errors import InputError
from dcorlab.models.downloads import downloading
from dcorlab.models.layouts import Layout, Pooling
from dcorlab.models.names import RANDOM_SUFFIX, check_architecture, check_pretrained, is_hub_id
from dcorlab.models.preprocessing import Preprocessing, Preprocessor
from dcorlab.models.taps import find_blocks, find_layer, first_tensor, tap
from dcorlab.models.weights import SavedModel, load_weights

# Stands for a model's final representation, whatever its modules are called.
EMBEDDING = "embedding"

Reading = tuple[str, Pooling]  # a layer, and how it is pooled


@dataclass(eq=False)
class Backbone:
    """Any module. Its embedding is its output; subclasses know where a classifier begins."""

    name: str
    module: nn.Module
    preprocessing: Preprocessor | None = None
    architecture: str = ""  # the name that rebuilds the module
    trained_on: str | None = None  # the `training_record` in its file of weights

    @cached_property
    def layout(self) -> Layout:
        return Layout.of(self.module)

    @cached_property
    def blocks(self) -> list[str]:
        return find_blocks(self.module) or [EMBEDDING]

    @property
    def device(self) -> torch.device:
        return next(self.module.parameters(), torch.empty(0)).device

    @property
    def class_names(self) -> list[str]:
        """What each logit means, where that is known."""
        return []

    def fingerprint(self) -> str:
        """Changes with the architecture, the weights as they are now, or the preprocessing."""
        settings = self.preprocessing.to_json() if self.preprocessing else ""
        digest = hashlib.sha256(f"{self.architecture}\n{self.module}\n{settings}".encode())
        for name, tensor in self.module.state_dict().items():
            digest.update(name.encode())
            digest.update(tensor.cpu().contiguous().view(-1).view(torch.uint8).numpy().data)
        return digest.hexdigest()[:32]

    def check_layers(self, layers: Sequence[str]) -> None:
        for layer in layers:
            if layer != EMBEDDING:
                find_layer(self.module, layer, self.name, others=[EMBEDDING])

    def embed(self, inputs: Tensor, pooling: Pooling = "auto") -> Tensor:
        """The [n, d] embedding, with gradients."""
        last_map, embedding = self._represent(inputs)
        return self._pool_last(last_map, embedding, pooling, aspect_of(inputs))

    def classify(self, inputs: Tensor, pooling: Pooling = "auto") -> tuple[Tensor, Tensor | None]:
        """The embedding and, if the model has a classifier, its logits, from one pass."""
        return self.embed(inputs, pooling), None

    def read(self, inputs: Tensor, readings: Sequence[Reading]) -> dict[Reading, Tensor]:
        """[n, d] features of several layers from one pass. Each is pooled as soon as it is computed."""
        aspect = aspect_of(inputs)
        features: dict[Reading, Tensor] = {}

        def keep(layer: str, output: Tensor) -> None:
            if output.shape[:1] != inputs.shape[:1]:
                raise InputError(
                    f"Layer {layer!r} of {self.name} gives shape {list(output.shape)} for {len(inputs)} "
                    "samples, so its rows are not samples. Name the block that contains it."
                )
            for reading in readings:
                if reading[0] == layer:
                    features[reading] = self.layout.pool(_as_float(output), reading[1], aspect).clone()

        tapped = dict.fromkeys(layer for layer, _ in readings if layer != EMBEDDING)
        with tap(self.module, tapped, keep, self.name):
            last_map, embedding = self._represent(inputs)
        for layer, pooling in readings:
            if layer == EMBEDDING:
                pooled = self._pool_last(last_map, embedding, pooling, aspect)
                features[layer, pooling] = _as_float(pooled).clone()
        return {reading: features[reading] for reading in readings}

    def _represent(self, inputs: Tensor) -> tuple[Tensor, Tensor | None]:
        """The last feature map, and the model's own pooling of it if it has one."""
        return first_tensor(self.module(inputs), self.name), None

    def _pool_last(self, last_map: Tensor, own: Tensor | None, pooling: Pooling, aspect: float) -> Tensor:
        if pooling == "auto" and own is not None:
            return self.layout.pool(own, pooling, aspect)
        return self.layout.pool(last_map, pooling, aspect)


class TimmBackbone(Backbone):
    module: Any

    @property
    def class_names(self) -> list[str]:
        from timm.data import ImageNetInfo, infer_imagenet_subset

        config = getattr(self.module, "pretrained_cfg", {})
        if config.get("label_names"):
            return list(config["label_names"])
        subset = infer_imagenet_subset(self.module) if config.get("dcorlab_pretrained") else None
        return ImageNetInfo(subset).label_names() if subset else []

    def classify(self, inputs: Tensor, pooling: Pooling = "auto") -> tuple[Tensor, Tensor | None]:
        last_map = self.module.forward_features(inputs)
        embedding = self.module.forward_head(last_map, pre_logits=True)
        logits = self.module.forward_head(last_map) if self.module.num_classes else None
        return self._pool_last(
            first_tensor(last_map, self.name), embedding, pooling, aspect_of(inputs)
        ), logits

    def _represent(self, inputs: Tensor) -> tuple[Tensor, Tensor | None]:
        last_map = self.module.forward_features(inputs)
        return first_tensor(last_map, self.name), self.module.forward_head(last_map, pre_logits=True)


def as_backbone(model: nn.Module | Backbone) -> Backbone:
    if isinstance(model, Backbone):
        return model
    # A user's own `forward` may do anything, so it is the one that runs.
    is_timm = hasattr(model, "forward_head") and type(model).forward.__module__.startswith(
        ("timm.", "dcorlab.")
    )
    return (TimmBackbone if is_timm else Backbone)(type(model).__name__, model)


def load_backbone(
    name: str, *, weights: Path | None = None, num_classes: int | None = None, seed: int = 0
) -> Backbone:
    """A model in eval mode, by its timm name or Hugging Face id. `NAME:random` is untrained.

    `weights` is a safetensors file for the architecture `name`, or for the one in its own metadata if
    `name` is empty. A `num_classes` gives the model a new, untrained classifier.
    """
    saved = SavedModel.read(weights, name) if weights else None
    architecture = saved.architecture if saved else name.removesuffix(RANDOM_SUFFIX)
    pretrained = not saved and architecture == name
    backbone: Backbone
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        if is_hub_id(architecture):
            from dcorlab.models.hugging_face import load_hub_backbone

            backbone = load_hub_backbone(architecture, pretrained, saved, num_classes)
        else:
            backbone = _load_timm(architecture, pretrained, saved, num_classes)
    backbone.name = name or architecture
    backbone.trained_on = saved.trained_on if saved else None
    backbone.module.eval()
    return backbone


def _load_timm(name: str, pretrained: bool, saved: SavedModel | None, num_classes: int | None) -> Backbone:
    model: Any
    if pretrained:
        check_pretrained(name)
        with downloading(f"the weights of {name}"):
            model = timm.create_model(name, pretrained=True)
        # Only then does the number of logits tell which ImageNet classes they stand for.
        model.pretrained_cfg["dcorlab_pretrained"] = num_classes is None
    else:
        check_architecture(name)
        model = timm.create_model(name, **(saved.model_args if saved else {}))
    config = resolve_model_data_config(model)
    if saved:
        _fit_classifier(model, saved)
        load_weights(model, saved)
        config.update(saved.preprocessing)
        model.pretrained_cfg["label_names"] = saved.classes
    if num_classes is not None:
        model.reset_classifier(num_classes)
        model.pretrained_cfg["label_names"] = None
    return TimmBackbone(name, model, Preprocessing.from_config(config), name)


def _fit_classifier(model: Any, saved: SavedModel) -> None:
    """Give the model as many classes as the file has, or none."""
    heads = model.pretrained_cfg.get("classifier") or ()
    if heads := [heads] if isinstance(heads, str) else heads:
        weight = saved.tensors.get(f"{heads[0]}.weight")
        classes = len(weight) if weight is not None and weight.ndim else 0
        if classes != model.num_classes:
            model.reset_classifier(classes)


def aspect_of(inputs: Tensor) -> float:
    return inputs.shape[2] / inputs.shape[3] if inputs.ndim == 4 else 1.0


def _as_float(values: Tensor) -> Tensor:
    return values if values.dtype == torch.float64 else values.float()
