"""Where two versions of a model differ: their layers, matched by name."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from dcorlab import stats
from dcorlab.analysis.diff.means import Mean
from dcorlab.base.progress import Progress, reporting_to, steps
from dcorlab.features.sources import Array, ModelFeatures, Rows, loaded
from dcorlab.models.modules import EMBEDDING
from dcorlab.results import Measurement

_ROUNDING = 3e-5  # of a vector's length. Deep float32 networks differ by up to 1e-5 between machines.
_VALUES_AT_ONCE = 2**18


@dataclass(frozen=True)
class LayerChange:
    name: str
    similarity: Measurement
    cosine: Measurement | None  # None where the widths differ
    has_changed: bool


def shared_layers(before: ModelFeatures, after: ModelFeatures) -> list[str]:
    """The layers that both have, in the old model's order. The last is where the figures are taken."""
    shared = [layer for layer in before.blocks if layer in after.blocks and layer != EMBEDDING]
    has_embedding = any(EMBEDDING in each.blocks or not each.source.is_file for each in (before, after))
    return shared if not has_embedding and shared[-1:] == before.blocks[-1:] else [*shared, EMBEDDING]


def layer_change(
    name: str,
    old: Array,
    new: Array,
    groups: np.ndarray | None,
    block: int | None,
    seed: int,
    progress: Progress,
) -> LayerChange:
    measuring, comparing = steps(progress, [9, 1])
    units = range(len(old)) if groups is None else groups  # copies have been looked for already
    with reporting_to(measuring):
        similarity = Measurement.of(
            stats.estimate_correlation(old, new, groups=units, block=block, seed=seed)
        )
    if old.shape[1] != new.shape[1]:
        return LayerChange(name, similarity, None, True)
    cosines, has_changed, rounding = np.empty(len(old)), False, max(_rounding(old), _rounding(new))
    for rows, a, b in side_by_side(old, new, comparing):
        cosines[rows] = row_cosines(a, b)
        has_changed = has_changed or bool(((a - b).norm(dim=1) > rounding * a.norm(dim=1)).any())
    return LayerChange(name, similarity, Mean.of(cosines, groups).within(-1, 1), has_changed)


def side_by_side(old: Array, new: Array, progress: Progress) -> Iterator[tuple[slice, Tensor, Tensor]]:
    """A few rows of each at a time."""
    step = max(256, _VALUES_AT_ONCE // max(old.shape[1], new.shape[1]))
    for start in range(0, len(old), step):
        rows = slice(start, start + step)
        first = loaded(old, rows)
        yield rows, first, loaded(new, rows).to(first.device)
        progress(min(1.0, rows.stop / len(old)))


def row_cosines(a: Tensor, b: Tensor) -> np.ndarray:
    """Two zero vectors count as equal."""
    a, b = a.double(), b.double()
    lengths = a.norm(dim=1), b.norm(dim=1)
    cosines = torch.linalg.vecdot(a, b) / (lengths[0] * lengths[1]).clamp(min=torch.finfo(a.dtype).tiny)
    return cosines.clamp(-1, 1).where(lengths[0] + lengths[1] > 0, 1).cpu().numpy()


def _rounding(values: Array) -> float:
    """Features that were stored in half precision are that much coarser."""
    stored = str(values.array.dtype) if isinstance(values, Rows) else ""
    return 2.0**-7 if "bfloat16" in stored else 2.0**-10 if "float16" in stored else _ROUNDING
