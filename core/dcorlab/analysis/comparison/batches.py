"""Flattened features are too wide to keep, so they are compared batch by batch, as Zhen et al. do."""

from collections.abc import Iterable

import torch
from torch import Tensor

from dcorlab.analysis.arguments import Layers
from dcorlab.features.extraction import shuffled_batches
from dcorlab.specs.compare import CompareSpec
from dcorlab.stats._jackknife import INTERVAL_ROWS

_ENTRIES_AT_ONCE = 2**22


def fewest_rows(spec: CompareSpec) -> int:
    """A last batch with fewer joins the one before."""
    return max(INTERVAL_ROWS, spec.k + 2) if "mutual_knn" in spec.measures else INTERVAL_ROWS


def batches_of(spec: CompareSpec, n: int) -> list[Tensor]:
    return shuffled_batches(n, spec.flatten_batch, spec.seed, fewest_rows(spec))


def narrowed(batches: Iterable[tuple[Tensor, Layers]], spec: CompareSpec, n: int) -> dict[str, Tensor]:
    """From each batch's rows and layers, layers of about `flatten_batch` columns on the CPU.

    They keep the distances within each batch. Those between batches mean nothing.
    """
    widest = max(map(len, batches_of(spec, n)))
    kept: dict[str, Tensor] = {}
    for rows, layers in batches:
        for name, values in layers.items():
            if name not in kept:
                kept[name] = torch.zeros(n, min(widest, values.shape[1]), dtype=values.dtype)
            narrow = _with_same_distances(values).to(kept[name])
            kept[name][rows, : narrow.shape[1]] = narrow
    return kept


def _with_same_distances(values: Tensor) -> Tensor:
    n, width = values.shape
    if width <= n:
        return values
    gram = values.new_zeros(n, n, dtype=torch.float64)
    for part in values.split(max(1, _ENTRIES_AT_ONCE // n), dim=1):
        centred = part.double() - part[0]
        gram.addmm_(centred, centred.T)
    variances, axes = torch.linalg.eigh(gram)
    return axes * torch.where(variances > 1e-13 * variances[-1], variances, 0).sqrt()  # the rest is rounding
