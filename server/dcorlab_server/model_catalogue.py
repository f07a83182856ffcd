"""timm's model names, without importing torch into the server."""

import json
import logging
import subprocess
import threading
from importlib.metadata import version
from pathlib import Path
from tempfile import NamedTemporaryFile

import dcorlab
from dcorlab.models.names import Catalogue
from dcorlab.service.processes import module_command

log = logging.getLogger(__name__)


def catalogue_file(cache_dir: Path) -> Path:
    return cache_dir / "model-names" / f"dcorlab-{dcorlab.__version__}-timm-{version('timm')}.json"


class ModelCatalogue:
    def __init__(self, cache_dir: Path) -> None:
        self._file = catalogue_file(cache_dir)
        self._lock = threading.Lock()
        self._names: Catalogue | None = None

    def get(self) -> Catalogue | None:
        """Takes seconds once per version of timm. None if timm cannot be loaded on this machine."""
        with self._lock:
            if self._names is None:
                try:
                    self._names = json.loads(self._file.read_bytes() if self._file.exists() else self._list())
                except (subprocess.SubprocessError, OSError, ValueError) as error:
                    log.warning(
                        "Cannot list timm's models, so workers alone will check their names: %s", error
                    )
            return self._names

    def _list(self) -> bytes:
        command = module_command("dcorlab.models.names")
        listing = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, check=True, timeout=300
        )
        self._file.parent.mkdir(parents=True, exist_ok=True)
        with NamedTemporaryFile(dir=self._file.parent, delete=False) as part:
            part.write(listing.stdout)
        Path(part.name).replace(self._file)
        return listing.stdout
