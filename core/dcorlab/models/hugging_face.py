"""Vision encoders from the Hugging Face hub: safetensors only, and never remote code."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers
from PIL import Image
from torch import Tensor, nn

from dcorlab.base.errors import InputError
from dcorlab.models.backbones import Backbone, aspect_of
from dcorlab.models.downloads import downloading
from dcorlab.models.layouts import Pooling
from dcorlab.models.weights import SavedModel, load_weights

# transformers reports every unused head at length; `load_hub_model` checks what matters.
transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()


def load_hub_config(name: str) -> Any:
    if Path(name).exists():  # transformers would read the folder instead
        raise InputError(f"{name!r} is a path here, but neither a training run, weights nor embeddings.")
    with downloading(f"{name} from the Hugging Face hub"):
        config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
    if config.model_type.startswith("timm"):
        raise InputError(f"{name} is a timm model. Use its timm name, or upload its weights.")
    return config


def load_hub_model(name: str, loader: Any, config: Any) -> Any:
    with downloading(f"the weights of {name}"):
        model, report = loader.from_pretrained(
            name,
            config=config,
            use_safetensors=True,
            trust_remote_code=False,
            dtype=torch.float32,
            output_loading_info=True,
        )
    # transformers fills missing weights with noise.
    missing = sorted(report["missing_keys"])
    if needed := [key for key in missing if "pooler." not in key]:
        raise InputError(f"The weights of {name} lack {len(needed)} of its tensors, such as {needed[0]!r}.")
    if missing:
        model.base_model.pooler = None
    return model.eval()


@dataclass(frozen=True)
class HubPreprocessing:
    processor: Any

    @property
    def mean(self) -> tuple[float, ...]:
        return self._per_channel("image_mean", 0.0)

    @property
    def std(self) -> tuple[float, ...]:
        return self._per_channel("image_std", 1.0)

    def _per_channel(self, setting: str, neutral: float) -> tuple[float, ...]:
        value = getattr(self.processor, setting) if self.processor.do_normalize else neutral
        return tuple(torch.tensor(value, dtype=torch.float64).expand(3).tolist())

    def __call__(self, image: Image.Image) -> Tensor:
        return self.processor(images=image, return_tensors="pt")["pixel_values"][0]

    def to_json(self) -> str:
        return json.dumps(json.loads(self.processor.to_json_string()), sort_keys=True)


class HubBackbone(Backbone):
    """The module is the bare encoder, so layer names are the same with and without a classifier."""

    module: Any

    @property
    def _classifier(self) -> nn.Module | None:
        return getattr(self.module, "dcorlab_classifier", None)

    @property
    def class_names(self) -> list[str]:
        return list(self.module.dcorlab_classes)

    def classify(self, inputs: Tensor, pooling: Pooling = "auto") -> tuple[Tensor, Tensor | None]:
        last_map, own = self._represent(inputs)
        aspect = aspect_of(inputs)
        logits = None
        if self._classifier is not None:
            logits = self._classifier(self._pool_last(last_map, own, "auto", aspect))
        return self._pool_last(last_map, own, pooling, aspect), logits

    def _represent(self, inputs: Tensor) -> tuple[Tensor, Tensor | None]:
        output = self.module(pixel_values=inputs)
        return output.last_hidden_state, getattr(output, "pooler_output", None)


def load_hub_backbone(
    name: str, pretrained: bool, saved: SavedModel | None, num_classes: int | None
) -> HubBackbone:
    config = load_hub_config(name)
    classifies = any(kind.endswith("ForImageClassification") for kind in config.architectures or ())
    loader = transformers.AutoModelForImageClassification if classifies else transformers.AutoModel
    if pretrained:
        model = load_hub_model(name, loader, config)
    else:
        with downloading(f"{name} from the Hugging Face hub"):
            model = loader.from_config(config, trust_remote_code=False, dtype=torch.float32)
    encoder = getattr(model.base_model, "vision_model", model.base_model)  # CLIP and its kin have two towers
    if getattr(encoder, "main_input_name", "pixel_values") != "pixel_values" or config.is_encoder_decoder:
        raise InputError(f"{name} is a {config.model_type} model, not a vision encoder.")
    if isinstance(getattr(getattr(encoder, "pooler", None), "dense", None), nn.Linear):
        encoder.pooler = None  # a dense layer over the class token, which image models leave untrained
    if getattr(encoder.config, "mask_ratio", 0):
        raise InputError(f"{name} drops and shuffles patches at random. Use its timm version instead.")
    with downloading(f"the preprocessing of {name}"):
        processor = transformers.AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
    backbone = HubBackbone(name, encoder, HubPreprocessing(processor), name)

    head, classes = _linear_head(model) if classifies else None, list(config.id2label.values())
    if saved:
        weight = saved.tensors.get("dcorlab_classifier.weight")
        head = None if weight is None else nn.Linear(weight.shape[-1], len(weight))
        classes = saved.classes
    _attach_classifier(encoder, head, classes if pretrained or saved else [])
    if saved:
        load_weights(encoder, saved)
    if num_classes is not None:
        with torch.no_grad():
            encoder.eval()
            width = backbone.embed(HubPreprocessing(processor)(Image.new("RGB", (256, 256)))[None]).shape[1]
        _attach_classifier(encoder, nn.Linear(width, num_classes) if num_classes else None, [])
    return backbone


def _linear_head(model: Any) -> nn.Linear | None:
    """The classifier, if it is one linear layer over the embedding."""
    beside_encoder = [part for part in model.children() if part is not model.base_model]
    weighted = [
        layer for part in beside_encoder for layer in part.modules() if list(layer.parameters(recurse=False))
    ]
    if len(weighted) != 1 or not isinstance(weighted[0], nn.Linear):
        return None
    # DINOv2's head joins two poolings, and CLIP's reads the patch mean.
    return None if model.config.model_type.startswith(("dinov2", "clip", "siglip")) else weighted[0]


def _attach_classifier(encoder: Any, head: nn.Linear | None, classes: list[str]) -> None:
    encoder.dcorlab_classifier = head
    encoder.dcorlab_classes = classes if head is not None else []
