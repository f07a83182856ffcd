"""Specs in files."""

import json
import re
import sys
from pathlib import Path
from typing import Any

from dcorlab.base.errors import InputError


def read_spec(file: Path) -> Any:
    import yaml

    class Loader(yaml.SafeLoader):
        """YAML 1.1 reads 010 as 8 and 1:30 as 90. Here they stay text, which a field of numbers parses."""

    def whole_number(loader: Loader, node: yaml.ScalarNode) -> int | str:
        return int(node.value) if re.fullmatch(r"[-+]?(0|[1-9][\d_]*)", node.value) else node.value

    Loader.add_constructor("tag:yaml.org,2002:int", whole_number)
    try:
        content = sys.stdin.buffer.read() if file == Path("-") else file.read_bytes()
        # YAML reads most JSON, but not if it is indented with tabs.
        return json.loads(content) if file.suffix.lower() == ".json" else yaml.load(content, Loader)
    except OSError as error:
        raise InputError(f"Cannot read {file}: {error.strerror}.") from None
    except (ValueError, yaml.YAMLError) as error:
        raise InputError(f"{file} is not a valid spec file: {error}") from None
