"""Maps drawn over the pictures that they explain."""

import torch
from torch import Tensor
from torch.nn.functional import interpolate

_SIDE = 224
# Both scales stay readable with red-green colour blindness.
_HEAT = torch.tensor([[20, 10, 70], [120, 30, 130], [215, 70, 70], [250, 160, 20], [255, 250, 150]]) / 255
_SIGNED = torch.tensor([[20, 90, 220], [245, 245, 245], [220, 50, 20]]) / 255


def enlarged(pixels: Tensor) -> Tensor:
    """A [3, height, width] picture at gallery size."""
    size = [max(1, round(side * _SIDE / max(pixels.shape[1:]))) for side in pixels.shape[1:]]
    return interpolate(pixels[None].cpu(), size, mode="bilinear", antialias=True)[0]


def heat_overlay(pixels: Tensor, values: Tensor) -> Tensor:
    """`values` in 0 to 1, from dark blue to yellow, over the grey picture."""
    grey = enlarged(pixels).mean(dim=0)
    return 0.45 * grey + 0.55 * _colours(_stretched(values, grey), _HEAT)


def signed_overlay(pixels: Tensor, values: Tensor) -> Tensor:
    """`values` in -1 to 1, from blue to red, over the grey picture."""
    grey = enlarged(pixels).mean(dim=0)
    return 0.35 * grey + 0.65 * _colours((_stretched(values, grey) + 1) / 2, _SIGNED)


def _stretched(values: Tensor, picture: Tensor) -> Tensor:
    return interpolate(values[None, None], picture.shape, mode="bilinear")[0, 0]


def _colours(levels: Tensor, scale: Tensor) -> Tensor:
    position = levels.clamp(0, 1) * (len(scale) - 1)
    below = position.long().clamp(max=len(scale) - 2)
    stops = scale.to(levels)
    return torch.lerp(stops[below], stops[below + 1], (position - below)[..., None]).permute(2, 0, 1)
