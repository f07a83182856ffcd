"""Features kept on disk, so that a second question about a model and a dataset runs no forward pass."""

import hashlib
import json
import logging
import os
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from dcorlab.base.atomic import replacing
from dcorlab.features.sets import ReadingNotes
from dcorlab.models.downloads import installed_versions
from dcorlab.models.modules import Reading

_log = logging.getLogger(__name__)

# Raise this when the same key would give other values, as after a change to pooling.
_FORMAT = 4
_LIBRARIES = (
    "torch",
    "torchvision",
    "timm",
    "transformers",
    "tokenizers",
    "sentence-transformers",
    "peft",
    "pillow",
)


@dataclass(frozen=True)
class FeatureStore:
    """A flat folder with one file for each key. A file that vanishes or is damaged is computed again.

    The `source` of features is the model's fingerprint, that of the samples' content, and the precision.
    """

    folder: Path

    def find(
        self, source: Sequence[str], readings: Iterable[Reading]
    ) -> dict[Reading, tuple[Tensor, ReadingNotes]]:
        """Those of the readings that are here."""
        entries = {reading: self._load(*source, *reading) for reading in readings}
        return {reading: (entry[0], ReadingNotes(**entry[1])) for reading, entry in entries.items() if entry}

    def keep(self, source: Sequence[str], reading: Reading, values: Tensor, notes: ReadingNotes) -> None:
        self.put(values, *source, *reading, record=asdict(notes))

    def get(self, *key: str) -> Tensor | None:
        return entry[0] if (entry := self._load(*key)) else None

    def get_record(self, *key: str) -> dict[str, Any] | None:
        return entry[1] if (entry := self._load(*key)) else None

    def put(self, values: Tensor | None, *key: str, record: dict[str, Any] | None = None) -> None:
        values = torch.empty(0) if values is None else values.cpu().contiguous()
        text = json.dumps(record or {})
        try:
            with replacing(self.file(*key)) as partial:
                save_file({"values": values}, partial, {"record": text, "checksum": _checksum(values, text)})
        except (OSError, SafetensorError) as error:
            _log.warning("Could not write to the feature cache: %s", error)

    def file(self, *key: str) -> Path:
        digest = hashlib.sha256(json.dumps([_FORMAT, _library_versions(), *key]).encode())
        return self.folder / f"{digest.hexdigest()[:40]}.safetensors"

    def _load(self, *key: str) -> tuple[Tensor, dict[str, Any]] | None:
        try:
            os.utime(file := self.file(*key))  # pruning takes the longest unused first
            with safe_open(file, "pt") as entry:
                values, metadata = entry.get_tensor("values"), entry.metadata() or {}
        except (OSError, SafetensorError):
            return None
        if metadata.get("checksum") != _checksum(values, text := metadata.get("record", "")):
            _log.warning("%s of the feature store is damaged, and is made again.", file.name)
            return None
        return values, json.loads(text)


@cache
def _library_versions() -> list[str]:
    # A worker with a CUDA build of torch and one without give the same features.
    return [version.partition("+")[0] for version in installed_versions(*_LIBRARIES).values()]


def _checksum(values: Tensor, record: str) -> str:
    described = zlib.crc32(f"{values.dtype}{values.shape}{record}".encode())
    return str(zlib.crc32(values.detach().view(-1).view(torch.uint8).numpy().data, described))
