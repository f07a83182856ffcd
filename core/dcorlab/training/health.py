"""`embedding_health`: a few numbers about a batch of embeddings, cheap enough to log while training."""

import math
from typing import Any

import torch

from dcorlab.base.errors import InputError
from dcorlab.base.progress import without_bars
from dcorlab.stats import UNBIASED_ROWS, as_matrix, dimension_dependence
from dcorlab.stats.moments import Scales, effective_rank, mean_absolute_pearson

_FIGURES = ("effective_rank", "spread", "norm", "dead_dimensions", "mean_abs_pearson", "mean_dcor_sq")


@torch.no_grad()
def embedding_health(z: Any) -> dict[str, float]:
    """Figures that show an embedding collapsing or turning redundant, as a flat dict for any logger.

    Args:
        z: [n, ...] embeddings, such as a batch or a fixed validation sample. The time grows with n².

    Returns:
        Python numbers. A batch that is not finite, or has under 4 rows, gives NaN and stops no run.

        | Key | Meaning |
        |---|---|
        | `effective_rank` | How many directions are in use. It cannot pass `max_rank`. |
        | `max_rank` | The smaller of the width and n − 1 |
        | `spread`, `norm` | The root mean square distance of the rows from their mean, and from zero |
        | `dead_dimensions` | Dimensions that are constant on these rows. Rare units need many rows to show. |
        | `mean_abs_pearson` | The mean absolute correlation of two dimensions; √(2 / πn) by chance |
        | `mean_dcor_sq` | The mean unbiased dCor² of a dimension with all the others; 0 by chance |

    Examples:
        >>> embedding_health(torch.ones(8, 3))["dead_dimensions"]
        3
    """
    z = (
        z.detach().reshape(len(z), math.prod(z.shape[1:]))
        if isinstance(z, torch.Tensor)
        else as_matrix(z, "z")
    )
    n, d = z.shape
    if d < 2:
        raise InputError(f"z has {d} columns; it needs at least two.")
    max_rank = {"max_rank": max(min(d, n - 1), 0)}
    if n < UNBIASED_ROWS or not z.isfinite().all():
        return dict.fromkeys(_FIGURES, math.nan) | max_rank
    z = z if z.dtype == torch.float64 else z.float()
    with without_bars(), torch.autocast(z.device.type, enabled=False):
        scales = Scales.of(z)
        return {
            "effective_rank": effective_rank(z),
            "spread": scales.spread,
            "norm": scales.norm,
            "dead_dimensions": int((~scales.is_live).sum()),
            "mean_abs_pearson": mean_absolute_pearson(z),
            "mean_dcor_sq": dimension_dependence(z).mean().item(),
            **max_rank,
        }
