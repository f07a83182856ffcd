"""Sound files, as mono float32 at their own rate."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np

from dcorlab.data.limits import Limits

SOUND_SUFFIXES = (".wav", ".flac", ".ogg", ".opus", ".mp3", ".aif", ".aiff")

# Floats may overshoot 1. Far beyond that, whole numbers were saved as floats.
_LOUDEST = 16
# libsndfile reads a cut WAV, AIFF or Ogg as a shorter one, and only logs it. A pipe declares 2 GiB or more.
_CUT_SHORT = re.compile(r"^ ?(data|SSND) : \d{1,9} \(should be|lacks an end-of-stream", re.MULTILINE)
_MP3_FRAME = 1152  # samples


def read_sound(file: Path | IO[bytes], seconds: float | None = None) -> tuple[np.ndarray, int]:
    """The mean of the channels, or of their first `seconds`, and the rate in Hz."""
    with _opened(file) as sound:
        frames = int(seconds * sound.samplerate) if seconds else sound.frames
        return sound.read(frames, dtype="float32", always_2d=True).mean(axis=1), sound.samplerate


def measure_sound(stream: IO[bytes], subject: str, limits: Limits) -> tuple[float, ...]:
    """The rate, channels and frames of a sound that decodes to its end."""
    states_its_length = _has_length_tag(stream)
    with _opened(stream) as sound:
        limits.check("sound_samples", sound.frames * sound.channels, subject)
        peaks, frames = [], 0
        while len(block := sound.read(min(2**16, sound.frames - frames), dtype="float32")):
            peaks.append(np.abs(block).max())
            frames += len(block)
        is_exact = states_its_length or sound.format != "MP3"
        if _CUT_SHORT.search(sound.extra_info) or (is_exact and frames < sound.frames - _MP3_FRAME):
            raise ValueError("it was cut short")
        if not peaks:
            raise ValueError("it is empty")
        if not np.max(peaks) <= _LOUDEST:
            raise ValueError("its values lie far outside -1 to 1")
        return sound.samplerate, sound.channels, frames


def describe_sounds(measures: Sequence[tuple[float, ...]]) -> str:
    seconds = [frames / rate for rate, _, frames in measures]
    rates = Counter(rate for rate, _, _ in measures).most_common(5)
    mixed = sum(channels > 1 for _, channels, _ in measures)
    parts = [
        f"{min(seconds):.3g} to {max(seconds):.3g} s",
        ", ".join(f"{count:,} at {rate:,.0f} Hz" for rate, count in rates),
    ]
    return "; ".join(parts + [f"{mixed:,} mixed down to mono"] * (mixed > 0))


def _has_length_tag(stream: IO[bytes]) -> bool:
    """Whether an MP3's first frame, after any ID3 tag, counts the others. Else its length is an estimate."""
    start = stream.read(10)
    size = sum(byte << 7 * place for place, byte in enumerate(start[:5:-1]))
    stream.seek(10 + size if start.startswith(b"ID3") else 0)
    frame = stream.read(64)
    stream.seek(0)
    return b"Xing" in frame or b"Info" in frame


@contextmanager
def _opened(file: Path | IO[bytes]) -> Iterator[Any]:
    import soundfile

    try:
        with soundfile.SoundFile(file) as sound:
            yield sound
    except soundfile.LibsndfileError as error:
        raise ValueError(error.error_string) from error
