"""Turn an image file, however it was saved, into upright 8-bit RGB."""

from io import BytesIO
from pathlib import Path
from typing import IO

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from dcorlab.base.errors import InputError
from dcorlab.data.limits import current_limits

# Pillow knows more formats, but some of them start other programs or are never photographs.
_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM", "JPEG2000", "AVIF")
# HEIC is listed so that such files are named as unreadable rather than passed over.
_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif"),
    *(".ppm", ".pgm", ".pbm", ".jp2", ".avif", ".heic", ".heif"),
)


def has_image_suffix(name: str) -> bool:
    return name.lower().endswith(_SUFFIXES)


def starts_like_an_image(path: Path) -> bool:
    try:
        open_image(path).close()
    except Image.DecompressionBombError:
        return True
    except (OSError, ValueError, RuntimeError):
        return False
    return True


def allow_pixels(count: int) -> None:
    """Let Pillow open images up to our own limit, which is checked before decoding."""
    if Image.MAX_IMAGE_PIXELS is not None:
        Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, count)


def open_image(file: Path | IO[bytes]) -> Image.Image:
    """Read the header alone. The content decides the format, not the name."""
    Image.init()
    return Image.open(file, formats=[name for name in _FORMATS if name in Image.OPEN])


def read_image(path: Path, at_least: int | None = None) -> Image.Image:
    """An upright, 8-bit RGB image. With `at_least`, a JPEG may come reduced to no less than that size."""
    allow_pixels(current_limits().pixels)  # this may be a loader's own process
    try:
        with open_image(path) as image:
            return decode(image, at_least)
    except Exception as error:  # decoders raise nearly every type on damaged files
        raise InputError(f"Cannot read the image {path.name!r}: {cause_of(error)}.") from error


def decode(image: Image.Image, at_least: int | None = None) -> Image.Image:
    if at_least:
        image.draft(None, (at_least, at_least))
    ImageOps.exif_transpose(image, in_place=True)
    if image.mode.startswith(("I", "F")):
        image = _to_eight_bits(image)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def cause_of(error: Exception) -> str:
    if isinstance(error, UnidentifiedImageError):
        return "damaged, or not in a supported format"
    return getattr(error, "strerror", None) or str(error).rstrip(".") or "damaged"


def thumbnail(image: Image.Image, size: int) -> bytes:
    """A JPEG whose longer side is `size`. Small images are enlarged without blurring."""
    resampling = Image.Resampling.NEAREST if max(image.size) < size else Image.Resampling.BICUBIC
    width, height = (max(1, round(side * size / max(image.size))) for side in image.size)
    encoded = BytesIO()
    image.resize((width, height), resampling).save(encoded, "JPEG", quality=90, subsampling=0, comment=b"")
    return encoded.getvalue()


def _to_eight_bits(image: Image.Image) -> Image.Image:
    # Pillow's own conversion clips at 255, which turns a 16-bit image white.
    white = {"F": 1, "I": 255 if image.format == "TIFF" else 65535}.get(image.mode, 65535)
    values = np.asarray(image, dtype=np.float32)
    if not 0 <= values.min() <= values.max() <= white:
        raise ValueError(f"its values lie outside 0 to {white}, so white is unknown; save it as 8 or 16 bits")
    return Image.fromarray(np.rint(values * (255 / white)).astype(np.uint8))
