"""Labels and captions in a small file beside each sample, as WebDataset keeps them."""

import json
from collections.abc import Sequence

from dcorlab.base.errors import InputError
from dcorlab.data._notes import Notes, plain
from dcorlab.data._wording import counted
from dcorlab.data.files import as_text, refusing_damage
from dcorlab.data.labels.classes import LONGEST_ID
from dcorlab.data.labels.layouts import FileLayout
from dcorlab.data.labels.tables import caption_titles
from dcorlab.data.limits import LimitError
from dcorlab.data.media import Listing
from dcorlab.data.tables.json_files import json_text
from dcorlab.data.tables.table import check_width

_SUFFIXES = (".cls", ".txt", ".json")


def add_sidecars(layout: FileLayout, listing: Listing, notes: Notes) -> set[str]:
    """Add the columns of the `.cls`, `.txt` and `.json` files that most samples have. Returns those files."""
    others, count = set(listing.others), len(listing.files)
    stems = [file.rpartition(".")[0] for file in listing.files] if 2 * len(others) > count else []
    suffixes = [each for each in _SUFFIXES if 2 * sum(stem + each in others for stem in stems) > count]
    if layout.folders and ".cls" not in suffixes:
        return set()  # a detector's boxes, or a camera's notes
    columns: dict[str, list[str]] = {}
    used, damaged, size = set(), [], 0
    for suffix in suffixes:
        for at, stem in enumerate(stems):
            if (file := stem + suffix) in others:
                try:
                    with refusing_damage(path := listing.folder / file, as_text(file)):
                        size += path.stat().st_size
                        notes.limits.check("table_bytes", size, notes.name)
                        cells = _cells(suffix, path.read_text(encoding="utf-8-sig"), caption_titles(notes))
                except LimitError:
                    raise
                except InputError as error:
                    damaged.append(str(error))
                    continue
                for title, text in cells.items():
                    if title not in columns:
                        check_width(len(columns) + 1, notes.name)
                        columns[title] = [""] * count
                    columns[title][at] = columns[title][at] or text
                used |= {file} if cells else set()
    if damaged:
        notes.warnings.append(f"Left out {counted(len(damaged), 'file')} of labels. {damaged[0]}")
    if columns:
        layout.columns |= {title: columns[title] for title in notes.without_ignored(list(columns))}
        layout.name = (
            f"{'class folders and ' * bool(layout.folders)}{', '.join(suffixes)} files beside the samples"
        )
    return used


def _cells(suffix: str, content: str, captions: Sequence[str]) -> dict[str, str]:
    if suffix == ".cls":
        return {"label": as_text(content.strip())}
    if suffix == ".txt":  # one of numbers alone holds boxes
        return {"text": content.strip()} if any(map(str.isalpha, content)) else {}
    if not isinstance(record := json.loads(content), dict):
        return {}
    cells = {
        plain(key): json_text(value) for key, value in record.items() if not isinstance(value, dict | list)
    }
    return {title: text for title, text in cells.items() if title in captions or len(text) <= LONGEST_ID}
