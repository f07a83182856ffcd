"""What the reports of the jobs that train on pictures have in common."""

from typing import Literal

import numpy as np
import torch
from torch import Tensor

from dcorlab.analysis.overlays import picture_bytes
from dcorlab.results import Picture
from dcorlab.stats.moments import SAMPLES_TO_CALL_DEAD, Moments

TRAINED, CONTROL, UNTRAINED = "trained", "control", "untrained"

# Shares of the variance on the first principal axis, and of that axis's variance between the classes.
_COLLAPSED, _DILUTED, _ABOUT_THE_LABEL = 0.99, 0.7, 0.5
_FEWEST_DIMENSIONS = 8  # in fewer, one large axis is nothing unusual


def random_rows(available: int, wanted: int | None, seed: int) -> np.ndarray:
    return np.sort(np.random.default_rng(seed).permutation(available)[:wanted])


def picture(
    files: dict[str, bytes],
    path: str,
    image: Tensor,
    caption: str = "",
    mark: Literal["right", "wrong"] | None = None,
) -> Picture:
    """Add `image`, [3, height, width] in 0 to 1, to a report's `files` without loss."""
    files[path] = picture_bytes(image, "png")
    return Picture(path=path, caption=caption, mark=mark)


def embedding_warnings(name: str, values: Tensor, codes: np.ndarray | None = None) -> list[str]:
    """Of constant dimensions, collapse and dilution in `values` [n, d]. An axis of `codes` is no fault."""
    moments, (n, dimensions), warnings = Moments.of(values), values.shape, []
    scales, remedy = moments.scales, "Lower 'learning_rate' or the weight of the method's loss."
    if scales.is_collapsed:
        return [f"In {name}, all images have nearly the same features: they have collapsed. {remedy}"]
    if constant := int((~scales.is_live).sum()):
        state = f"dead: constant on all {n:,}" if n >= SAMPLES_TO_CALL_DEAD else f"constant on these {n}"
        warnings.append(
            f"In {name}, {constant} of the {dimensions} dimensions {'is' if constant == 1 else 'are'} "
            f"{state} held-out images. A constant dimension counts as independent."
        )
    if min(values.shape) < _FEWEST_DIMENSIONS:
        return warnings
    variances, axes = torch.linalg.eigh(moments.covariance())
    share, scores = (variances[-1] / variances.sum()).item(), (values - scales.means) @ axes[:, -1]
    if share < _DILUTED or (codes is not None and _explained(scores, codes) > _ABOUT_THE_LABEL):
        return warnings
    found = f"In {name}, {share:.0%} of the variance lies on one axis"
    if share >= _COLLAPSED:
        return [*warnings, f"{found}: the features have collapsed. {remedy}"]
    found += "" if codes is None else " that says little of the label"
    return [*warnings, f"{found}. That lowers dCor² without removing what is shared."]


def _explained(scores: Tensor, codes: np.ndarray) -> float:
    """The share of the variance of centred `scores` that lies between the classes."""
    classes = torch.tensor(codes, device=scores.device).unique(return_inverse=True)[1]
    return ((classes.bincount(scores).square() / classes.bincount()).sum() / scores.square().sum()).item()
