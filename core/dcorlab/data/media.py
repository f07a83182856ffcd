"""Pictures and sounds that lie in files."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from io import BytesIO
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from dcorlab.base.errors import InputError
from dcorlab.data._checks import DIGEST_LENGTH
from dcorlab.data._wording import quoted
from dcorlab.data.audio import SOUND_SUFFIXES, read_sound
from dcorlab.data.files import as_text, refusing_damage, wrapping_folder
from dcorlab.data.images.decoding import IMAGE_SUFFIXES, decode, starts_like_an_image
from dcorlab.data.images.levels import WHOLE_RANGE, Window

_NEVER_IMAGES = (".csv", ".tsv", ".txt", ".json", ".jsonl", ".cls", ".xml", ".mat")


class Listing(NamedTuple):
    """A dataset's files, relative to its folder."""

    folder: Path
    noun: str  # "image" or "sound", whichever it has more of
    files: list[str]  # of that kind
    others: list[str]

    def ids(self) -> list[str]:
        """Each file's path below the folders that all of them share."""
        paths = list(map(as_text, self.files))
        wrapper = len(wrapping_folder(paths))
        ids = [path[wrapper:] for path in paths]
        if twins := [sample for sample, following in pairwise(ids) if sample == following]:
            raise InputError(
                f"Two files are called {quoted(twins[0])}, with accents stored in different ways."
            )
        return ids


def sort_files(folder: Path, listed: Sequence[str]) -> Listing:
    by_kind: dict[str, list[str]] = {"image": [], "sound": [], "": []}
    for file in listed:
        name = file.lower()
        if name.endswith(SOUND_SUFFIXES):
            by_kind["sound"].append(file)
        elif name.endswith(IMAGE_SUFFIXES) or (
            not name.endswith(_NEVER_IMAGES) and starts_like_an_image(folder / file)
        ):
            by_kind["image"].append(file)
        else:
            by_kind[""].append(file)
    noun = max(("image", "sound"), key=lambda kind: len(by_kind[kind]))
    files = by_kind.pop(noun)
    return Listing(folder, noun, files, [file for some in by_kind.values() for file in some])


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
        with refusing_damage(path := self.path(position), repr(as_text(self.files[position]))):
            content = path.read_bytes()
            if not hashlib.sha256(content).hexdigest().startswith(self.digests[position][:DIGEST_LENGTH]):
                raise ValueError("it has changed since the dataset was opened. Run the job again")
            yield BytesIO(content)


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
