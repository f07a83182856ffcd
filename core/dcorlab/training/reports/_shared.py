"""What the reports of all recipes have in common."""

from collections.abc import Mapping
from typing import Any, Literal

import torch
from torch import Tensor

from dcorlab.analysis.overlays import picture_bytes
from dcorlab.analysis.redundancy import live_dimensions
from dcorlab.analysis.uncertain import Uncertain
from dcorlab.results import Curves, Picture, Series
from dcorlab.training.loop import History

CONTROL, UNTRAINED = "control", "untrained"
ONE_SEED = "This is one training run: the intervals cover the choice of held-out images, not of the seed."

# Shares of the variance on the first principal axis, and of that axis's variance between the classes.
_COLLAPSED, _DILUTED, _ABOUT_THE_LABEL = 0.99, 0.7, 0.5
_FEWEST_DIMENSIONS = 8  # in fewer, one large axis is nothing unusual


def curves(histories: Mapping[str, History], **fields: Any) -> Curves:
    """The named runs' curves by epoch, with a panel for each quantity. `fields` are those of `Curves`."""
    series = []
    for run, history in histories.items():
        for name in history.names:
            line, _, panel = name.rpartition("/")
            epochs, values = history.curve(name)
            label = " ".join(filter(None, (run, line))) or panel
            series.append(Series(name=label, x=epochs, y=list(values), panel=panel))
    return Curves(series=series, x_title="epoch", **{"title": "Training", "section": "Training", **fields})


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


def judgement(*gains: Uncertain) -> str:
    """What a method did, going by the gains whose intervals exclude zero."""
    signs = {gain.sign for gain in gains}
    return {
        (True, True): "both helped and hurt",
        (True, False): "helped",
        (False, True): "hurt",
        (False, False): "made no clear difference",
    }[1 in signs, -1 in signs]


def embedding_warnings(name: str, values: Tensor, codes: Any = None) -> list[str]:
    """Of dead dimensions, collapse and dilution in `values` [n, d]. An axis of `codes` is no fault."""
    warnings, dimensions = [], values.shape[1]
    if dead := int((~live_dimensions(values)).sum()):
        warnings.append(
            f"In {name}, {dead} of the {dimensions} dimensions are constant on the held-out images. "
            "Dead dimensions carry nothing, and count as independent."
        )
    if dead == dimensions:
        return [f"{warnings[0]} The embedding has collapsed. Lower 'learning_rate'."]
    if min(values.shape) < _FEWEST_DIMENSIONS:
        return warnings
    centred = values.double() - values.double().mean(dim=0)
    variances, axes = torch.linalg.eigh(centred.T @ centred)
    share = (variances[-1] / variances.sum()).item()
    if share < _DILUTED or (
        codes is not None and _explained(centred @ axes[:, -1], codes) > _ABOUT_THE_LABEL
    ):
        return warnings
    found = f"In {name}, {share:.0%} of the variance lies on one axis"
    if share >= _COLLAPSED:
        return [
            *warnings,
            f"{found}: the embedding has collapsed. Lower 'learning_rate' or the term's weight.",
        ]
    found += "" if codes is None else " that says little of the label"
    return [*warnings, f"{found}: the embedding is diluted. That lowers R² without removing what is shared."]


def _explained(scores: Tensor, codes: Any) -> float:
    """The share of the variance of centred `scores` that lies between the classes."""
    classes = torch.tensor(codes, device=scores.device).unique(return_inverse=True)[1]
    return ((classes.bincount(scores).square() / classes.bincount()).sum() / scores.square().sum()).item()
