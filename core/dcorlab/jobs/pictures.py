"""Pictures for a job's galleries."""

from typing import Literal

from PIL import Image
from torch import Tensor

from dcorlab.analysis.overlays import picture_bytes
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
    content = picture_bytes(image, "png" if path.endswith(".png") else "jpeg", _LARGEST_SIDE)
    context.artifact(path).write_bytes(content)
    return Picture(path=path, caption=caption, mark=mark)
