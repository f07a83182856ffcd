"""timm's model names and each model's layers, without importing torch into the server."""

import hashlib
import json
import logging
import subprocess
import sys
import threading
import time
from importlib.metadata import version
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import dcorlab
from dcorlab.base.atomic import replacing
from dcorlab.models.names import Catalogue
from dcorlab.service.processes import module_command

log = logging.getLogger(__name__)

_RETRY_SECONDS = 300


def catalogue_file(cache_dir: Path) -> Path:
    return cache_dir / "model-names" / f"dcorlab-{dcorlab.__version__}-timm-{version('timm')}.json"


class ModelCatalogue:
    """Each answer takes a process some seconds, once per version of timm."""

    def __init__(self, cache_dir: Path) -> None:
        self._file = catalogue_file(cache_dir)
        self._listing_names, self._listing_layers = threading.Lock(), threading.Lock()
        self._names: Catalogue | None = None
        self._failed_at: dict[Path, float] = {}

    def get(self) -> Catalogue | None:
        """None if timm cannot be loaded on this machine; workers alone then check the names."""
        self._names = self._names or self._ask(self._listing_names, self._file, "dcorlab.models.names")
        return self._names

    def layers(self, name: str, weights: Path | None = None) -> list[str]:
        """Empty if the model cannot be built here. `weights` stands for the name of a trained encoder."""
        arguments = [name, *([str(weights)] if weights else [])]
        digest = hashlib.sha256(ascii(arguments).encode()).hexdigest()[:32]
        file = self._file.with_stem(f"{self._file.stem}-{digest}")
        return self._ask(self._listing_layers, file, __name__, *arguments) or []

    def _ask(self, turn: threading.Lock, file: Path, module: str, *arguments: str) -> Any:
        try:
            if not file.exists():
                with turn:
                    if file in self._failed_at and time.monotonic() - self._failed_at[file] < _RETRY_SECONDS:
                        return None
                    if not file.exists():
                        _save_answer(module_command(module, *arguments), file)
            return json.loads(file.read_bytes())
        except (subprocess.SubprocessError, OSError, ValueError) as error:
            log.warning("Cannot list models or their layers: %s", error)
            self._failed_at[file] = time.monotonic()
            return None


def _save_answer(command: list[str], file: Path) -> None:
    run = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=True, timeout=300)
    with replacing(file) as part:
        part.write_bytes(run.stdout.strip().rpartition(b"\n")[2])  # a library may have printed before it


if __name__ == "__main__":
    layer_names = resolve_name("dcorlab.models.backbones:layer_names")
    print(json.dumps(layer_names(sys.argv[1], *map(Path, sys.argv[2:]))))
