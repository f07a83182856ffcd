"""From a layer's output to one vector for each sample."""

from dataclasses import dataclass
from math import prod
from typing import Literal, get_args

import torch
from torch import Tensor

from dcorlab.base.errors import InputError, check_choice

# `flatten_maps` is the partial-DC paper's choice: the class token where there is one, else the whole map.
Pooling = Literal["auto", "mean", "max", "last", "flatten", "flatten_maps", "tokens"]
POOLINGS: tuple[Pooling, ...] = get_args(Pooling)
AFTER_THE_FIRST = "positions after the first"


class MaskError(InputError):
    """The mask says nothing of this layer's positions."""


@dataclass(frozen=True)
class Axes:
    """Where an output has its samples and its channels. Every other axis holds positions."""

    sample: int = 0
    channel: int = 1
    prefix: int = 0  # class, distillation and register tokens, which stand before the other positions
    class_token: bool = False
    start_token: bool = False  # a causal model's first real position, whose norm dwarfs the others'


def pool(output: Tensor, pooling: Pooling, axes: Axes, mask: Tensor | None = None) -> tuple[Tensor, str]:
    """[n, d] features, which may share memory with `output`, and what they are in words."""
    check_choice("pooling", pooling, POOLINGS)
    if pooling == "tokens":
        raise InputError("'pooling: tokens' is for text, whose tokens then are the rows.")
    if output.ndim <= 2:
        return output.movedim(axes.sample, 0).reshape(output.shape[axes.sample], -1), "none needed"
    values = output.movedim((axes.sample, axes.channel), (0, 1))
    if axes.class_token and pooling in ("auto", "flatten_maps"):
        return values[:, :, 0], "class token"
    real = _real_positions(mask, values.shape[2:], axes.prefix)
    positions = values.flatten(2)[:, :, axes.prefix :]
    if pooling in ("flatten", "flatten_maps"):
        if real is not None:
            raise MaskError("Flattened features would hold the padding. Choose another 'pooling'.")
        return (output.movedim(axes.sample, 0) if pooling == "flatten" else positions).flatten(1), "flattened"
    if pooling == "last":
        if values.ndim > 3:
            raise InputError("'pooling: last' is for sequences, and a feature map has no last position.")
        if real is None:
            return positions[:, :, -1], "last position"
        return positions[torch.arange(len(real)), :, real[:, 0].cumsum(1).argmax(1)], "last position"
    words = AFTER_THE_FIRST if axes.start_token else "positions"
    if axes.start_token:
        real = torch.ones_like(positions[:, :1], dtype=torch.bool) if real is None else real
        real = real & (real.cumsum(2) > 1)
    if pooling == "max":
        visible = positions if real is None else positions.masked_fill(~real, -torch.inf)
        return visible.amax(dim=2), f"maximum over {words}"
    mean = positions.mean(dim=2) if real is None else positions.masked_fill(~real, 0).sum(2) / real.sum(2)
    return mean, f"mean over {words}"


def take_tokens(output: Tensor, axes: Axes, mask: Tensor, chosen: Tensor) -> Tensor:
    """[n, k × d]: each sample's `chosen` positions side by side, counted among its real ones. -1 gives 0."""
    if output.ndim != 3 or output.movedim((axes.sample, axes.channel), (0, 2)).shape[:2] != mask.shape:
        raise MaskError("It gives no vector for each token. Name another layer, or another 'pooling'.")
    tokens, chosen = output.movedim((axes.sample, axes.channel), (0, 2)), chosen.to(output.device)
    places = (~mask).byte().argsort(dim=1, stable=True).gather(1, chosen.clamp(min=0))
    return tokens.take_along_dim(places[..., None], dim=1).masked_fill(chosen[..., None] < 0, 0).flatten(1)


def _real_positions(mask: Tensor | None, grid: torch.Size, prefix: int) -> Tensor | None:
    """The mask as [n, 1, positions after the prefix]."""
    count = prod(grid)
    if mask is None or count == 1:
        return None
    given = mask[0].numel()
    if given in (count, count - prefix):
        return mask.flatten(1)[:, None, prefix - count :]
    # After a stride, as in Whisper.
    if mask.ndim == 2 and len(grid) == 1 and not prefix and given % count == 0:
        return mask.unflatten(1, (count, -1)).any(dim=2)[:, None]
    raise MaskError(
        f"The mask has {given:,} positions and the layer has {count:,}. Give a 'mask' that fits the layer, "
        "or a 'pooling' function."
    )
