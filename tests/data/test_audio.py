import io
import wave

import numpy as np
import pytest
import soundfile

from dcorlab.base.errors import InputError
from dcorlab.data.folders import read_folder
from dcorlab.data.previews import wav_of
from tests.data.fixtures import encoded, held_out_ids, labels_of, left_out, picture, said, write

STEPS = np.random.default_rng(0).integers(-9000, 9000, 4000).astype("<i2")
VALUES = STEPS / 2**15


def wav(steps=STEPS, rate=8000, channels=1):
    stream = io.BytesIO()
    with wave.open(stream, "wb") as sound:
        sound.setparams((channels, 2, rate, 0, "NONE", ""))
        sound.writeframes(steps.tobytes())
    return stream.getvalue()


def saved(values, format, subtype):
    stream = io.BytesIO()
    soundfile.write(stream, values, 8000, subtype, format=format)
    return stream.getvalue()


CALLS = {
    f"{split}/{kind}/{n}.wav": wav() for split in ("train", "test") for kind in ("owl", "tit") for n in "ab"
}
FORMS = {
    "plain.WAV": wav(),
    "stereo.wav": wav(np.stack([2 * STEPS, 0 * STEPS], axis=1), channels=2),
    "piped.wav": wav()[:40] + b"\xff\xff\xff\xff" + wav()[44:],
    "float.wav": saved(VALUES, "WAV", "FLOAT"),
    "deep.flac": saved(STEPS, "FLAC", "PCM_24"),
}


@pytest.mark.parametrize("name", FORMS)
def test_every_form_gives_the_same_mono_values(tmp_path, name):
    samples = read_folder(write(tmp_path, CALLS | {f"train/owl/{name}": FORMS[name]}))
    values, rate = samples.sound(samples.ids.index(f"train/owl/{name}"))
    np.testing.assert_array_equal(values, VALUES)
    assert (values.dtype, rate, samples.modalities) == ("f4", 8000, ("sound",))


def test_sounds_are_laid_out_as_pictures_are(tmp_path):
    table = "file,speaker,text\n" + "".join(f"{path[:-4]},{path[-5]},Call {path}\n" for path in CALLS)
    files = CALLS | {"train/owl/a.wav": wav(rate=16_000), "cover.png": encoded(picture()), "meta.csv": table}
    samples = read_folder(write(tmp_path, files))
    assert labels_of(samples) == {path: path.split("/")[1] for path in CALLS}
    assert held_out_ids(samples) == {path for path in CALLS if path.startswith("test")}
    assert (samples.group_codes("speaker").tolist(), samples.text(0)) == ([0, 1] * 4, "Call test/owl/a.wav")
    assert samples.facts["sounds"] == "0.25 to 0.5 s; 7 at 8,000 Hz, 1 at 16,000 Hz"
    assert "cover.png" in left_out(samples)
    assert wav_of(samples, 0) == wav()
    assert wav_of(samples, 0, seconds=0.125) == wav(STEPS[:1000])


KINDS = {"ogg": ("OGG", "VORBIS"), "opus": ("OGG", "OPUS"), "mp3": ("MP3", None), "aiff": ("AIFF", "PCM_16")}
LONG = {suffix: saved(np.tile(VALUES, 12), *kind) for suffix, kind in KINDS.items()}
LONG["id3.mp3"] = b"ID3\3\0\0\0\0\1\0" + bytes(128) + LONG["mp3"]


def test_whole_sounds_are_kept_in_every_format(tmp_path):
    files = {f"a.{suffix}": content for suffix, content in LONG.items()}
    samples = read_folder(write(tmp_path, files | {"untagged.mp3": LONG["mp3"].replace(b"Xing", bytes(4))}))
    assert (len(samples), {len(samples.sound(at)[0]) for at in range(5)}) == (6, {48_000})


def test_damaged_sounds_are_left_out_by_name(tmp_path):
    broken = {
        "cut.wav": wav()[:3000],
        "cut.flac": FORMS["deep.flac"][:3000],
        **{f"cut.{suffix}": content[: len(content) * 2 // 3] for suffix, content in LONG.items()},
        "empty.wav": wav(STEPS[:0]),
        "page.wav": "<html>",
        "nan.wav": saved(VALUES * np.nan, "WAV", "FLOAT"),
        "unscaled.wav": saved(STEPS.astype("f4"), "WAV", "FLOAT"),
    }
    samples = read_folder(write(tmp_path, CALLS | {f"train/owl/{name}": broken[name] for name in broken}))
    assert set(samples.ids) == set(CALLS)
    assert all(name in said(samples) for name in broken)


def test_the_limit_on_one_sound(tmp_path, monkeypatch):
    monkeypatch.setenv("DCORLAB_MAX_SOUND_SAMPLES", "3999")
    with pytest.raises(InputError, match="DCORLAB_MAX_SOUND_SAMPLES"):
        read_folder(write(tmp_path, CALLS))
