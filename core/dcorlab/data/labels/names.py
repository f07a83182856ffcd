"""Find the picture or sound that a table's cell means."""

import re
from collections.abc import Sequence

from dcorlab.data.files import as_text, wrapping_folder
from dcorlab.data.media import has_media_suffix

NOT_FOUND = -1
AMBIGUOUS = -2


class ImageFinder:
    """Accepts a path, its last parts, or a longer path from another machine, with or without extension."""

    def __init__(self, paths: Sequence[str]) -> None:
        wrapper = len(wrapping_folder(paths))
        self._paths = paths
        self._exact = {path: position for position, path in enumerate(paths)}
        self._by_ending: dict[str, int] = {}
        self._by_id: dict[str, int] = {}
        for position, path in enumerate(paths):
            for key in _keys(path):
                for ending in _endings(key):
                    _claim(self._by_ending, ending, position)
            for key in _keys(path[wrapper:]):
                _claim(self._by_id, key, position)

    def holds_images(self, folder: str) -> bool:
        return any(path.startswith(folder) for path in self._paths)

    def find(self, cell: str, near: str = "") -> int:
        """A position, NOT_FOUND or AMBIGUOUS. A bare name must lie under the folder `near`; a path may."""
        path = as_text(cell).replace("\\", "/").removeprefix("./")
        position = self._find(path, [near + path, path] if near else [path])
        if position >= 0 and "/" not in path and not self._paths[position].startswith(near):
            return NOT_FOUND
        return position

    def _find(self, path: str, attempts: Sequence[str]) -> int:
        for attempt in attempts:
            if attempt in self._exact:
                return self._exact[attempt]
        for attempt in attempts:
            for key in _keys(attempt):
                if key in self._by_ending:
                    return self._by_ending[key]
        if "/" in path:
            for key in _keys(path):
                for ending in _endings(key):
                    if ending in self._by_id:
                        return self._by_id[ending]
        return NOT_FOUND


def _keys(path: str) -> list[str]:
    """From strict to loose: in any letter case, without the extension, without the zeros that Excel drops."""
    keys = [path.casefold()]
    if has_media_suffix(path):
        keys.append(keys[0].rpartition(".")[0])
    folder, slash, stem = keys[-1].rpartition("/")
    if number := re.fullmatch(r"0{,40}(\d{1,40})(?:\.0)?", stem):
        keys.append(f"{folder}{slash}#{number[1]}")
    return keys


def _endings(path: str) -> list[str]:
    parts = path.split("/")[-32:]
    return ["/".join(parts[start:]) for start in range(len(parts))]


def _claim(index: dict[str, int], key: str, position: int) -> None:
    if index.setdefault(key, position) != position:
        index[key] = AMBIGUOUS
