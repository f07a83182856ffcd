"""From pictures, text and sound to batches, with a hub model's own processor."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from dcorlab.base.errors import InputError
from dcorlab.data.images.decoding import central_part
from dcorlab.data.samples import Modality, Samples
from dcorlab.models.batches import Batch
from dcorlab.models.preprocessing import for_channels

# Attention's time and memory grow with the square of the length.
MAX_TOKENS = 2048
MAX_SECONDS = 30.0
_SHORTEST_SECONDS = 0.025  # one frame of a speech model
_KINDS = {"image": "a vision encoder", "text": "a text model", "sound": "a speech encoder"}


def wrong_modality(name: str, kind: str, offered: Sequence[Modality], reads_text: bool) -> InputError:
    advice = " To run it on captions, give the dataset a 'text' column." if reads_text else ""
    wanted = " or ".join(_KINDS[modality] for modality in offered)
    return InputError(f"{name} is a {kind} model, not {wanted}.{advice}")


@dataclass(frozen=True)
class HubPreprocessing:
    processor: Any
    channels: int = 3

    modality: ClassVar[Modality] = "image"

    @classmethod
    def load(cls, source: str | Path, config: Any) -> Self:
        from transformers import AutoImageProcessor

        processor = AutoImageProcessor.from_pretrained(source, trust_remote_code=False)
        return cls(processor, getattr(config, "num_channels", 3))

    @property
    def mean(self) -> tuple[float, ...]:
        return self._per_channel("image_mean", 0.0)

    @property
    def std(self) -> tuple[float, ...]:
        return self._per_channel("image_std", 1.0)

    @property
    def is_bgr(self) -> bool:
        return bool(getattr(self.processor, "do_flip_channel_order", False))

    def __call__(self, image: Image.Image) -> Tensor:
        pixels = self._process(image)["pixel_values"][0]
        if pixels.ndim != 3:
            raise InputError(
                "This model takes lists of patches, so it gives features but no maps or gradients."
            )
        return pixels

    def prepare(self, samples: Samples, rows: Sequence[int]) -> Batch:
        parts = [self._process(samples.image(row)) for row in rows]
        if len({part["pixel_values"].shape for part in parts}) > 1:
            raise InputError(
                "The model's preprocessing gives images of differing sizes. Set 'batch_size: 1'."
            )
        inputs = {key: torch.cat([part[key] for part in parts]) for key in parts[0]}
        if "pixel_attention_mask" in inputs:  # NaFlex keeps each picture's shape, and pads its patches
            return Batch(kwargs=inputs).masked(inputs["pixel_attention_mask"])
        return Batch((inputs["pixel_values"],))

    def to_json(self) -> str:
        return json.dumps(json.loads(self.processor.to_json_string()), sort_keys=True)

    def _process(self, image: Image.Image) -> Any:
        size = getattr(self.processor, "size", None)
        crops = size and size.get("shortest_edge")
        image = central_part(image) if crops else image
        if self.channels == 1:
            grey = {"image_mean": self.mean, "image_std": self.std, "do_convert_rgb": False}
            return self.processor(images=image.convert("L"), return_tensors="pt", **grey)
        return self.processor(images=image, return_tensors="pt")

    def _per_channel(self, setting: str, neutral: float) -> tuple[float, ...]:
        value = (
            getattr(self.processor, setting) if getattr(self.processor, "do_normalize", False) else neutral
        )
        return for_channels(np.ravel(value).tolist(), self.channels)


@dataclass(frozen=True)
class TextPreparer:
    tokenizer: Any
    max_tokens: int
    start: tuple[int, ...] = ()  # a causal model's start token, unless the tokenizer adds it

    modality: ClassVar[Modality] = "text"

    def prepare(self, samples: Samples, rows: Sequence[int]) -> Batch:
        return self.batch([samples.text(row) for row in rows])

    def batch(self, texts: Sequence[str]) -> Batch:
        limit = self.max_tokens - len(self.start)
        tokens = self.tokenizer(list(texts), truncation=True, max_length=limit)["input_ids"]
        if not all(tokens):
            raise InputError(f"The text {texts[tokens.index([])][:80]!r} gives no tokens.")
        each = [torch.tensor([*self.start, *ids]) for ids in tokens]
        ids = pad_sequence(each, batch_first=True, padding_value=self.tokenizer.pad_token_id or 0)
        mask = pad_sequence([torch.ones_like(one) for one in each], batch_first=True)
        batch = Batch(kwargs={"input_ids": ids, "attention_mask": mask}).masked(mask)
        return replace(batch, changes=truncations(self.tokenizer, texts, batch, limit))

    def to_json(self) -> str:
        return json.dumps([self.max_tokens, self.start])


def truncations(
    tokenizer: Any, texts: Sequence[str], batch: Batch, limit: int
) -> tuple[tuple[str, str], ...]:
    """The `changes` of a batch whose texts were cut to `limit` tokens."""
    if batch.mask is None or batch.mask.shape[1] < limit:
        return ()
    longer = tokenizer(list(texts), truncation=True, max_length=limit + 1)["input_ids"]
    return (("truncation", f"cut to {limit:,} tokens"),) * sum(len(ids) > limit for ids in longer)


@dataclass(frozen=True)
class SoundPreparer:
    extractor: Any

    modality: ClassVar[Modality] = "sound"

    @property
    def max_seconds(self) -> float:
        if hasattr(self.extractor, "num_mel_bins") and hasattr(self.extractor, "max_length"):
            return self.extractor.max_length / 100  # AST takes so many frames of 10 ms
        return min(MAX_SECONDS, getattr(self.extractor, "chunk_length", None) or MAX_SECONDS)

    def prepare(self, samples: Samples, rows: Sequence[int]) -> Batch:
        from scipy.signal import resample_poly

        rate, parts, changes = self.extractor.sampling_rate, [], []
        for row in rows:
            sound, own_rate = samples.sound(row)
            if len(sound) < _SHORTEST_SECONDS * own_rate:
                raise InputError(f"{samples.ids[row]!r} is shorter than the 25 ms that a model needs.")
            if len(sound) > (limit := int(self.max_seconds * own_rate)):
                sound = sound[:limit]
                changes.append(("truncation", f"cut to {self.max_seconds:g} s"))
            if own_rate != rate:
                sound = resample_poly(sound, rate, own_rate).astype(np.float32)
                changes.append(("resampling", f"resampled from {own_rate:,} to {rate:,} Hz"))
            # One at a time, so that no sound is normalized together with its padding.
            parts.append(
                self.extractor(sound, sampling_rate=rate, return_attention_mask=True, return_tensors="pt")
            )
        inputs = {key: pad_sequence([part[key][0] for part in parts], batch_first=True) for key in parts[0]}
        mask = inputs.get("attention_mask")
        if not self.extractor.return_attention_mask:  # the model was trained without one
            inputs.pop("attention_mask", None)
        return Batch(kwargs=inputs, changes=tuple(changes)).masked(mask)

    def to_json(self) -> str:
        return json.dumps([json.loads(self.extractor.to_json_string()), self.max_seconds], sort_keys=True)
