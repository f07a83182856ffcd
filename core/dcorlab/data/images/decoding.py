"""Turn an image file, however it was saved, into upright 8-bit RGB."""

import re
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from io import BytesIO
from pathlib import Path
from threading import Lock
from typing import IO, Any

import numpy as np
from PIL import ExifTags, Image, ImageFile, ImageOps, UnidentifiedImageError

from dcorlab.data.files import refusing_damage
from dcorlab.data.images.levels import Decoded, Window, used_range, window_for
from dcorlab.data.limits import Limits, current_limits

# Pillow knows more formats, but some of them start other programs or are never photographs.
_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM", "JPEG2000", "AVIF")
# HEIC is listed so that such files are named as unreadable rather than passed over.
IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif"),
    *(".ppm", ".pgm", ".pbm", ".jp2", ".avif", ".heic", ".heif"),
)
_LARGE_PIXELS = 8_000_000
_ONE_LARGE_IMAGE = Lock()
_LONGEST_SHAPE = 16


def starts_like_an_image(path: Path) -> bool:
    try:
        _open(path).close()
    except Image.DecompressionBombError:
        return True
    except (OSError, ValueError, RuntimeError):
        return False
    return True


def read_image(path: Path, at_least: int | None = None, window: Window | None = None) -> Image.Image:
    """As `decode`, with an error for the user."""
    with refusing_damage(path, f"the image {path.name!r}"):
        return decode(path, at_least, window)


def decode(file: Path | IO[bytes], at_least: int | None = None, window: Window | None = None) -> Image.Image:
    """An upright, 8-bit RGB image. With `at_least`, it may come reduced to no less than that size.

    `window` is for a picture of more than 8 bits, and by default suits this picture alone.
    """
    with _loaded(file, "it", current_limits(), at_least) as picture:
        return _to_rgb(picture, at_least, window)


def measure_image(stream: IO[bytes], subject: str, limits: Limits) -> tuple[float, ...]:
    """The lowest and highest share of the type's range, its `full_scale`, and 1 if it has further frames."""
    with _loaded(stream, subject, limits, at_least=32) as picture:
        image = picture.image
        # A phone's JPEG may carry a preview or a depth map.
        is_animated = int(image.format != "MPO" and getattr(image, "is_animated", False))
        if scale := picture.full_scale:
            return *used_range(picture.values(), scale), scale, is_animated
        lows, highs = np.array(_to_rgb(picture, 32, None).getextrema()).T.tolist()
        low = max(highs) if lows == highs else min(lows)  # one flat colour has no range
        return round(low / 255, 3), round(max(highs) / 255, 3), 0, is_animated


def central_part(image: Image.Image) -> Image.Image:
    """All that a central crop can need. Resized by its shorter side, a thin strip would take gigabytes."""
    width, height = (min(side, _LONGEST_SHAPE * min(image.size)) for side in image.size)
    if (width, height) == image.size:
        return image
    left, top = (image.width - width) // 2, (image.height - height) // 2
    return image.crop((left, top, image.width - left, image.height - top))


def thumbnail(image: Image.Image, size: int) -> bytes:
    """A JPEG whose longer side is `size`. Small images are enlarged without blurring."""
    resampling = Image.Resampling.NEAREST if max(image.size) < size else Image.Resampling.BICUBIC
    width, height = (max(1, round(side * size / max(image.size))) for side in image.size)
    encoded = BytesIO()
    image.resize((width, height), resampling).save(encoded, "JPEG", quality=90, subsampling=0, comment=b"")
    return encoded.getvalue()


def _open(file: Path | IO[bytes]) -> ImageFile.ImageFile:
    """Read the header alone. The content decides the format, not the name."""
    Image.init()
    try:
        return Image.open(file, formats=[name for name in _FORMATS if name in Image.OPEN])
    except UnidentifiedImageError as error:
        raise ValueError("damaged, or not in a supported format") from error


@contextmanager
def _loaded(file: Path | IO[bytes], subject: str, limits: Limits, at_least: int | None) -> Iterator[Decoded]:
    if Image.MAX_IMAGE_PIXELS is not None:  # our own limit stands in for Pillow's
        Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, limits.pixels)
    try:
        image = _open(file)
    except Image.DecompressionBombError:
        limits.check("pixels", limits.pixels + 1, subject)
        raise
    with image:
        limits.check("pixels", image.width * image.height, subject)
        if at_least:
            image.draft(None, (at_least, at_least))
        with _one_at_a_time() if at_least and image.width * image.height > _LARGE_PIXELS else nullcontext():
            lower_bits = _lower_bits(file, image)
            image.load()
            yield Decoded(image, lower_bits)
            image.close()  # frees the pixels


def _lower_bits(file: Path | IO[bytes], image: ImageFile.ImageFile) -> Image.Image | None:
    """Of 16-bit colour. Told that the bytes are in the other order, Pillow keeps the lower ones."""

    def swapped(tile: Any) -> Any:
        if (tile.codec_name, tile.args) == ("ppm", ("RGB", 65535)):
            return tile._replace(codec_name="raw", args="RGB;16L")
        mode, *rest = tile.args if isinstance(tile.args, tuple) else [tile.args]
        if not (match := re.fullmatch(r"(RGB[AX]?;16)([BLN])", str(mode))):
            return None
        is_little = match[2] == "L" or (match[2] == "N" and sys.byteorder == "little")
        return tile._replace(args=(match[1] + ("B" if is_little else "L"), *rest))

    if image.format not in ("PNG", "TIFF", "PPM") or not all(tiles := list(map(swapped, image.tile))):
        return None
    if image.format == "PPM":  # its own decoder would round
        image.tile = [tile._replace(args="RGB;16B") for tile in tiles]
    with _open(file) as lower:
        lower.tile = tiles
        return lower.copy()


def _one_at_a_time() -> AbstractContextManager[bool]:
    """Checks and thumbnails come from many threads, and glibc lets each keep freed blocks of up to 32 MiB."""
    Image.core.set_block_size(2**26)
    return _ONE_LARGE_IMAGE


def _to_rgb(picture: Decoded, at_least: int | None, window: Window | None) -> Image.Image:
    scale, (width, height) = picture.full_scale, picture.image.size
    white_is_zero = getattr(picture.image, "tag_v2", {}).get(ExifTags.Base.PhotometricInterpretation) == 0
    # Before any step that copies the pixels. What is left is enough to smooth into a thumbnail.
    if at_least and (step := min(width, height) // (4 * at_least)) > 1:
        size = width // step, height // step
        picture = Decoded(*(part.resize(size, Image.Resampling.NEAREST) for part in picture if part))
    for part in filter(None, picture):
        with suppress(Exception):  # damaged EXIF raises nearly every type, and the pixels are whole
            ImageOps.exif_transpose(part, in_place=True)
    image = picture.image
    if scale:  # Pillow would clip at 255, and inverts only pictures of 8 bits or fewer
        values = picture.values()
        black, white = window or window_for(*used_range(values, scale))
        shares = ((values.astype(np.float32) / scale - black) / (white - black)).clip(0, 1)
        image = Image.fromarray(np.rint(255 * (1 - shares if white_is_zero else shares)).astype(np.uint8))
        if picture.image.mode == "RGBA":
            image.putalpha(picture.image.getchannel("A"))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")
