"""From a picture to the tensor that one model expects."""

import json
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, fields
from functools import cached_property
from typing import Any, Protocol, Self

import torch
from PIL import Image
from timm.data import create_transform
from torch import Tensor


class Preprocessor(Protocol):
    @property
    def mean(self) -> tuple[float, ...]: ...

    @property
    def std(self) -> tuple[float, ...]: ...

    def __call__(self, image: Image.Image) -> Tensor:
        """The normalized [3, height, width] input."""

    def to_json(self) -> str:
        """Every setting that the output depends on."""


@dataclass(frozen=True)
class Preprocessing:
    """timm's evaluation transform: resize, crop and normalize."""

    input_size: tuple[int, int, int]
    mean: tuple[float, ...]
    std: tuple[float, ...]
    interpolation: str = "bicubic"
    crop_pct: float = 1.0
    crop_mode: str = "center"

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> Self:
        settings = {field.name: config[field.name] for field in fields(cls) if config.get(field.name)}
        return cls(**{**settings, **{name: tuple(settings[name]) for name in ("input_size", "mean", "std")}})

    @cached_property
    def _transform(self) -> Callable[[Image.Image], Tensor]:
        return create_transform(**asdict(self))

    def __call__(self, image: Image.Image) -> Tensor:
        return self._transform(image)

    def to_json(self) -> str:
        return json.dumps(asdict(self))


def to_pixels(inputs: Tensor, preprocessing: Preprocessor) -> Tensor:
    """The [..., 3, height, width] inputs as the picture that the model saw, in 0 to 1."""
    mean, std = inputs.new_tensor([preprocessing.mean, preprocessing.std])[..., None, None]
    return torch.clamp(inputs * std + mean, 0, 1)
