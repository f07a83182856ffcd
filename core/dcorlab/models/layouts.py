"""Which axes of a layer's output are positions and which are channels, and pooling over the positions."""

from dataclasses import dataclass
from math import sqrt
from typing import Literal, Self

from torch import Tensor, nn

from dcorlab.base.errors import InputError, did_you_mean

# `flatten_maps` is the partial-DC paper's choice: the class token where there is one, else the whole map.
Pooling = Literal["auto", "mean", "max", "flatten", "flatten_maps"]
POOLINGS: tuple[Pooling, ...] = ("auto", "mean", "max", "flatten", "flatten_maps")

_CLASS_TOKENS = {"cls_token", "class_token", "class_embedding"}
_OTHER_TOKENS = {"dist_token", "distillation_token", "reg_token", "register_tokens"}


@dataclass(frozen=True)
class Layout:
    """What a model declares about its activations. An activation's own shape overrules it."""

    channels_last: bool = False
    class_token: bool = False
    prefix_tokens: int = 0  # class, distillation and register tokens, which stand before the patches
    convolves_sequences: bool = False  # three axes mean [n, channels, length], not [n, tokens, channels]

    @classmethod
    def of(cls, model: nn.Module) -> Self:
        tokens = {
            short_name: parameter.numel() // parameter.shape[-1]
            for name, parameter in model.named_parameters()
            if (short_name := name.rpartition(".")[2]) in _CLASS_TOKENS | _OTHER_TOKENS
        }
        parts = list(model.modules())
        return cls(
            channels_last=any(getattr(part, "output_fmt", None) == "NHWC" for part in parts),
            class_token=not _CLASS_TOKENS.isdisjoint(tokens),
            prefix_tokens=sum(tokens.values()),
            convolves_sequences=any(isinstance(part, nn.Conv1d) for part in parts)
            and not any(isinstance(part, nn.LayerNorm) for part in parts),
        )

    def pool(self, activation: Tensor, pooling: Pooling, aspect: float = 1.0) -> Tensor:
        """[n, ...] to [n, d]. `aspect` is the input's height over its width. May share memory."""
        if pooling not in POOLINGS:
            raise InputError(f"Unknown pooling {pooling!r}.{did_you_mean(pooling, POOLINGS)}")
        if activation.ndim <= 2 or pooling == "flatten":
            return activation.reshape(len(activation), -1)
        if self._is_tokens(activation):
            prefix = self._prefix(activation.shape[1], aspect)
            if prefix and self.class_token and pooling in ("auto", "flatten_maps"):
                return activation[:, 0]
            positions = activation[:, prefix:].transpose(1, 2)
        else:
            positions = self._channels_first(activation, aspect).flatten(2)
        if pooling == "flatten_maps":
            return positions.flatten(1)
        return positions.amax(dim=2) if pooling == "max" else positions.mean(dim=2)

    def as_map(self, activation: Tensor, aspect: float = 1.0) -> Tensor | None:
        """The activation as [n, channels, height, width], or None if it has no place in the image."""
        if activation.ndim == 4:
            return self._channels_first(activation, aspect)
        if self._is_tokens(activation):
            patches = activation[:, self._prefix(activation.shape[1], aspect) :]
            if grid := _grid(patches.shape[1], aspect):
                return patches.transpose(1, 2).unflatten(2, grid)
        return None

    def _is_tokens(self, activation: Tensor) -> bool:
        return activation.ndim == 3 and not self.convolves_sequences

    def _prefix(self, tokens: int, aspect: float) -> int:
        # CaiT and XCiT have a class token, but add it only for their last blocks.
        only_patches = _grid(tokens, aspect) and not _grid(tokens - self.prefix_tokens, aspect)
        return 0 if only_patches or tokens <= self.prefix_tokens else self.prefix_tokens

    def _channels_first(self, activation: Tensor, aspect: float) -> Tensor:
        if activation.ndim != 4:
            return activation
        # Models mix the two orders: ConvNeXt's norms are channels-last, and Swin's stem is not.
        _, first, second, third = activation.shape
        fits_last, fits_first = _has_aspect(first, second, aspect), _has_aspect(second, third, aspect)
        channels_last = self.channels_last if fits_last == fits_first else fits_last
        return activation.permute(0, 3, 1, 2) if channels_last else activation


def _has_aspect(height: int, width: int, aspect: float) -> bool:
    """Whether striding over an input of this aspect can give this grid. Each side is rounded on its own."""
    return height == width if aspect == 1 else abs(height - width * aspect) < max(1, aspect)


def _grid(patches: int, aspect: float) -> tuple[int, int] | None:
    """The height and width of a grid with this many patches."""
    if patches < 1:
        return None
    ideal = sqrt(patches * aspect)
    for height in sorted(range(max(1, int(ideal) - 1), int(ideal) + 3), key=lambda side: abs(side - ideal)):
        if patches % height == 0 and _has_aspect(height, patches // height, aspect):
            return height, patches // height
    return None
