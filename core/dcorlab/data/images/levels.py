"""Which values of a picture of more than 8 bits are black and white."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image

from dcorlab.data._notes import Notes
from dcorlab.data._wording import counted, some_of

_DARK = 1 / 16


class Window(NamedTuple):
    """Black and white, as shares of the range of the pixels' type."""

    black: float
    white: float


WHOLE_RANGE = Window(0.0, 1.0)


class Decoded(NamedTuple):
    """Pillow keeps only the upper 8 bits of 16-bit colour, so the lower ones are a second image."""

    image: Image.Image
    lower_bits: Image.Image | None = None

    @property
    def full_scale(self) -> int:
        """The largest value of its type; 0 for 8 bits a channel, which need no window."""
        image = self.image
        if not image.mode.startswith(("I", "F")):
            return 65535 if self.lower_bits else 0
        if getattr(image, "tag_v2", {}).get(ExifTags.Base.BitsPerSample) == (12,):
            return 4095
        return {"F": 1, "I": 255 if image.format == "TIFF" else 65535}.get(image.mode, 65535)

    def values(self) -> np.ndarray:
        """Without the alpha channel."""
        if self.lower_bits is None:
            return np.asarray(self.image)
        return np.asarray(self.image)[..., :3].astype(np.uint16) << 8 | np.asarray(self.lower_bits)[..., :3]


def used_range(values: np.ndarray, scale: int) -> tuple[float, float]:
    low, high = float(values.min()) / scale, float(values.max()) / scale
    if not 0 <= low <= high <= 1:
        raise ValueError(f"its values lie outside 0 to {scale}, so white is unknown; save it as 8 or 16 bits")
    return low, high


def window_for(low: float, high: float) -> Window:
    """A camera of 8, 10, 12 or 14 bits fills the bottom of 16. A narrower band is stretched."""
    white = next(top for bits in (8, 10, 12, 14, 16) if high <= (top := (2**bits - 1) / 65535))
    if low == high:
        return WHOLE_RANGE
    return Window(low, high) if high - low < _DARK * white else Window(0.0, white)


def shared_window(measures: Mapping[str, tuple[float, ...]], notes: Notes) -> Window:
    """One window for all, so that a dim picture stays dimmer than a bright one.

    `measures` has each picture's lowest and highest share, and its `full_scale`.
    """
    deep = [measure for measure in measures.values() if measure[2]]
    window = window_for(min(each[0] for each in deep), max(each[1] for each in deep)) if deep else WHOLE_RANGE
    if window != WHOLE_RANGE:
        black, white = (f"{share * deep[0][2]:,.6g}" for share in window)
        notes.facts["levels"] = (
            f"{black} is black and {white} white in {counted(len(deep), 'image')} of over 8 bits"
        )
    dark = [
        name
        for name, (low, high, scale, *_) in measures.items()
        if low < high and ((high - low) / (window.white - window.black) if scale else high) < _DARK
    ]
    if dark:
        notes.warnings.append(
            f"Nearly blank, with under a sixteenth of the range from black to white: {some_of(dark)}. "
            "If that is not meant, save them over the whole range."
        )
    return window
