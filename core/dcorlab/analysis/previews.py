"""A sample as a gallery shows it."""

from io import BytesIO

from dcorlab.analysis.overlays import picture_bytes
from dcorlab.data.samples import Samples
from dcorlab.results import Picture

_LARGEST_SIDE, _CHARACTERS, _SECONDS = 256, 400, 15


def preview(samples: Samples, row: int, caption: str) -> tuple[Picture, dict[str, bytes]]:
    """A picture, a sound, a sentence or else the sample's id, with the file that it refers to."""
    if "image" in samples.modalities:
        path, content = f"pictures/{row}.jpg", picture_bytes(samples.image(row), largest_side=_LARGEST_SIDE)
    elif "sound" in samples.modalities:
        from scipy.io import wavfile

        sound, rate = samples.sound(row)
        wavfile.write(file := BytesIO(), rate, (sound[: _SECONDS * rate].clip(-1, 1) * 32767).astype("int16"))
        path, content = f"sounds/{row}.wav", file.getvalue()
    else:
        path, text = f"sentences/{row}.txt", samples.text(row) if samples.modalities else samples.ids[row]
        return Picture(path=path, caption=caption, text=excerpt(text)), {path: text.encode()}
    return Picture(path=path, caption=caption), {path: content}


def excerpt(text: str) -> str:
    return text if len(text) <= _CHARACTERS else f"{text[: _CHARACTERS - 1]}…"
