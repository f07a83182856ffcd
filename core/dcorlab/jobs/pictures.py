"""Pictures for a job's galleries."""

from typing import Literal

from PIL import Image
from torch import Tensor

from dcorlab.jobs.context import JobContext
from dcorlab.results import Picture

_LARGEST_SIDE = 256


def save_picture(
    context: JobContext,
    path: str,
    image: Image.Image | Tensor,
    caption: str = "",
    mark: Literal["right", "wrong", "warning"] | None = None,
) -> Picture:
    """Save an image, or a [3, height, width] tensor in 0 to 1, as the artifact `path` (.jpg or .png)."""
    if isinstance(image, Tensor):
        pixels = (image.detach().float().clamp(0, 1) * 255).round().byte()
        picture = Image.fromarray(pixels.permute(1, 2, 0).cpu().numpy())
    else:
        picture = image.copy()
    picture.thumbnail((_LARGEST_SIDE, _LARGEST_SIDE))
    picture.save(context.artifact(path), quality=90)
    return Picture(path=path, caption=caption, mark=mark)
