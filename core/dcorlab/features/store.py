"""Features kept on disk, so that a second question about a model and a dataset runs no forward pass."""

import hashlib
import json
import logging
import os
from dataclasses import dataclass
from pathlib import Path
from uuid import uuid4

from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor

_log = logging.getLogger(__name__)

# Raise this when the same key would give other values, as after a change to pooling.
_FORMAT = 1


@dataclass(frozen=True)
class TensorCache:
    """One file per tensor. A file that vanishes or is damaged is computed again."""

    folder: Path

    def get(self, *key: str) -> Tensor | None:
        file = self._file(key)
        try:
            values = load_file(file)["values"]
            os.utime(file)  # pruning takes the longest unused first
        except (OSError, SafetensorError):
            return None
        return values

    def put(self, values: Tensor, *key: str) -> None:
        file = self._file(key)
        partial = file.with_suffix(f".{uuid4().hex}.part")
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            save_file({"values": values.contiguous()}, partial)
            partial.replace(file)
        except (OSError, SafetensorError) as error:
            _log.warning("Could not write to the feature cache: %s", error)
            partial.unlink(missing_ok=True)

    def _file(self, key: tuple[str, ...]) -> Path:
        return (
            self.folder
            / f"{hashlib.sha256(json.dumps([_FORMAT, *key]).encode()).hexdigest()[:40]}.safetensors"
        )
