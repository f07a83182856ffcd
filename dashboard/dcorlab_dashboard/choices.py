"""The real values that a field can take, given the dataset and the models of its draft."""

from collections.abc import Mapping, Sequence
from typing import Any

from dcorlab.service.input_schemas import EmbeddingsEntry
from dcorlab.service.schemas import KindInfo
from dcorlab.specs.measures import MEASURES
from dcorlab_dashboard import api, presets

Choices = dict[Any, str]  # value to label

_SUGGESTED = {
    "image": [
        "resnet18.a1_in1k",
        "resnet50.a1_in1k",
        "google/vit-base-patch16-224",
        "facebook/dinov2-small",
    ],
    "text": [
        "distilbert/distilbert-base-uncased",
        "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
        "sentence-transformers/all-MiniLM-L6-v2",
        "google-bert/bert-base-uncased",
        "openai-community/gpt2",
        "HuggingFaceTB/SmolLM2-135M",
    ],
    "sound": ["facebook/wav2vec2-base-960h", "openai/whisper-tiny"],
}
_TARGETS = ["minilm", "bert", "onehot"]


def of_field(kind: KindInfo, name: str, spec: Mapping[str, Any]) -> Choices | None:
    """None where only the field's schema can tell."""
    if name in ("model", "models", "perceptual_model"):
        return _models(spec)
    if name == "dataset":
        values = [dataset.name for dataset in api.client().datasets()]
    elif name == "preset":
        return presets.labels(kind.name)
    elif name == "measure":
        return {measure.name: measure.label for measure in MEASURES.values()}
    elif name == "given":
        dataset = api.dataset(spec.get("dataset"))
        own = [*label_columns(spec), *["length"] * bool(dataset and "text" in dataset.modalities)]
        return {value: value for value in own} | _models(spec)
    elif name == "tags":
        values = api.client().tags()
    elif name in ("targets", "other_targets"):
        values = [*_TARGETS, *(file.name for file in api.client().embeddings())]
    elif name in ("label", "attributes", "slices"):
        values = label_columns(spec)
    elif name == "groups":
        inputs = [api.dataset(spec.get("dataset")), *_files(spec)]
        values = [column for each in inputs if each for column in each.group_columns]
    elif name == "classes":
        values = classes(spec)
    elif name == "layer":
        values = api.layers(models[0]) if (models := names(spec.get("models"))) else []
    elif name in ("ids", "require"):
        values = []
    else:
        return None
    return {value: value for value in values}


def suggested_models(modalities: Sequence[str]) -> list[str]:
    return [name for modality in modalities for name in _SUGGESTED[modality]]


def label_columns(spec: Mapping[str, Any]) -> list[str]:
    """The dataset's label columns, then those that came with files of embeddings."""
    dataset = api.dataset(spec.get("dataset"))
    own = [column for file in _files(spec) for column in file.label_columns]
    return list(dict.fromkeys([*(dataset.label_columns if dataset else []), *own]))


def label_column(spec: Mapping[str, Any]) -> str | None:
    """The column that the job's classes come from."""
    label = spec.get("label")
    return label if isinstance(label, str) else next(iter(label_columns(spec)), None)


def classes(spec: Mapping[str, Any]) -> list[str]:
    dataset = api.dataset(spec.get("dataset"))
    counts = dataset.labels.get(label_column(spec) or "") if dataset else None
    return list(counts.classes) if counts else []


def names(value: Any) -> list[str]:
    """`value` if it is a list of names. A draft may hold anything."""
    return value if isinstance(value, list) and all(isinstance(item, str) for item in value) else []


def _files(spec: Mapping[str, Any]) -> list[EmbeddingsEntry]:
    return [file for file in api.client().embeddings() if file.name in names(spec.get("models"))]


def _models(spec: Mapping[str, Any]) -> Choices:
    """A few well-known pretrained models, the user's own, and then all that timm has."""
    client, dataset = api.client(), api.dataset(spec.get("dataset"))
    modalities = list(dataset.modalities) if dataset else ["image"]
    own = {
        **{file.name: f"{file.name} (embeddings)" for file in client.embeddings()},
        **{file.name: f"{file.name} (weights)" for file in client.weights()},
        **{job_id: f"{name} (trained here)" for job_id, name in api.model_names().items()},
    }
    timm = api.timm_models() if "image" in modalities else []
    return {name: own.get(name, name) for name in [*suggested_models(modalities), *own, *timm]}
