"""Models of sentence-transformers, which prepares their inputs and makes their embedding itself."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch
from torch import nn
from torch.nn.utils.rnn import pad_sequence

from dcorlab.base.errors import InputError, did_you_mean
from dcorlab.data.samples import Modality, Samples
from dcorlab.models.batches import Batch
from dcorlab.models.checkpoints import Checkpoint
from dcorlab.models.downloads import downloading
from dcorlab.models.hub_inputs import truncations, wrong_modality
from dcorlab.models.modules import EMBEDDING, Backbone, Output
from dcorlab.models.taps import find_blocks, named_layers
from dcorlab.models.weights import SavedModel, load_weights

_OWN_STEPS = "sentence_transformers."


@dataclass(frozen=True)
class SentencePreparer:
    model: Any
    prompt: str
    modality: Modality

    @property
    def tokenizer(self) -> Any:
        return self.model.tokenizer

    def prepare(self, samples: Samples, rows: Sequence[int]) -> Batch:
        read = samples.text if self.modality == "text" else samples.image
        return self.batch([read(row) for row in rows])

    def batch(self, inputs: Sequence[Any]) -> Batch:
        batch = sentence_batch(self.model.preprocess(list(inputs), prompt=self.prompt or None))
        if self.modality != "text" or self.model.transformers_model is None:
            return batch
        texts = [self.prompt + text for text in inputs]
        return replace(batch, changes=truncations(self.tokenizer, texts, batch, self.model.max_seq_length))

    def to_json(self) -> str:
        return json.dumps([self.modality, self.prompt, self.model.truncate_dim])


def sentence_batch(features: Mapping[str, Any]) -> Batch:
    """From what the model's `preprocess` gives."""
    features = dict(features)
    if "offsets" in features:  # a static model joins its texts, and a batch needs a row for each
        texts = features["input_ids"].tensor_split(features.pop("offsets")[1:].tolist())
        features["input_ids"] = pad_sequence(list(texts), batch_first=True)
        features["is_joined"] = pad_sequence([torch.ones_like(ids) for ids in texts], batch_first=True)
    return Batch(kwargs=features).masked(features.get("attention_mask"))


@dataclass(eq=False)
class SentenceBackbone(Backbone):
    """Its transformer's layers go by the names that they have in the bare encoder too."""

    module: Any
    prompt: str = ""  # the name of one, in place of the model's default
    modality: Modality = "text"

    @cached_property
    def blocks(self) -> list[str]:
        return find_blocks(self._encoder) if self._encoder else [EMBEDDING]

    @property
    def layers(self) -> dict[str, nn.Module]:
        return super().layers | (named_layers(self._encoder) if self._encoder else {})

    @property
    def preparer(self) -> SentencePreparer:
        name, prompts = self.prompt or self.module.default_prompt_name, self.module.prompts
        if name and name not in prompts:
            raise InputError(f"{self.name} has no prompt {name!r}.{did_you_mean(name, prompts)}")
        return SentencePreparer(self.module, prompts.get(name) or "", self.modality)

    def represent(self, batch: Batch) -> Output:
        features = dict(batch.kwargs)
        if (real := features.pop("is_joined", None)) is not None:
            lengths = real.sum(dim=1)
            features |= {"input_ids": features["input_ids"][real > 0], "offsets": lengths.cumsum(0) - lengths}
        found = self.module(features)
        if "sentence_embedding" not in found:
            raise InputError(f"{self.name} has no pooling step, so it gives no sentence embedding.")
        own = found["sentence_embedding"][..., : self.module.truncate_dim]
        steps = ", ".join(_describe_step(step) for step in self.module)
        cut = f", cut to {self.module.truncate_dim} values" if self.module.truncate_dim else ""
        tokens = found.get("token_embeddings", own)
        return Output([tokens], "the token embeddings", own, f"the sentence embedding ({steps}{cut})")

    def replace_weights(self, saved: SavedModel | None) -> None:
        """With those `saved`, of the whole model or of its transformer; or else with untrained ones."""
        model, transformer = self.module, self.module.transformers_model
        if saved:
            is_whole = saved.within(model).tensors.keys() & model.state_dict().keys()
            part = model if is_whole or transformer is None else transformer
            self.notes |= load_weights(part, saved.within(part))
            return
        for layer in model.modules():
            if hasattr(layer, "reset_parameters"):
                layer.reset_parameters()
        if transformer is not None:
            transformer.load_state_dict(type(transformer)(transformer.config).state_dict())

    @property
    def _encoder(self) -> Any:
        model = self.module.transformers_model
        tower = getattr(model, "text_model" if self.modality == "text" else "vision_model", model)
        return model.encoder if type(model).__name__.endswith("EncoderModel") else tower

    def _settings(self) -> str:
        return f"{self.preparer.to_json()}\n{self._versions()}"


def is_sentence_model(model: nn.Module) -> bool:
    return any(kind.__name__ == "SentenceTransformer" for kind in type(model).__mro__)


def has_recipe(checkpoint: Checkpoint) -> bool:
    """The library would give its other kinds of model, such as rerankers, a pooling that they never had."""
    settings = checkpoint.read("config_sentence_transformers.json") or {}
    return (
        bool(checkpoint.steps) and settings.get("model_type", "SentenceTransformer") == "SentenceTransformer"
    )


def load_sentence_backbone(
    checkpoint: Checkpoint, prompt: str, modalities: Sequence[Modality], device: torch.device | None
) -> SentenceBackbone:
    from sentence_transformers import SentenceTransformer

    from dcorlab.models import pretrained

    name = checkpoint.name
    if foreign := [step["type"] for step in checkpoint.steps if not step["type"].startswith(_OWN_STEPS)]:
        raise InputError(
            f"{name} has a step {foreign[0]!r} that is not sentence-transformers' own, and remote code never "
            "runs. Load it yourself, and pass it to extract_features."
        )
    placed: dict[str, Any] = {"dtype": torch.float32}
    with checkpoint.with_weights() as folder:
        for path in [step["path"] for step in checkpoint.steps if step["type"].endswith(".Transformer")]:
            config = pretrained.load_config(checkpoint, path)
            placed = pretrained.placement(folder / path, config, device)
            # The library does not say which tensors it fills with noise. This maps the file, and tells.
            pretrained.load_pretrained(
                name, folder / path, pretrained.encoder_class(config), config, dtype="auto"
            )
        with downloading(f"the sentence model {name}"):
            model = SentenceTransformer(
                str(folder),
                device=None if "device_map" in placed else "cpu",
                trust_remote_code=False,
                local_files_only=True,
                model_kwargs={"use_safetensors": True, **placed},
            )
        if checkpoint.is_adapter:
            from dcorlab.models.adapters import apply_adapter

            apply_adapter(checkpoint, model.transformers_model, merge="device_map" not in placed)
    modality = next((each for each in modalities if each != "sound" and model.supports(each)), None)
    if modality is None:
        raise wrong_modality(name, "sentence", modalities, reads_text=True)
    backbone = SentenceBackbone(name, model, architecture=name, prompt=prompt, modality=modality)
    backbone.is_placed = "device_map" in placed
    backbone.notes = pretrained.describe_placement(model.transformers_model, placed)
    if prompt or backbone.preparer.prompt:
        backbone.notes["prompt"] = f"{backbone.preparer.prompt!r} stands before each text"
    return backbone


def _describe_step(step: nn.Module) -> str:
    mode = getattr(step, "pooling_mode", None)
    modes = mode if isinstance(mode, str) else " and ".join(mode or ())
    return f"{modes} pooling" if modes else type(step).__name__
