"""Many models against each other, a few in memory at a time. Cells in the store are not made again."""

import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from importlib.metadata import version
from itertools import combinations_with_replacement
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dcorlab.analysis.arguments import Layers, row_count
from dcorlab.analysis.comparison.heatmap import Heatmap, Measured, Settings, completed, lead_interval, measure
from dcorlab.base.progress import Progress
from dcorlab.features.store import FeatureStore

AT_ONCE = 16  # models whose features are in memory together


@dataclass(eq=False)
class FeaturesOnDisk(Mapping[str, Tensor]):
    """Tensors by name, each read from `folder` when it is asked for."""

    folder: Path
    device: torch.device
    _files: dict[str, Path] = field(default_factory=dict)

    def add(self, layers: Layers) -> None:
        for name, values in layers.items():
            self._files[name] = self.folder / f"{len(self._files)}.npy"
            np.save(self._files[name], values.cpu().numpy())

    def __getitem__(self, name: str) -> Tensor:
        return torch.from_numpy(np.load(self._files[name])).to(self.device)

    def __iter__(self) -> Iterator[str]:
        return iter(self._files)

    def __len__(self) -> int:
        return len(self._files)


def compare_in_blocks(
    features: Layers, settings: Settings, progress: Progress, store: FeatureStore | None = None
) -> Heatmap:
    """The map of `features` against themselves, from blocks of at most `AT_ONCE` of them."""
    names = list(features)
    digests = [_digest(values) for values in features.values()]
    parts = (settings.groups, *(settings.batches or ()))
    how = repr(
        (settings.measure, settings.k, settings.seed, [part is None or _digest(part) for part in parts])
    )
    key = ("cells", version("dcorlab"), how)
    # For each model's features: another's digest to their cell, and two others' to the interval of a lead.
    known: dict[str, dict[str, Any]] = {
        each: (store and store.get_record(*key, each)) or {} for each in digests
    }

    def measured(rows: list[int], columns: list[int]) -> Measured:
        xs = {names[row]: features[names[row]] for row in rows}
        ys = xs if rows == columns else {names[column]: features[names[column]] for column in columns}
        return measure(xs, ys, replace(settings, permutations=0))

    def fill(rows: list[int], columns: list[int]) -> None:
        if all(digests[column] in known[digests[row]] for row in rows for column in columns):
            return
        found = measured(rows, columns)
        cells = torch.stack(
            [found.values, found.shuffled, *(found.estimate.interval() if found.estimate else ())], -1
        )
        for row, of_row in zip(rows, cells.tolist(), strict=True):
            for column, cell in zip(columns, of_row, strict=True):
                known[digests[row]][digests[column]] = cell
                if settings.measure != "pwcca":  # the others are symmetric
                    known[digests[column]][digests[row]] = cell

    def interval_of(row: int, top: list[int]) -> list[float]:
        leads, pair = known[digests[row]], " ".join(digests[column] for column in top)
        if pair not in leads:
            leads[pair] = lead_interval(measured([row], top).estimate, 0, [0, 1])
        progress(0.9 + 0.1 * (row + 1) / len(names))
        return leads[pair]

    spans = []
    for is_new in (False, True):  # new models get blocks of their own, which leaves the old ones whole
        places = [place for place, digest in enumerate(digests) if is_new != bool(known[digest])]
        spans += [places[start : start + AT_ONCE // 2] for start in range(0, len(places), AT_ONCE // 2)]
    blocks = list(combinations_with_replacement(spans, 2))
    for done, (rows, columns) in enumerate(blocks, start=1):
        fill(rows, columns)
        fill(columns, rows)
        progress(0.9 * done / len(blocks))

    cells: list[Any] = [
        *torch.tensor([[known[x][y] for y in digests] for x in digests], dtype=torch.float64).unbind(-1)
    ]
    heatmap = completed(Heatmap(*cells), settings, row_count(features), True, interval_of)
    if store:
        for digest, record in known.items():
            store.put(None, *key, digest, record=record)
    return heatmap


def _digest(values: Tensor | np.ndarray) -> str:
    array = torch.as_tensor(values).cpu().contiguous().numpy()
    return hashlib.sha256(repr(array.shape).encode() + array.tobytes()).hexdigest()[:24]
