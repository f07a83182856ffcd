"""Many models against each other, a few in memory at a time. Cells in the store are not made again."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import astuple, replace
from importlib.metadata import version
from itertools import product
from typing import Any

import numpy as np
import torch

from dcorlab.analysis.comparison.heatmap import (
    MapSettings,
    Measured,
    SimilarityMap,
    chi_square_test,
    measure_layers,
    paired_difference,
    with_leads,
)
from dcorlab.analysis.comparison.layers import Layer
from dcorlab.base.progress import Progress, steps
from dcorlab.features.store import FeatureStore
from dcorlab.results import Measurement

AT_ONCE = 16  # models whose features are in memory together


def compare_in_parts(
    layers: Sequence[Layer], settings: MapSettings, store: FeatureStore | None, progress: Progress
) -> SimilarityMap:
    """The map of `layers` against themselves, from parts of at most `AT_ONCE` of them."""
    digests = [_digest_of(layer) for layer in layers]
    measure, given = settings.measure, settings.given and _digest_of(settings.given)
    how = (measure.name, settings.k, settings.seed, settings.exact, bool(settings.permutations), given)
    key = (
        "cells",
        version("dcorlab"),
        repr(how),
        _digest([settings.rows.groups, *(settings.rows.batches or ())]),
    )
    # For each model's features: another's digest to their cell, and two others' to their paired difference.
    known: dict[str, dict[str, Any]] = {
        each: (store and store.get_record(*key, each)) or {} for each in digests
    }
    filling, leading = steps(progress, [len(layers), 0 if given else 8])

    def measured(rows: list[int], columns: list[int], step: Progress) -> Measured:
        xs = [layers[row] for row in rows]
        ys = xs if rows == columns else [layers[column] for column in columns]
        return measure_layers(xs, ys, replace(settings, permutations=0), step)

    def fill(rows: list[int], columns: list[int], step: Progress) -> None:
        if all(digests[column] in known[digests[row]] for row in rows for column in columns):
            return
        found = measured(rows, columns, step)
        cells = found.cells(measure)
        if test := chi_square_test(found, settings):  # less its correction, which is for this part alone
            cells.append(torch.where(test.p_value < 1, test.p_value / found.values.numel(), 1).cpu())
        for row, of_row in zip(rows, torch.stack(cells, -1).tolist(), strict=True):
            known[digests[row]]["block"] = found.block or known[digests[row]].get("block")
            for column, cell in zip(columns, of_row, strict=True):
                known[digests[row]][digests[column]] = cell
                if measure.is_symmetric:
                    known[digests[column]][digests[row]] = cell

    def difference(row: int, top: list[int]) -> Measurement:
        leads, pair = known[digests[row]], " ".join(digests[column] for column in top)
        if pair not in leads:
            estimate = measured([row], top, lambda done: leading((row + done) / len(layers))).estimate
            leads[pair] = astuple(paired_difference(estimate, 0, [0, 1]))
        return Measurement(*leads[pair])

    spans = []
    for is_new in (False, True):  # new models get parts of their own, which leaves the old ones whole
        places = [place for place, digest in enumerate(digests) if is_new != bool(known[digest])]
        spans += [places[start : start + AT_ONCE // 2] for start in range(0, len(places), AT_ONCE // 2)]
    parts = list(product(enumerate(spans), repeat=2))
    costs = [float(first <= second or not measure.is_symmetric) for (first, _), (second, _) in parts]
    for ((_, rows), (_, columns)), step in zip(parts, steps(filling, costs), strict=True):
        fill(rows, columns, step)

    cells: Any = torch.tensor([[known[x][y] for y in digests] for x in digests], dtype=torch.float64)
    heatmap = SimilarityMap(settings, known[digests[0]].get("block"), *cells.unbind(-1))
    if heatmap.p_values is not None:
        heatmap = replace(heatmap, p_values=(heatmap.p_values * len(layers) ** 2).clamp(max=1))
    heatmap = with_leads(heatmap, True, difference)
    if store:
        for digest, record in known.items():
            store.put(None, *key, digest, record=record)
    return heatmap


def _digest_of(layer: Layer) -> str:
    return layer.metric + _digest(part.cpu().numpy() for part in layer.parts())


def _digest(arrays: Iterable[np.ndarray]) -> str:
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(repr(array.shape).encode() + array.tobytes())
    return digest.hexdigest()[:24]
