"""Specs as users type them."""

import json
import re
import sys
from pathlib import Path
from typing import Any

import yaml

from dcorlab.base.errors import InputError


class _Loader(yaml.SafeLoader):
    """YAML 1.1 reads 010 as 8 and 1:30 as 90. Here they stay text, which a field of numbers parses."""

    def whole_number(self, node: yaml.ScalarNode) -> int | str:
        return int(node.value) if re.fullmatch(r"[-+]?(0|[1-9][\d_]*)", node.value) else node.value


_Loader.add_constructor("tag:yaml.org,2002:int", _Loader.whole_number)


def parse_yaml(text: str | bytes) -> Any:
    return yaml.load(text, _Loader)


def read_spec(file: Path) -> Any:
    try:
        content = sys.stdin.buffer.read() if file == Path("-") else file.read_bytes()
        # YAML reads most JSON, but not if it is indented with tabs.
        return json.loads(content) if file.suffix.lower() == ".json" else parse_yaml(content)
    except OSError as error:
        raise InputError(f"Cannot read {file}: {error.strerror}.") from None
    except (ValueError, yaml.YAMLError) as error:
        raise InputError(f"{file} is not a valid spec file: {error}") from None
