"""One sample, small enough to show or play, at a bounded cost in memory."""

import wave
from io import BytesIO
from pathlib import Path

import numpy as np

from dcorlab.base.errors import InputError
from dcorlab.data.audio import read_sound
from dcorlab.data.images.decoding import read_image, thumbnail
from dcorlab.data.media import ImageFiles, MediaFiles
from dcorlab.data.samples import Samples


def file_of(samples: Samples, index: int) -> Path | None:
    """The picture's or sound's own file, if it has one."""
    files = samples.source or samples.sounds
    return files.path(int(samples.positions[index])) if isinstance(files, MediaFiles) else None


def thumbnail_of(samples: Samples, index: int, size: int) -> bytes:
    """A JPEG whose longer side is `size`. A process decodes one large picture at a time."""
    if isinstance(samples.source, ImageFiles) and (file := file_of(samples, index)):
        return thumbnail(read_image(file, size, samples.source.window), size)
    return thumbnail(samples.image(index), size)


def wav_of(samples: Samples, index: int, seconds: float = 30) -> bytes:
    """The sound's first `seconds`, as a mono 16-bit WAV."""
    file = file_of(samples, index) if samples.sounds else None
    try:
        values, rate = read_sound(file, seconds) if file else samples.sound(index)
    except InputError:
        raise
    except ValueError as error:
        raise InputError(f"Cannot read the sound {samples.ids[index]!r}: {error}") from error
    encoded = BytesIO()
    with wave.open(encoded, "wb") as sound:
        sound.setparams((1, 2, rate, 0, "NONE", ""))
        sound.writeframes(
            np.rint(values[: int(seconds * rate)] * 2**15).clip(-(2**15), 2**15 - 1).astype("h")
        )
    return encoded.getvalue()
