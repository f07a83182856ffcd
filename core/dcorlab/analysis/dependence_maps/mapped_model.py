"""A model to look into: how pictures reach it, which layer is mapped, and what its logits mean."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from dcorlab.analysis.gradcam import target_layer
from dcorlab.analysis.paired import Paired
from dcorlab.base.errors import InputError
from dcorlab.base.progress import Progress
from dcorlab.data.samples import Samples
from dcorlab.features.datasets import input_batches
from dcorlab.features.extraction import extract_features
from dcorlab.features.reader import in_order
from dcorlab.features.sources import ModelFeatures
from dcorlab.models.class_names import in_words, synonyms
from dcorlab.models.hub_inputs import HubPreprocessing
from dcorlab.models.hub_models import is_hub_model
from dcorlab.models.modules import EMBEDDING, Backbone
from dcorlab.models.preprocessing import Preprocessor, to_pixels
from dcorlab.models.timm_models import timm_preprocessing

Transform = Callable[[Image.Image], Tensor]
Inputs = Callable[[Samples], Tensor]  # the model's input for some of the images

_REORDERING = ("Hiera", "HieraModel", "ViTMAEModel")


@dataclass(frozen=True)
class MappedModel:
    name: str
    backbone: Backbone
    inputs: Inputs
    layer: str
    stored: ModelFeatures | None = None  # a job's, whose features may be in the store
    facts: dict[str, str] = field(default_factory=dict)

    @classmethod
    def prepare(
        cls,
        name: str,
        model: Backbone | ModelFeatures,
        images: Any,
        transform: Transform | None,
        layer: str | None,
        examples: Samples,
    ) -> Self:
        """It refuses a model or a layer that has no maps, before any reference is run."""
        if isinstance(model, ModelFeatures):
            stored, (backbone, inputs) = model, _from_job(model)
        else:
            stored, (backbone, inputs) = None, _from_python(model, images, transform)
        if any(type(part).__name__ in _REORDERING for part in backbone.module.modules()):
            raise InputError(f"{name} reorders its patches, so a map would show them in the wrong places.")
        if any(weight.is_inference() for weight in backbone.module.parameters()):
            backbone = replace(backbone, module=deepcopy(backbone.module))  # a copy can carry a gradient
        return cls(
            name, backbone, inputs, target_layer(backbone, inputs(examples.select([0])), layer), stored
        )

    def embed(self, images: Paired, batch_size: int, progress: Progress) -> Tensor:
        if self.stored:
            values = self.stored.select(images.rows, images.samples).embedding("auto", progress)
            if self.stored.device:
                self.backbone.move(self.stored.device)
            self.facts.update(self.stored.facts)
            return values

        def batch(rows: range) -> Tensor:
            progress(rows.start / len(images))
            return self.inputs(images.samples.select(rows))

        batches = map(batch, in_order(len(images), batch_size))
        found = extract_features(self.backbone.headless, batches, [EMBEDDING])
        self.facts.update(found.facts)
        return found[EMBEDDING]

    def pixels(self, inputs: Tensor) -> Tensor:
        """[n, 3, height, width] in 0 to 1. Where the normalization is unknown, each is stretched to fit."""
        pixels = inputs.detach().float().cpu()
        if self.backbone.preprocessing:
            return to_pixels(pixels, self.backbone.preprocessing)
        pixels = pixels if pixels.shape[1] == 3 else pixels.mean(dim=1, keepdim=True).expand(-1, 3, -1, -1)
        low, high = pixels.amin(dim=(1, 2, 3), keepdim=True), pixels.amax(dim=(1, 2, 3), keepdim=True)
        return pixels.where((low >= 0) & (high <= 1), (pixels - low) / (high - low).clamp(min=1e-12))

    def logit_for(self, class_name: str, classes: tuple[str, ...], logits: Tensor) -> tuple[int, str]:
        """The model's class of that name if it has one, and otherwise its prediction; with a caption."""
        names, named = self._class_names, self._logits_called(class_name)
        if len(names) == 1:  # a lone logit, which a trace gives as the pair (against, for)
            names = [f"not {in_words(names[0])}", names[0]]
            named = {int(bool(named))} if any(map(self._logits_called, classes)) else set()
        logit = max(named, key=lambda index: logits[index].item()) if named else int(logits.argmax())
        words = in_words(names[logit]).split(", ")[0] if names else f"class {logit}"
        return logit, words if named else f"predicted: {words}"

    def _logits_called(self, class_name: str) -> set[int]:
        found = self._logits_by_word
        return found.get(class_name.lower()) or found.get(in_words(class_name).lower(), set())

    @cached_property
    def _class_names(self) -> list[str]:
        return self.backbone.class_names

    @cached_property
    def _logits_by_word(self) -> dict[str, set[int]]:
        found: dict[str, set[int]] = {}
        for logit, name in enumerate(self._class_names):
            for word in (name, *synonyms(name), *name.split(", ")):
                found.setdefault(word.lower(), set()).add(logit)
        return found


def _from_job(model: ModelFeatures) -> tuple[Backbone, Inputs]:
    if (backbone := model.source.backbone) is None:
        raise InputError(f"{model.name} is a file of embeddings, which has no feature maps to look into.")
    if backbone.preprocessing is None:
        raise InputError(f"{model.name} does not read pictures, and maps are drawn over pictures.")
    return backbone, lambda samples: next(input_batches(backbone, samples, [range(len(samples))]))


def _from_python(backbone: Backbone, images: Any, transform: Transform | None) -> tuple[Backbone, Inputs]:
    """The model, with its preprocessing only if that makes its inputs, and its inputs for some samples."""
    own = None if transform or _is_prepared(images[0]) else backbone.preprocessing or _declared(backbone)
    prepare = transform or own or _unit_pixels
    precision = next(backbone.module.parameters(), torch.empty(0)).dtype

    def one(image: Any) -> Tensor:
        if _is_prepared(image):
            return torch.as_tensor(image)
        if not isinstance(image, Image.Image):
            image = Image.fromarray(torch.as_tensor(image).permute(1, 2, 0).squeeze(2).cpu().numpy())
        return prepare(image.convert("RGB") if own else image)

    def inputs(samples: Samples) -> Tensor:
        batch = [one(images[position]) for position in samples.positions.tolist()]
        if any(image.shape != shape for image in batch):
            raise InputError(
                "The images differ in size or channels. Pass a 'transform' that makes them alike."
            )
        return torch.stack(batch).detach().to(precision)

    shape = one(images[0]).shape
    return replace(backbone, preprocessing=own), inputs


def _is_prepared(image: Any) -> bool:
    return not isinstance(image, Image.Image) and torch.as_tensor(image).is_floating_point()


def _declared(backbone: Backbone) -> Preprocessor | None:
    """The preprocessing that a timm or Hugging Face model was published with."""
    model: Any = backbone.module
    if is_hub_model(model):
        try:
            return HubPreprocessing.load(getattr(model, "name_or_path", ""), model.config)
        except (OSError, ValueError) as error:
            raise InputError(
                f"The preprocessing of {backbone.name} was not found. Pass a 'transform'."
            ) from error
    config = getattr(model, "pretrained_cfg", {})
    return timm_preprocessing(model, config) if {"input_size", "mean", "std"} <= set(config) else None


def _unit_pixels(image: Image.Image) -> Tensor:
    pixels = np.atleast_3d(np.array(image if image.mode == "L" else image.convert("RGB")))
    return torch.from_numpy(pixels).permute(2, 0, 1) / 255
