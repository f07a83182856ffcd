"""All the numbers of a before-and-after comparison."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import torch

from dcorlab import stats
from dcorlab.analysis.diff.alignment import FITTED_ROWS, Alignment
from dcorlab.analysis.diff.layers import LayerChange, layer_change
from dcorlab.analysis.diff.means import Mean
from dcorlab.analysis.diff.searches import Searches
from dcorlab.analysis.diff.slices import Slice, compare_slices
from dcorlab.analysis.neighbors.search import some_queries
from dcorlab.analysis.shares import share, share_difference
from dcorlab.base.progress import Progress, steps
from dcorlab.data.samples import LabelColumn, Samples
from dcorlab.data.splits import draw
from dcorlab.features.sources import Array, loaded
from dcorlab.results import Measurement

SHOWN_SAMPLES = 12
_LISTED_SAMPLES = 1000
_FEWEST_LABELLED = 10
_MOST_DEALS = 5


@dataclass(frozen=True)
class ScoreChange:
    metric: str
    before: Measurement
    after: Measurement
    change: Measurement


@dataclass(frozen=True, eq=False)
class Changes:
    layers: list[LayerChange]  # the last holds the vectors that all other figures are about
    block: int | None
    k: int
    queries: int
    neighbors_kept: Measurement
    drop_in_recall: Measurement | None
    aligned_recall: Measurement
    matrix: np.ndarray
    most_changed: np.ndarray  # rows, the most changed first
    aligned_cosines: np.ndarray  # theirs
    searches: Searches  # of the queries, and of the first of those rows
    slices: list[Slice]
    knn: ScoreChange | None
    probe: ScoreChange | None


def measure_changes(
    layers: Mapping[str, tuple[Array, Array]],
    samples: Samples,
    target: LabelColumn | np.ndarray | None,
    slices: Mapping[str, LabelColumn],
    k: int,
    exact: bool,
    seed: int,
    progress: Progress,
) -> Changes:
    n, groups, (old, new) = len(samples), samples.groups, list(layers.values())[-1]
    block = None if exact else stats.block_size(n)
    queries = np.arange(n) if exact else some_queries(np.arange(n), n, seed)
    width = max(old.shape[1], new.shape[1])
    # In multiplications, so that the bar keeps time.
    costs = [n * ((block or n) + 500) * (a.shape[1] + b.shape[1] + 200) for a, b in layers.values()]
    costs += [
        50 * min(n, FITTED_ROWS) * width**2,
        2 * n * width * (width + 200),
        4 * len(queries) * n * (width + 100),
    ]
    probing_cost = 0 if target is None else min(_MOST_DEALS * n, stats.PROBE_ROWS) * (width + 1000) * 20_000
    *measuring, fitting, mapping, searching, probing = steps(progress, [*costs, probing_cost])

    changes = [
        layer_change(name, *pair, groups, block, seed, step)
        for (name, pair), step in zip(layers.items(), measuring, strict=True)
    ]
    alignment = Alignment.fit(old, new, groups, seed, fitting)
    cosines = alignment.cosines(old, new, mapping)
    most_changed = np.argsort(cosines, kind="stable")[:_LISTED_SAMPLES]
    asked = np.union1d(queries, most_changed[:SHOWN_SAMPLES])
    searches = Searches.run(old, new, alignment, asked, k, groups, searching)
    is_random = np.isin(asked, queries)  # the others were picked for their change, and would bias every mean

    def recall(values: np.ndarray) -> Measurement:
        return Mean.of(values[is_random], None if groups is None else groups[queries]).within(0, 1)

    knn = _knn_change(searches, is_random, target, groups) if isinstance(target, LabelColumn) else None
    probe = None if target is None else _probe_change(old, new, target, samples, seed)
    probing(1)
    return Changes(
        layers=changes,
        block=block,
        k=searches.old[1].shape[1],
        queries=len(queries),
        neighbors_kept=recall(searches.kept),
        drop_in_recall=None if searches.drop_in is None else recall(searches.drop_in),
        aligned_recall=recall(searches.aligned),
        matrix=alignment.matrix,
        most_changed=most_changed,
        aligned_cosines=cosines[most_changed],
        searches=searches,
        slices=compare_slices(slices, queries, searches.kept[is_random], groups),
        knn=knn,
        probe=probe,
    )


def _knn_change(
    searches: Searches, is_random: np.ndarray, column: LabelColumn, groups: np.ndarray | None
) -> ScoreChange | None:
    scored = is_random & (column.codes[searches.queries] >= 0)
    if scored.sum() < _FEWEST_LABELLED:
        return None
    before, after = (right[scored] for right in searches.votes(column))
    units = None if groups is None else torch.from_numpy(groups[searches.queries[scored]])
    change = share_difference(after, before, units)
    return ScoreChange("kNN accuracy", share(before, units), share(after, units), change)


def _probe_change(
    old: Array, new: Array, target: LabelColumn | np.ndarray, samples: Samples, seed: int
) -> ScoreChange | None:
    values = target.codes if isinstance(target, LabelColumn) else target
    rows = np.flatnonzero(values >= 0 if isinstance(target, LabelColumn) else np.isfinite(values))
    rows = rows[draw(np.zeros_like(rows), stats.PROBE_ROWS, seed)]
    groups = rows if samples.groups is None else samples.groups[rows]
    if len(np.unique(groups)) < _FEWEST_LABELLED:
        return None
    # With few samples, one deal of the folds can move the change by as much as its interval.
    deals = []
    for deal in range(min(_MOST_DEALS, stats.PROBE_ROWS // len(rows))):
        probes = stats.Probes(torch.from_numpy(values[rows]), groups, _MOST_DEALS * seed + deal)
        before, after = (probes.probe(loaded(features, rows)).fit for features in (old, new))
        change = probes.difference(probes.merits(after) - probes.merits(before))
        deals.append([probes.score(before), probes.score(after), change])
    return ScoreChange(f"probe {probes.metric}", *(Measurement(*each) for each in np.mean(deals, 0).tolist()))
