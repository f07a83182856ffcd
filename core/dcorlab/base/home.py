"""Where state and caches live."""

import os
from pathlib import Path


def default_home() -> Path:
    return Path(os.environ.get("DCORLAB_HOME") or "~/.dcorlab").expanduser()
