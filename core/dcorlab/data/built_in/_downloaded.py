"""Downloaded sets as the cache keeps them: readable without torch, and without unpickling."""

import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from dcorlab.data.files import list_files
from dcorlab.data.folders import read_folder
from dcorlab.data.limits import Limits
from dcorlab.data.samples import LabelColumn, Samples

INDEX = "index.json"
PIXELS = "pixels.npy"


@dataclass(frozen=True)
class _PixelArray:
    file: Path
    digest: str

    @cached_property
    def _pixels(self) -> np.ndarray:
        return np.load(self.file, mmap_mode="r")

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.file, self.digest)  # a pickled memory map would carry every pixel

    def read(self, position: int) -> Image.Image:
        return Image.fromarray(np.array(self._pixels[position]))

    def version(self, position: int) -> str:
        return self.digest


def download_folder(name: str, cache_dir: Path) -> Path:
    return cache_dir / "datasets" / f"{name}-v1"


def is_whole(folder: Path) -> bool:
    """Pruning the cache may have taken some of the files."""
    index = folder / INDEX
    return index.exists() and len(list_files(folder, Limits())) == json.loads(index.read_bytes())["files"]


def open_downloaded(name: str, cache_dir: Path) -> Samples | None:
    folder = download_folder(name, cache_dir)
    if not is_whole(folder):
        return None
    if not (folder / PIXELS).exists():
        return read_folder(folder, name, cache_dir)
    index = json.loads((folder / INDEX).read_bytes())
    positions, training = np.arange(len(index["codes"])), index["training"]
    return Samples(
        name=name,
        ids=tuple(f"train/{at}" if at < training else f"test/{at - training}" for at in positions.tolist()),
        labels={"class": LabelColumn(tuple(index["classes"]), np.array(index["codes"], dtype=np.int64))},
        held_out=positions >= training,
        source=_PixelArray(folder / PIXELS, index["digest"]),
        positions=positions,
        split_source="held out: test",
    )
