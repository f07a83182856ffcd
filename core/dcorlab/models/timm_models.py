"""timm's models. Only loading one imports timm."""

import re
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

from torch import Tensor, nn

from dcorlab.base.errors import InputError
from dcorlab.models.batches import Batch
from dcorlab.models.downloads import cached_commit, downloading
from dcorlab.models.modules import Backbone, Output, home_of_forward
from dcorlab.models.names import ModelName, check_architecture, check_pretrained
from dcorlab.models.preprocessing import Preprocessing
from dcorlab.models.taps import find_blocks, first_tensor
from dcorlab.models.weights import SavedModel, load_weights

_CONTRASTIVE = re.compile(r"clip|pe_core")
_FINE_TUNED = re.compile(r"in\d+k|inat")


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

    @property
    def projects(self) -> bool:
        """Whether the head is CLIP's projection, which timm keeps in a classifier's place."""
        config = getattr(self.module, "pretrained_cfg", {})
        tag = config.get("tag") or ""
        return bool(
            _CONTRASTIVE.search(f"{config.get('architecture')}.{tag}")
            and not _FINE_TUNED.search(tag)
            and config.get("num_classes") not in (0, 1000)
            and config.get("num_classes") == self.module.num_classes
            and not config.get("label_names")
        )

    def represent(self, batch: Batch) -> Output:
        return self._output(self.module.forward_features(*batch.args, **batch.kwargs))

    def classify(self, inputs: Tensor) -> tuple[Tensor, Tensor | None]:
        features = self.module.forward_features(inputs)
        embedding = self._pooled(self._output(features), inputs)
        classifies = self.module.num_classes and not self.projects
        return embedding, self.module.forward_head(features) if classifies else None

    def _output(self, features: Any) -> Output:
        maps = features if isinstance(features, list) else [first_tensor(features, self.name)]
        if type(self.module).__module__.endswith(".efficientvim"):  # its tokens are [n, channels, length]
            maps = [each.transpose(1, 2) for each in maps]
        maps_are = "the last feature map" + " of each branch" * (len(maps) > 1)
        if self.projects:
            return Output(
                maps, maps_are, self.module.forward_head(features), "the output of CLIP's projection"
            )
        own = self.module.forward_head(features, pre_logits=True)
        return Output(maps, maps_are, own, "the input of the classifier")


class PyramidBackbone(Backbone):
    """A `features_only` model. Its layers also go by their names in the whole model."""

    @cached_property
    def blocks(self) -> list[str]:
        return [self._in_whole_model(name) for name in find_blocks(self.module)]

    @property
    def layers(self) -> dict[str, nn.Module]:
        own = super().layers
        return {self._in_whole_model(name): module for name, module in own.items()} | own

    def represent(self, batch: Batch) -> Output:
        maps = self.module(*batch.args, **batch.kwargs)
        return Output(list(maps.values() if isinstance(maps, dict) else maps)[-1:], "the last feature map")

    def _in_whole_model(self, name: str) -> str:
        """timm either wraps the model, or lifts the parts of `stages` out as `stages_0` and so on."""
        name = re.sub(r"^(model|body)\.", "", name)
        return re.sub(r"^(stages|layers|blocks|features|levels|network|stem)_", r"\1.", name)


def family_of(model: nn.Module) -> type[Backbone] | None:
    """None for any other model, or if it has a `forward` of the user's own, which may do anything."""
    if home_of_forward(model) not in ("timm", "dcorlab"):
        return None
    if hasattr(model, "forward_head"):
        return TimmBackbone
    return PyramidBackbone if hasattr(getattr(model, "feature_info", None), "out_indices") else None


def load_timm(parts: ModelName, saved: SavedModel | None, num_classes: int | None) -> Backbone:
    import timm
    from timm.data import resolve_model_data_config

    name, pretrained = parts.base, not (saved or parts.is_untrained)
    (check_pretrained if pretrained else check_architecture)(name)
    if parts.prompt:
        raise InputError(f"{name} has no named prompts: only a sentence model has them.")
    model: Any
    if saved:
        model = timm.create_model(name, **saved.model_args)
        saved, repository = saved.within(model), ""
        if _reads_grey(model, saved.tensors):
            model = timm.create_model(name, in_chans=1, **saved.model_args)
    else:
        name = _with_native_activation(name, timm.models.get_pretrained_cfg(name))
        repository = getattr(timm.models.get_pretrained_cfg(name), "hf_hub_id", "") if pretrained else ""
        if parts.revision and not repository:
            raise InputError(f"{name} reads no weights from the Hugging Face hub, so it has no revision.")
        repository = repository and replace(parts, base=repository).pinned
        with downloading(f"the weights of {parts.pinned}"):
            pin = {"hf_hub_id": repository, "url": ""} if parts.revision else None
            model = timm.create_model(name, pretrained=pretrained, pretrained_cfg_overlay=pin)
    # Only then does the number of logits tell which ImageNet classes they stand for.
    model.pretrained_cfg["dcorlab_pretrained"] = pretrained and num_classes is None
    config, notes = resolve_model_data_config(model), {}
    if saved:
        _fit_classifier(model, saved)
        notes = load_weights(model, saved)
        config.update(saved.preprocessing)
        model.pretrained_cfg["label_names"] = saved.classes
    if num_classes is not None:
        model.reset_classifier(num_classes)
        model.pretrained_cfg.update(label_names=None, num_classes=0)
    commits = {repository: commit} if repository and (commit := cached_commit(repository)) else {}
    return TimmBackbone(name, model, timm_preprocessing(model, config), name, commits=commits, notes=notes)


def timm_preprocessing(model: Any, config: Mapping[str, Any]) -> Preprocessing:
    return Preprocessing.from_config(config, 1 if _reads_grey(model, model.state_dict()) else None)


def _reads_grey(model: Any, weights: Mapping[str, Tensor]) -> bool:
    """Whether a timm model takes one channel with these weights. Its configuration says three even then."""
    names = model.pretrained_cfg.get("first_conv") or ""
    first = weights.get(f"{names if isinstance(names, str) else names[0]}.weight")
    return first is not None and first.ndim == 4 and first.shape[1] == 1


def _with_native_activation(name: str, config: Any) -> str:
    """Some CLIP weights were trained with QuickGELU. timm notes that, and builds them with GELU."""
    if config and "quickgelu" in "".join(config.notes or ()) and "quickgelu" not in name:
        return f"{name.partition('.')[0].replace('_clip_', '_clip_quickgelu_')}.{config.tag}"
    return name


def _fit_classifier(model: Any, saved: SavedModel) -> None:
    """Give the model as many classes as the file has, or none."""
    heads = model.pretrained_cfg.get("classifier") or ()
    if heads := [heads] if isinstance(heads, str) else heads:
        weight = saved.tensors.get(f"{heads[0]}.weight")
        classes = len(weight) if weight is not None and weight.ndim else 0
        if classes != model.num_classes:
            model.reset_classifier(classes)
