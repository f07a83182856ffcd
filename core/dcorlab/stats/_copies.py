"""Rows that are copies of other rows, which every statistic would read as dependence.

Equal rows are found by a hash. They are copies unless the data are so coarse that ties come by chance.
"""

import math
import warnings
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from dcorlab.base.errors import InputError
from dcorlab.base.progress import progress_bar, reporting_to, steps, without_bars
from dcorlab.stats._groups import Groups
from dcorlab.stats._inputs import LazySample, SampleSet, read_inputs
from dcorlab.stats._metrics import Metrics
from dcorlab.stats._near_copies import NEARER, dimensions, near_copies, nearest_distances
from dcorlab.stats._samples import INTERVAL_ROWS, Sample, not_finite, to_unit_size

_FEWEST_DISTINCT = 12
_SKETCH_ENTRIES, _NARROWEST, _WIDEST = 2**25, 32, 128
_ENTRIES_AT_ONCE = 2**19
_TIES_TRIED = 64


class RepeatedRowsWarning(UserWarning):
    """Some rows are copies, and were taken as groups. The result allows for them."""


@torch.no_grad()
def find_copies(*samples: Sample, classes: Any = None, metric: Metrics = "euclidean") -> np.ndarray | None:
    """A group for each row, shared by rows that are copies or near copies; None if there are none.

    Ties of labels and discrete values are no copies, nor are a few large clusters. The sample with the most
    distinct rows decides. It takes time nearly linear in n.

    Args:
        *samples: Each [n] or [n, ...], also on disk, with paired rows.
        classes: [n] or [n, c] labels. Rows that are near each other because they are a class are no copies.
        metric: As in `distance_correlation_sq`.

    Examples:
        >>> x = torch.randn(100, 32, generator=torch.Generator().manual_seed(0))
        >>> find_copies(x), find_copies(torch.cat([x, x[:2] + 0.01]))[-3:].tolist()
        (None, [99, 0, 1])
    """
    if not samples:
        raise InputError("There is no sample to find copies in.")
    inputs = read_inputs(
        {f"samples[{place}]": s for place, s in enumerate(samples)}, None, metric, min_rows=1
    )
    columns = [] if classes is None else list(np.asarray(classes).reshape(inputs.groups.n, -1).T)
    return _copies(inputs, [np.unique(column, return_inverse=True)[1] for column in columns])


def repeated_rows(*samples: Sample) -> int:
    """How many rows have a copy, or nearly one, among the other rows, by `find_copies`.

    Examples:
        >>> x = torch.randn(100, 32, generator=torch.Generator().manual_seed(0))
        >>> repeated_rows(x), repeated_rows(torch.cat([x, x[:10] + 0.01]))
        (0, 20)
    """
    codes = find_copies(*samples)
    return 0 if codes is None else _shared(codes)


def with_copies_grouped(inputs: SampleSet) -> SampleSet:
    """For a public function under `torch.no_grad` to call."""
    with without_bars():
        if inputs.has_groups or (codes := _copies(inputs, [])) is None:
            return inputs
    groups, copies = Groups(len(codes), inputs.groups.device, torch.from_numpy(codes)), _shared(codes)
    found = f"{copies} of the {groups.n} rows have copies, which leaves {groups.count} independent groups"
    way_out = "Pass groups=range(n) if they really are independent."
    if groups.count < INTERVAL_ROWS:
        raise InputError(f"{found}: too few. {way_out}")
    warnings.warn(f"{found}. The result allows for that. {way_out}", RepeatedRowsWarning, stacklevel=4)
    return replace(inputs, groups=groups, copies=copies)


def _shared(codes: np.ndarray) -> int:
    return int((np.bincount(codes)[codes] > 1).sum())


class _Sketch(NamedTuple):
    sample: LazySample
    points: Tensor  # of the distinct rows, on the CPU, in fewer columns but with much the same distances
    codes: np.ndarray  # which of them each row is
    firsts: np.ndarray  # the row where each first stands


def _copies(inputs: SampleSet, classes: list[np.ndarray]) -> np.ndarray | None:
    n = inputs.groups.n
    with torch.autocast(inputs.groups.device.type, enabled=False), progress_bar("Copies") as advance:
        sketching, searching = steps(advance, [1, 2])
        widest, *others = sorted(inputs.samples, key=lambda sample: -sample.width)
        with reporting_to(sketching):
            best = _sketch(widest)
        joint = best.codes
        for sample in others:
            if len(best.firsts) < n:
                sketch = _sketch(sample)
                joint, _ = _by_first_appearance(joint * n + sketch.codes)
                best = max(best, sketch, key=lambda found: len(found.firsts))
        if len(best.firsts) < max(_FEWEST_DISTINCT, math.sqrt(n)):  # categories
            return None
        # Copies are equal in every sample, and rows that tie by chance are not.
        tie_in_all = 2 * (n - joint.max() - 1) > n - len(best.firsts)
        if best.sample.width == 1:
            return best.codes if tie_in_all and _column_has_copies(best) else None
        step = _step(best.sample)
        labels = (_sketch(sample).codes for sample in inputs.samples if _holds_classes(sample))
        columns = [column[best.firsts] for column in (*classes, *labels)]
        with reporting_to(searching):
            near = near_copies(best.points, step, columns)
        codes = near[best.codes]
        if not (tie_in_all and _ties_are_copies(best, step)):
            codes = np.where(np.bincount(near)[codes] > 1, codes, n + np.arange(n))
    codes, firsts = _by_first_appearance(codes)
    return codes if len(firsts) < n else None


