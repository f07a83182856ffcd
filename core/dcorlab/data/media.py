"""Pictures and sounds that lie in files."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path

import numpy as np
from PIL import Image

from dcorlab.base.errors import InputError
from dcorlab.data._checks import DIGEST_LENGTH
from dcorlab.data.audio import SOUND_SUFFIXES, read_sound
from dcorlab.data.files import as_text
from dcorlab.data.images.decoding import IMAGE_SUFFIXES, cause_of, decode
from dcorlab.data.images.levels import WHOLE_RANGE, Window


def has_media_suffix(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES + SOUND_SUFFIXES)


@dataclass(frozen=True)
class MediaFiles:
    folder: Path
    files: Sequence[str]
    digests: Sequence[str]  # empty for a file that a preview has not checked

    def path(self, position: int) -> Path:
        return self.folder / self.files[position]

    def version(self, position: int) -> str:
        return self.digests[position]

    @contextmanager
    def _content(self, position: int) -> Iterator[BytesIO]:
        """The very bytes that `version` stands for, so that no cache files new ones under the old name."""
        try:
            content = self.path(position).read_bytes()
            if not hashlib.sha256(content).hexdigest().startswith(self.digests[position][:DIGEST_LENGTH]):
                raise ValueError("it has changed since the dataset was opened. Run the job again")
            yield BytesIO(content)
        except MemoryError:
            raise
        except Exception as error:  # decoders raise nearly every type on damaged files
            raise InputError(f"Cannot read {as_text(self.files[position])!r}: {cause_of(error)}.") from error


@dataclass(frozen=True)
class ImageFiles(MediaFiles):
    window: Window = WHOLE_RANGE

    def read(self, position: int) -> Image.Image:
        with self._content(position) as content:
            return decode(content, window=self.window)


class SoundFiles(MediaFiles):
    def read(self, position: int) -> tuple[np.ndarray, int]:
        with self._content(position) as content:
            return read_sound(content)
