"""The encoder of a Hugging Face model, from the hub or a folder, with what prepares its samples."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
import transformers
from PIL import Image
from torch import nn

from dcorlab.base.errors import InputError
from dcorlab.data.samples import Modality
from dcorlab.models.checkpoints import Checkpoint
from dcorlab.models.downloads import downloading
from dcorlab.models.hub_inputs import (
    MAX_TOKENS,
    HubPreprocessing,
    SoundPreparer,
    TextPreparer,
    wrong_modality,
)
from dcorlab.models.hub_models import TOWERS, HubBackbone, has_dense_pooler, is_image_classifier
from dcorlab.models.layouts import causal_layers
from dcorlab.models.modules import Backbone
from dcorlab.models.names import ModelName
from dcorlab.models.pretrained import (
    describe_placement,
    encoder_class,
    load_config,
    load_pretrained,
    placement,
    quietly,
)
from dcorlab.models.sentence_models import has_recipe, load_sentence_backbone
from dcorlab.models.taps import find_blocks
from dcorlab.models.weights import SavedModel, load_weights

_MODALITIES: dict[str, Modality] = {
    "pixel_values": "image",
    "input_ids": "text",
    "input_values": "sound",
    "input_features": "sound",
}
_TEXT_TOWERS = ("clip", "metaclip_2")


@quietly()
def load_hub_backbone(
    name: ModelName,
    folder: Path | None,
    saved: SavedModel | None,
    num_classes: int | None,
    modalities: Sequence[Modality],
    device: torch.device | None,
) -> Backbone:
    """For the first of `modalities` that the model reads."""
    checkpoint = Checkpoint.open(folder or name.pinned)
    pretrained = not (saved or name.is_untrained)
    backbone: Backbone
    if has_recipe(checkpoint):
        backbone = load_sentence_backbone(checkpoint, name.prompt, modalities, device if pretrained else None)
        if not pretrained:
            backbone.replace_weights(saved)
    elif name.prompt:
        raise InputError(f"{checkpoint.name} has no named prompts: only a sentence model has them.")
    else:
        backbone = _load_encoder(checkpoint, pretrained, saved, modalities, device)
    if num_classes is not None:
        _renew_classifier(backbone, num_classes)
    backbone.commits, backbone.folders = checkpoint.commits, checkpoint.folders
    backbone.notes |= checkpoint.facts if pretrained else {}
    return backbone


@quietly()
def hub_blocks(name: ModelName) -> list[str]:
    """From its configuration alone, so no weights are fetched, and none take memory."""
    checkpoint = Checkpoint.open(name.pinned)
    config = load_config(checkpoint)
    modality = _choose_modality(checkpoint.name, config, ("image", "sound", "text"))
    with torch.device("meta"):
        model = _untrained(checkpoint.name, config)
    return find_blocks(_encoder(model.base_model if is_image_classifier(model) else model, modality))


def _load_encoder(
    checkpoint: Checkpoint,
    pretrained: bool,
    saved: SavedModel | None,
    modalities: Sequence[Modality],
    device: torch.device | None,
) -> HubBackbone:
    name, config = checkpoint.name, load_config(checkpoint)
    modality = _choose_modality(name, config, modalities)
    config.use_cache = False
    model, placed = _load_model(checkpoint, config, device) if pretrained else (_untrained(name, config), {})
    classifies = is_image_classifier(model)
    whole = model.base_model if classifies or checkpoint.is_adapter else model
    backbone = HubBackbone(name, _encoder(whole, modality), architecture=name)
    backbone.is_placed, backbone.notes = "device_map" in placed, describe_placement(model, placed)
    with downloading(f"the preprocessing of {name}"):
        _add_preparer(backbone, checkpoint, config, modality)

    head = _linear_head(model) if classifies else None
    classes = [label for _, label in sorted(config.id2label.items())] if pretrained else []
    if saved:
        saved = saved.within(backbone.module)
        weight = saved.tensors.get("dcorlab_classifier.weight")
        head, classes = None if weight is None else nn.Linear(weight.shape[-1], len(weight)), saved.classes
        for part in ["dcorlab_projection", *["pooler"] * has_dense_pooler(backbone.module)]:
            if not any(key.startswith(f"{part}.") for key in saved.tensors):
                setattr(backbone.module, part, None)
    _attach_classifier(backbone.module, head, classes)
    if saved:
        backbone.notes |= load_weights(backbone.module, saved)
    return backbone


def _loader(config: Any) -> Any:
    classifies = any(kind.endswith("ForImageClassification") for kind in config.architectures or ())
    return transformers.AutoModelForImageClassification if classifies else encoder_class(config)


def _load_model(
    checkpoint: Checkpoint, config: Any, device: torch.device | None
) -> tuple[Any, dict[str, Any]]:
    with checkpoint.with_weights() as folder:
        placed = placement(folder, config, device)
        if not checkpoint.is_adapter:
            return load_pretrained(checkpoint.name, folder, _loader(config), config, **placed), placed
        from dcorlab.models.adapters import load_adapted

        return load_adapted(checkpoint, folder, config, placed), placed


def _untrained(name: str, config: Any) -> Any:
    loader = _loader(config)
    with downloading(name):
        is_auto = hasattr(loader, "from_config")
        model = loader.from_config(config, trust_remote_code=False) if is_auto else loader(config)
    return model.float()


def _renew_classifier(backbone: Backbone, classes: int) -> None:
    if backbone.preprocessing is None:
        raise InputError(f"{backbone.name} cannot be trained here. Name the vision model inside it.")
    with torch.no_grad():
        backbone.module.eval()
        width = backbone.embed(backbone.preprocessing(Image.new("RGB", (256, 256)))[None]).shape[1]
    _attach_classifier(backbone.module, nn.Linear(width, classes) if classes else None, [])


def _choose_modality(name: str, config: Any, offered: Sequence[Modality]) -> Modality:
    reads: list[Modality | None] = []
    if hasattr(config, "vision_config"):
        reads = ["image", "text"] if config.model_type in _TEXT_TOWERS else ["image"]
    elif type(config) in transformers.MODEL_MAPPING:
        kind: Any = transformers.MODEL_MAPPING[type(config)]
        reads = [_MODALITIES.get((kind[0] if isinstance(kind, tuple) else kind).main_input_name)]
    if config.model_type == "vit_mae":
        raise InputError(f"{name} drops and shuffles patches at random. Use its timm version instead.")
    for modality in offered:
        if modality in reads and not (modality == "image" and config.is_encoder_decoder):
            return modality
    raise wrong_modality(name, config.model_type, offered, "text" in reads)


def _encoder(model: Any, modality: Modality) -> Any:
    if type(model).__name__.endswith("EncoderModel") or (
        hasattr(model, "decoder") and model.config.is_encoder_decoder
    ):
        return model.get_encoder()
    tower = "vision_model" if modality == "image" else "text_model"
    encoder = getattr(model, tower, model)
    if encoder is model and hasattr(model.config, "vision_config"):
        raise InputError(f"A {model.config.model_type} model has no vision encoder that runs on its own.")
    if modality == "image" and has_dense_pooler(encoder):
        encoder.pooler = None
    if isinstance(projection := getattr(model, TOWERS[tower][1], None), nn.Linear):
        encoder.dcorlab_projection = projection
    return encoder


def _add_preparer(backbone: HubBackbone, checkpoint: Checkpoint, config: Any, modality: Modality) -> None:
    folder = checkpoint.holding("preprocessor_config.json", "processor_config.json")
    if modality == "image":
        backbone.preprocessing = HubPreprocessing.load(folder, config)
    elif modality == "sound":
        extractor = transformers.AutoFeatureExtractor.from_pretrained(folder, trust_remote_code=False)
        backbone.sequences = SoundPreparer(extractor)
    else:
        backbone.sequences = preparer = _text_preparer(checkpoint, backbone.module)
        if preparer.start:
            token = preparer.tokenizer.decode(preparer.start)
            backbone.notes["start token"] = f"{token} is put before each text, and never pooled"


def _text_preparer(checkpoint: Checkpoint, encoder: Any) -> TextPreparer:
    folder = checkpoint.holding("tokenizer_config.json", "tokenizer.json")
    with downloading(f"the tokenizer of {checkpoint.name}"):
        tokenizer: Any = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    if len(tokenizer) <= len(tokenizer.all_special_tokens):  # transformers makes one up if it finds no files
        raise InputError(f"{checkpoint.name} comes without a tokenizer. Save it beside the model.")
    positions = getattr(encoder.config, "max_position_embeddings", None) or -1
    if (skipped := getattr(getattr(encoder, "embeddings", None), "padding_idx", None)) is not None:
        positions -= skipped + 1  # RoBERTa counts its positions from there
    limit = min(tokenizer.model_max_length, positions if positions > 0 else MAX_TOKENS, MAX_TOKENS)
    adds_one = tokenizer("a", return_special_tokens_mask=True)["special_tokens_mask"][:1] == [1]
    if adds_one or not causal_layers(encoder):
        return TextPreparer(tokenizer, limit)
    # Where a model names none, the token that ended the text before is what it saw in that place.
    known: list[Any] = [
        tokenizer.bos_token_id,
        getattr(encoder.config, "bos_token_id", None),
        tokenizer.eos_token_id,
    ]
    start = [each for each in known if each in tokenizer.all_special_ids]
    return TextPreparer(tokenizer, limit, tuple(start[:1]))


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