def _sketch(sample: LazySample) -> _Sketch:
    n, random = len(sample), torch.Generator().manual_seed(0)
    width = min(sample.width, max(_NARROWEST, min(_WIDEST, _SKETCH_ENTRIES // n)))
    mixture = torch.rand(sample.width, generator=random, dtype=torch.float64).to(sample.device)
    shrinking, directions = _shrinking(sample), None
    if width < sample.width:
        directions = torch.randn(sample.width, width, generator=random, dtype=torch.float32) / math.sqrt(
            width
        )
        directions = directions.to(shrinking) * shrinking[:, None]
    keys, points = torch.empty(n, dtype=torch.float64), torch.empty(n, width, dtype=sample.dtype)
    with progress_bar("Copies") as advance:
        for rows, part in sample.parts(max(16, _ENTRIES_AT_ONCE // sample.width)):
            keys[rows] = part.to(torch.float64, copy=True).mul_(mixture).sum(dim=1).cpu()
            points[rows] = (part * shrinking if directions is None else part @ directions).cpu()
            advance(rows.stop / n)
    if not keys.isfinite().all():
        raise not_finite(sample.name)
    codes, firsts = _by_first_appearance(keys.numpy())
    return _Sketch(sample, points if len(firsts) == n else points[firsts], codes, firsts)


def _shrinking(sample: LazySample) -> Tensor:
    """Factors that bring the largest columns down to the others, whose differences they would drown."""
    spreads = to_unit_size(sample.pilot(), sample.name)[0].abs_().mean(dim=0)
    if not spreads.any():
        return torch.ones_like(spreads)
    return (spreads[spreads > 0].quantile(0.75) / spreads).clamp(max=1)


def _by_first_appearance(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    _, firsts, codes = np.unique(keys, return_index=True, return_inverse=True)
    return firsts.argsort().argsort()[codes], np.sort(firsts)


def _holds_classes(sample: LazySample) -> bool:
    """One column of whole numbers, or one-hot columns."""
    pilot = sample.pilot()
    return bool((pilot == pilot.round()).all() and (pilot.count_nonzero(dim=1) <= 1).all())


def _ties_are_copies(sketch: _Sketch, step: float) -> bool:
    """Whether there are far more ties than rows this far apart would get from being rounded to `step`."""
    tied, distinct = np.flatnonzero(np.bincount(sketch.codes) > 1), len(sketch.firsts)
    tried = torch.from_numpy(np.random.default_rng(0).permutation(tied)[:_TIES_TRIED])
    distances = nearest_distances(sketch.points, tried, min(16, distinct - 1))[0].clamp(min=step)
    ratios = step / distances[:, 0]
    chances = ratios ** dimensions(distances, sketch.points.shape[1])
    return bool(ratios.median() < NEARER and chances.median() * distinct < 0.05 * len(tied))


def _column_has_copies(sketch: _Sketch) -> bool:
    """On a line only equal values stand out, and only if most values have one and they lie on no grid."""
    if np.median(np.bincount(sketch.codes)) < 2:
        return False
    gaps = sketch.points[:, 0].double().sort().values.diff().sort().values
    return bool((gaps.diff() <= 4 * torch.finfo(sketch.points.dtype).eps).double().mean() <= 0.25)


def _step(sample: LazySample) -> float:
    """The finest spacing of values in the coarser columns: rows closer than this may be equal by rounding."""
    pilot = sample.pilot()
    points, scale = to_unit_size(pilot, sample.name)
    if sample.metric == "precomputed":
        # On a grid many rows have a neighbour at the least distance, and each entry may differ by that much.
        nearest = pilot.masked_fill(pilot <= 0, torch.inf).amin(dim=1)
        on_a_grid = (nearest <= 1.0001 * nearest.min()).sum() > max(8, len(pilot) / 4)
        return float(nearest.min()) / scale * math.sqrt(sample.width) if on_a_grid else 1e-7
    gaps = points[:, :: max(1, sample.width // 16)].sort(dim=0).values.diff(dim=0)
    finest = gaps.masked_fill_(gaps == 0, torch.inf).amin(dim=0)
    if finest.isinf().all():
        return float(points.abs().max().clamp(min=1e-7))
    return max(1e-7, float(finest[finest.isfinite()].median()))
