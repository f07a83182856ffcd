"""From samples to the batch that one model expects, and the timm way of doing so for pictures."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, fields
from functools import cached_property
from typing import Any, ClassVar, Protocol, Self

import torch
from PIL import Image
from torch import Tensor

from dcorlab.data.images.decoding import central_part
from dcorlab.data.samples import Modality, Samples
from dcorlab.models.batches import Batch


class Preparer(Protocol):
    @property
    def modality(self) -> Modality: ...

    def prepare(self, samples: Samples, rows: Sequence[int]) -> Batch: ...

    def to_json(self) -> str:
        """Every setting that the batch depends on."""


class Preprocessor(Preparer, Protocol):
    """A preparer of pictures."""

    @property
    def mean(self) -> tuple[float, ...]: ...

    @property
    def std(self) -> tuple[float, ...]: ...

    def __call__(self, image: Image.Image) -> Tensor:
        """The normalized [channels, height, width] input."""


@dataclass(frozen=True)
class Preprocessing:
    """timm's evaluation transform: resize, crop and normalize."""

    input_size: tuple[int, int, int]
    mean: tuple[float, ...]
    std: tuple[float, ...]
    interpolation: str = "bicubic"
    crop_pct: float = 1.0
    crop_mode: str = "center"

    modality: ClassVar[Modality] = "image"

    @classmethod
    def from_config(cls, config: Mapping[str, Any], channels: int | None = None) -> Self:
        """`channels` is the model's own number, which its configuration may not know."""
        settings = {field.name: config[field.name] for field in fields(cls) if config.get(field.name)}
        channels = channels or settings["input_size"][0]
        settings["input_size"] = (channels, *settings["input_size"][1:])
        for name in ("mean", "std"):
            settings[name] = for_channels(settings[name], channels)
        return cls(**settings)

    @cached_property
    def _transform(self) -> Callable[[Image.Image], Tensor]:
        from timm.data import create_transform

        return create_transform(**asdict(self))

    def __call__(self, image: Image.Image) -> Tensor:
        image = image.convert("L") if self.input_size[0] == 1 else image
        return self._transform(central_part(image) if self.crop_mode == "center" else image)

    def prepare(self, samples: Samples, rows: Sequence[int]) -> Batch:
        return Batch((torch.stack([self(samples.image(row)) for row in rows]),))

    def to_json(self) -> str:
        return json.dumps(asdict(self))


def for_channels(values: Sequence[float], channels: int) -> tuple[float, ...]:
    """A mean or deviation for each channel. Grey takes the average of the colours', as timm trains it."""
    return tuple(values) if len(values) == channels else (sum(values) / len(values),) * channels


def to_pixels(inputs: Tensor, preprocessing: Preprocessor) -> Tensor:
    """The inputs as the [..., 3, height, width] picture that the model saw, in 0 to 1."""
    mean, std = inputs.new_tensor([preprocessing.mean, preprocessing.std])[..., None, None]
    pixels = torch.clamp(inputs * std + mean, 0, 1).expand(*inputs.shape[:-3], 3, -1, -1)
    return pixels.flip(-3) if getattr(preprocessing, "is_bgr", False) else pixels
