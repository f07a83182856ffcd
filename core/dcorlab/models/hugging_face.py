"""Load a model from the Hugging Face hub or a folder: safetensors only, and never remote code."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import transformers
from huggingface_hub import _CACHED_NO_EXIST, hf_hub_download, try_to_load_from_cache
from huggingface_hub.errors import EntryNotFoundError
from PIL import Image
from torch import nn

from dcorlab.base.errors import InputError
from dcorlab.data.samples import Modality
from dcorlab.models.downloads import downloading, http_status
from dcorlab.models.hub_inputs import MAX_TOKENS, HubPreprocessing, SoundPreparer, TextPreparer
from dcorlab.models.hub_models import TOWERS, HubBackbone, SentenceRecipe, has_dense_pooler
from dcorlab.models.weights import SavedModel, load_weights

Source = str | Path  # an id on the hub, or a folder that `save_pretrained` wrote

_MODALITIES: dict[str, Modality] = {
    "pixel_values": "image",
    "input_ids": "text",
    "input_values": "sound",
    "input_features": "sound",
}
_KINDS = {"image": "a vision encoder", "text": "a text model", "sound": "a speech encoder"}
_TEXT_TOWERS = ("clip", "metaclip_2")
_UNUSED = re.compile(r"pooler\.|masked_spec_embed|mask_token")


@contextmanager
def loading(what: str) -> Iterator[None]:
    """As `downloading`, and quietly: transformers reports every unused head at length."""
    logging = transformers.logging
    verbosity, shows_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    if shows_bars:
        logging.disable_progress_bar()
    try:
        with downloading(what):
            yield
    finally:
        logging.set_verbosity(verbosity)
        if shows_bars:
            logging.enable_progress_bar()


def load_hub_config(name: Source) -> Any:
    if isinstance(name, str) and Path(name).exists():  # transformers would read the folder instead
        raise InputError(f"{name!r} is a path here, but neither a training run, weights nor embeddings.")
    with loading(f"{name} from the Hugging Face hub"):
        config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
    if config.model_type.startswith("timm"):
        raise InputError(f"{name} is a timm model. Use its timm name, or upload its weights.")
    return config


def load_hub_model(name: Source, loader: Any, config: Any) -> Any:
    with loading(f"the weights of {name}"):
        model, report = loader.from_pretrained(
            name,
            config=config,
            use_safetensors=True,
            trust_remote_code=False,
            dtype=torch.float32,
            output_loading_info=True,
        )
    # transformers fills missing weights with noise.
    missing = [key for key in report["missing_keys"] if not (config.is_encoder_decoder and "decoder." in key)]
    if needed := sorted(key for key in missing if not _UNUSED.search(key)):
        raise InputError(f"The weights of {name} lack {len(needed)} of its tensors, such as {needed[0]!r}.")
    for owner in {key.partition("pooler.")[0] for key in missing if "pooler." in key}:
        model.get_submodule(owner.removesuffix(".")).pooler = None
    return model.eval()


def load_tokenizer(name: Source) -> Any:
    with loading(f"the tokenizer of {name}"):
        tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
    if len(tokenizer) <= len(tokenizer.all_special_tokens):  # transformers makes one up if it finds no files
        raise InputError(f"{name} comes without a tokenizer. Save it beside the model.")
    if tokenizer.pad_token is None:
        tokenizer.pad_token = tokenizer.eos_token or tokenizer.unk_token
    tokenizer.padding_side = "right"
    return tokenizer


def sentence_recipe(name: Source, config: Any) -> SentenceRecipe | None:
    """What a sentence-transformers model's own files say; None for any other model."""

    def read(file: str) -> Any:
        return json.loads(
            (name / file if isinstance(name, Path) else Path(hf_hub_download(name, file))).read_bytes()
        )

    with downloading(f"the pooling that {name} declares"):
        try:
            steps = {step["type"].rpartition(".")[2]: step["path"] for step in read("modules.json")}
        except (EntryNotFoundError, FileNotFoundError) as error:
            if isinstance(name, Path) or http_status(error) == 404 or _has_no_recipe(name, config):
                return None
            raise
        settings = read(f"{steps['Pooling']}/config.json") if "Pooling" in steps else {}
    modes = [key.removeprefix("pooling_mode_") for key, used in settings.items() if used is True]
    mode = settings.get("pooling_mode") or "+".join(mode for mode in modes if mode != "include_prompt")
    pooling = {"mean": "mean", "mean_tokens": "mean", "cls": "first", "cls_token": "first"}.get(str(mode), "")
    return SentenceRecipe(
        "" if set(steps) - {"Transformer", "Pooling", "Normalize"} else pooling, "Normalize" in steps
    )


