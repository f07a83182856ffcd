"""Specs in files."""

import json
import sys
from pathlib import Path
from typing import Any

from dcorlab.base.errors import InputError


def read_spec(file: Path) -> Any:
    import yaml

    try:
        content = sys.stdin.buffer.read() if file == Path("-") else file.read_bytes()
        # YAML reads most JSON, but not if it is indented with tabs.
        return json.loads(content) if file.suffix.lower() == ".json" else yaml.safe_load(content)
    except OSError as error:
        raise InputError(f"Cannot read {file}: {error.strerror}.") from None
    except (ValueError, yaml.YAMLError) as error:
        raise InputError(f"{file} is not a valid spec file: {error}") from None
