"""Attribute codes, a residual and a generator: section 4 of the supplement to Zhen et al. (ECCV 2022).

Images are [n, 3, resolution, resolution] in 0 to 1. Labels are [n, attributes], with -1 where there is none.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from os import PathLike
from pathlib import Path
from typing import NamedTuple, Self

import torch
import torch.nn.functional as F
from safetensors import safe_open
from safetensors.torch import load_file, save
from torch import Tensor, nn

from dcorlab.base.errors import InputError, did_you_mean
from dcorlab.data.samples import UNLABELLED
from dcorlab.models.backbones import load_backbone
from dcorlab.models.modules import Backbone
from dcorlab.models.names import RANDOM_SUFFIX
from dcorlab.nn.generator import Generator, ResidualEncoder
from dcorlab.nn.pixel_classifier import PixelClassifier

_FORMAT = 1

Attributes = Mapping[str, Sequence[str]]  # each attribute's values


def value_count(attributes: Attributes) -> int:
    return sum(len(values) for values in attributes.values())


class AttributeClassifier(nn.Module):
    """One tensor of logits per attribute, from a backbone with `value_count(attributes)` classes."""

    def __init__(self, backbone: Backbone, attributes: Attributes, resolution: int) -> None:
        super().__init__()
        self.attributes = {name: list(values) for name, values in attributes.items()}
        self.model = PixelClassifier(backbone, resolution)

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        return self.model.classify(images).split([len(values) for values in self.attributes.values()], dim=1)

    def predict(self, images: Tensor) -> Tensor:
        return torch.stack([logits.argmax(dim=1) for logits in self(images)], dim=1)


@dataclass(frozen=True)
class Sizes:
    resolution: int
    code_dim: int = 32
    residual_dim: int = 256
    width: int = 64
    depth: int = 2
    layout: int = 0


class Parts(NamedTuple):
    logits: tuple[Tensor, ...]
    codes: list[Tensor]
    residual: Tensor
    drawn: Tensor


class Disentangler(nn.Module):
    """Splits an image into one code per attribute and a residual, and draws it again from them."""

    def __init__(self, backbone: Backbone, attributes: Attributes, sizes: Sizes) -> None:
        super().__init__()
        self.sizes = sizes
        self.classifier = AttributeClassifier(backbone, attributes, sizes.resolution)
        self.code_books = nn.ParameterList(
            nn.Parameter(torch.randn(len(values), sizes.code_dim)) for values in attributes.values()
        )
        self.encoder = ResidualEncoder(sizes.resolution, sizes.residual_dim, sizes.width)
        style_dim = sizes.code_dim * len(attributes)
        self.generator = Generator(
            sizes.resolution, style_dim, sizes.residual_dim, sizes.width, sizes.depth, sizes.layout
        )

    def forward(self, images: Tensor, labels: Tensor | None = None, noise: float = 0.0) -> Parts:
        """`noise` reaches only the generator's copy of the residual."""
        logits = self.classifier(images)
        codes = self.codes(logits, labels)
        residual = self.encoder(2 * images - 1).to(images.dtype)
        noisy = residual + noise * torch.randn_like(residual) if noise else residual
        return Parts(logits, codes, residual, self.generator(torch.cat(codes, dim=1), noisy).to(images.dtype))

    def codes(self, logits: Sequence[Tensor], labels: Tensor | None = None) -> list[Tensor]:
        """Per attribute, [n, code_dim]: the label's code, or without a label the softmax mixture of codes."""
        codes = []
        for attribute, book in enumerate(self.code_books):
            mixture = logits[attribute].softmax(dim=1)
            if labels is not None:
                label = labels[:, attribute]
                one_hot = F.one_hot(label.clamp(min=0), len(book)).to(mixture)
                mixture = torch.where((label != UNLABELLED)[:, None], one_hot, mixture)
            codes.append((mixture @ book).to(book.dtype))
        return codes

    @torch.no_grad()
    def edit(self, images: Tensor, changes: Mapping[str, str]) -> Tensor:
        """`images` drawn again with some attributes set, as in `edit(images, {"color": "red"})`."""
        attributes, side = self.classifier.attributes, self.sizes.resolution
        if images.shape[1:] != (3, side, side):
            raise InputError(f"images must be [n, 3, {side}, {side}], not {list(images.shape)}.")
        labels = torch.full((len(images), len(attributes)), UNLABELLED, device=images.device)
        for name, value in changes.items():
            if name not in attributes:
                raise InputError(f"There is no attribute {name!r}.{did_you_mean(name, attributes)}")
            if value not in attributes[name]:
                raise InputError(
                    f"{name} has no value {value!r}.{did_you_mean(str(value), attributes[name])}"
                )
            labels[:, list(attributes).index(name)] = attributes[name].index(value)
        return self(images, labels).drawn.clamp(0, 1)

    def save(self, path: str | PathLike[str], metadata: Mapping[str, str] | None = None) -> None:
        settings = {
            "format": _FORMAT,
            "classifier": self.classifier.model.backbone.architecture,
            "attributes": self.classifier.attributes,
            "sizes": asdict(self.sizes),
        }
        tensors = {name: tensor.cpu().contiguous().clone() for name, tensor in self.state_dict().items()}
        Path(path).write_bytes(save(tensors, {**(metadata or {}), "disentangler": json.dumps(settings)}))

    @classmethod
    def load(cls, path: str | PathLike[str]) -> Self:
        """What `save` wrote, in eval mode on the CPU."""
        with safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
        if "disentangler" not in metadata:
            raise InputError(f"{path} is no saved disentangler.")
        settings = json.loads(metadata["disentangler"])
        if settings["format"] > _FORMAT:
            raise InputError(f"{path} is from a newer dcorlab. Upgrade to load it.")
        attributes = settings["attributes"]
        backbone = load_backbone(settings["classifier"] + RANDOM_SUFFIX, num_classes=value_count(attributes))
        model = cls(backbone, attributes, Sizes(**settings["sizes"]))
        model.load_state_dict(load_file(path))
        return model.eval()