def _has_no_recipe(name: str, config: Any) -> bool:
    """Whether that is plain without the hub. sentence-transformers saves bare encoders, with no head."""
    if try_to_load_from_cache(name, "modules.json") is _CACHED_NO_EXIST:
        return True
    has_head = any(re.search("For[A-Z]|LMHead", kind) for kind in config.architectures or ())
    return has_head and not name.startswith("sentence-transformers/")


def load_hub_backbone(
    name: Source,
    pretrained: bool,
    saved: SavedModel | None,
    num_classes: int | None,
    modalities: Sequence[Modality],
) -> HubBackbone:
    """The model's encoder for the first of `modalities` that it reads."""
    config = load_hub_config(name)
    modality = _choose_modality(name, config, modalities)
    kinds = config.architectures or ()
    classifies = any(kind.endswith("ForImageClassification") for kind in kinds)
    loader = transformers.AutoModelForImageClassification if classifies else transformers.AutoModel
    projecting = next((getattr(transformers, kind, None) for kind in kinds if "WithProjection" in kind), None)
    config.use_cache = False
    if pretrained:
        model = load_hub_model(name, projecting or loader, config)
    else:
        with loading(f"{name} from the Hugging Face hub"):
            model = projecting(config) if projecting else loader.from_config(config, trust_remote_code=False)
    whole = model.base_model if classifies else model
    backbone = HubBackbone(str(name), _encoder(whole.float(), modality, saved), architecture=str(name))
    backbone.repository = name if isinstance(name, str) else ""
    _add_preparer(backbone, name, config, modality)

    head = _linear_head(model) if classifies else None
    classes = [label for _, label in sorted(config.id2label.items())] if pretrained else []
    if saved:
        weight = saved.tensors.get("dcorlab_classifier.weight")
        head, classes = None if weight is None else nn.Linear(weight.shape[-1], len(weight)), saved.classes
    _attach_classifier(backbone.module, head, classes)
    if saved:
        load_weights(backbone.module, saved)
    if num_classes is not None:
        assert backbone.preprocessing
        with torch.no_grad():
            backbone.module.eval()
            width = backbone.embed(backbone.preprocessing(Image.new("RGB", (256, 256)))[None]).shape[1]
        _attach_classifier(backbone.module, nn.Linear(width, num_classes) if num_classes else None, [])
    return backbone


def _choose_modality(name: Source, config: Any, offered: Sequence[Modality]) -> Modality:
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
    advice = " To run it on captions, give the dataset a 'text' column." if "text" in reads else ""
    wanted = " or ".join(_KINDS[modality] for modality in offered)
    raise InputError(f"{name} is a {config.model_type} model, not {wanted}.{advice}")


def _encoder(model: Any, modality: Modality, saved: SavedModel | None) -> Any:
    if model.config.is_encoder_decoder:
        return model.get_encoder()
    tower = "vision_model" if modality == "image" else "text_model"
    encoder = getattr(model, tower, model)
    if encoder is model and hasattr(model.config, "vision_config"):
        raise InputError(f"A {model.config.model_type} model has no vision encoder that runs on its own.")
    if modality == "image" and has_dense_pooler(encoder):
        encoder.pooler = None
    projection = getattr(model, TOWERS[tower][1], None)
    if isinstance(projection, nn.Linear) and (not saved or "dcorlab_projection.weight" in saved.tensors):
        encoder.dcorlab_projection = projection
    return encoder


def _add_preparer(backbone: HubBackbone, name: Source, config: Any, modality: Modality) -> None:
    with loading(f"the preprocessing of {name}"):
        if modality == "image":
            processor = transformers.AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
            backbone.preprocessing = HubPreprocessing(processor)
        elif modality == "sound":
            extractor = transformers.AutoFeatureExtractor.from_pretrained(name, trust_remote_code=False)
            backbone.sequences = SoundPreparer(extractor)
        else:
            tokenizer, encoder = load_tokenizer(name), backbone.module
            positions = getattr(encoder.config, "max_position_embeddings", None) or -1
            if (skipped := getattr(getattr(encoder, "embeddings", None), "padding_idx", None)) is not None:
                positions -= skipped + 1  # RoBERTa counts its positions from there
            limit = min(tokenizer.model_max_length, positions if positions > 0 else MAX_TOKENS, MAX_TOKENS)
            backbone.sequences = TextPreparer(tokenizer, limit)
            recipe = sentence_recipe(name, config)
            backbone.recipe = recipe if recipe and recipe.pooling else None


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
