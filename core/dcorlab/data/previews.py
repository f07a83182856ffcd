"""One sample, small enough to show or play, at a bounded cost in memory."""

from io import BytesIO
from pathlib import Path

from dcorlab.data.audio import read_sound
from dcorlab.data.files import refusing_damage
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
    import soundfile

    if samples.sounds and (file := file_of(samples, index)):
        with refusing_damage(file, f"the sound {samples.ids[index]!r}"):
            values, rate = read_sound(file, seconds)
    else:
        values, rate = samples.sound(index)
    soundfile.write(encoded := BytesIO(), values[: int(seconds * rate)], rate, "PCM_16", format="WAV")
    return encoded.getvalue()
