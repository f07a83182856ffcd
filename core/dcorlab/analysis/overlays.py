"""Maps drawn over the pictures that they explain."""

from io import BytesIO

import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import interpolate

_SIDE = 448  # at least; a larger picture keeps its size
# Both scales stay readable with red-green colour blindness.
_HEAT = torch.tensor([[20, 10, 70], [120, 30, 130], [215, 70, 70], [250, 160, 20], [255, 250, 150]]) / 255
_SIGNED = torch.tensor([[20, 90, 220], [245, 245, 245], [220, 50, 20]]) / 255


def picture_bytes(
    image: Image.Image | Tensor, format: str = "jpeg", largest_side: int | None = None
) -> bytes:
    """An image, or a [3, height, width] tensor in 0 to 1, as a file for `Report.files`."""
    if isinstance(image, Tensor):
        pixels = (image.detach().float().clamp(0, 1) * 255).round().byte()
        image = Image.fromarray(pixels.permute(1, 2, 0).cpu().numpy())
    if largest_side:
        image = image.copy()
        image.thumbnail((largest_side, largest_side))
    image.save(file := BytesIO(), format, quality=90)
    return file.getvalue()


def enlarged(pixels: Tensor) -> Tensor:
    """A [3, height, width] picture at a size to print."""
    factor = max(1, _SIDE / max(pixels.shape[1:]))
    size = [round(side * factor) for side in pixels.shape[1:]]
    return interpolate(pixels[None].cpu().float(), size, mode="bilinear")[0]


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
