"""A model's weights on disk."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class WeightsFile:
    """Safetensors weights. A job's own file names its architecture in its metadata; an upload's cannot."""

    path: Path
    architecture: str | None = None
