"""What results and artifacts call a job's models."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from dcorlab.specs.reading import split_options


def display_names(references: Sequence[str]) -> list[str]:
    """Short names that differ as text and as file names. A path shows its last part, unless two share it."""
    references = [without_reading_options(name) for name in references]
    short = [
        Path(name).name or name if name.startswith(("/", "~", "./", "../")) else name for name in references
    ]
    short = [re.sub(r"^([^?]*)=.*/", r"\1=", name) for name in short]
    spellings = Counter(name for name, _ in set(zip(short, references, strict=True)))
    names: dict[str, str] = {}
    for name, reference in zip(short, references, strict=True):
        base = name = name if spellings[name] == 1 else "/".join(Path(reference).parts[-2:])
        copies = 1
        while file_name(name).lower() in names:
            copies += 1
            name = f"{base} ({copies})"
        names[file_name(name).lower()] = name
    return list(names.values())


def without_reading_options(reference: str) -> str:
    """A model's prompt stays, since it makes another model."""
    return reference if "?prompt=" in reference else split_options(reference)[0]


def file_name(name: str) -> str:
    return re.sub(r"[^\w.-]+", "_", name, flags=re.ASCII)[-100:].strip("._") or "model"
