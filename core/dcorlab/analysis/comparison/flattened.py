"""Flattened features are too wide to keep, so they are compared batch by batch, as Zhen et al. do."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from dcorlab.base.progress import Progress
from dcorlab.features.sources import ModelFeatures

_ENTRIES_AT_ONCE = 2**22
_SKETCH_COLUMNS = 256


def read_narrowed(
    model: ModelFeatures, layers: Sequence[str], batches: Sequence[np.ndarray], progress: Progress
) -> tuple[dict[str, Tensor], Tensor]:
    """Layers about as wide as a batch is long, and some columns of the last one, to find copies in.

    The layers keep the distances and the angles within each batch. Those between batches mean nothing.
    """
    n, widest = len(model.samples), max(map(len, batches)) + 1
    kept: dict[str, Tensor] = {}
    sketches = []
    stream = model.stream(layers, "flatten", [torch.from_numpy(rows) for rows in batches])
    for rows, found in zip(batches, stream, strict=True):
        for name, values in found.items():
            if name not in kept:
                kept[name] = values.new_zeros(n, min(widest, values.shape[1]))
            narrow = _with_same_geometry(values).to(kept[name])
            kept[name][rows, : narrow.shape[1]] = narrow
        last = found[layers[-1]]
        sketches.append(last[:, np.random.default_rng(0).permutation(last.shape[1])[:_SKETCH_COLUMNS]])
        progress(len(sketches) / len(batches))
    return kept, torch.cat(sketches)[np.argsort(np.concatenate(batches))]


def _with_same_geometry(values: Tensor) -> Tensor:
    n, width = values.shape
    if width <= n + 1:
        return values
    # Centred on a row, the products keep their digits. The origin comes along as one more point.
    gram = values.new_zeros(n + 1, n + 1, dtype=torch.float64)
    for part in values.split(max(1, _ENTRIES_AT_ONCE // n), dim=1):
        centred = pad(part.double(), (0, 0, 0, 1)) - part[0]
        gram.addmm_(centred, centred.T)
    variances, axes = torch.linalg.eigh(gram)
    variances[variances <= 1e-13 * variances[-1]] = 0  # these are rounding error
    points = axes * variances.sqrt()
    return points[:-1] - points[-1]
