"""The groups of a training job's images, and a validation share for tuning."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from dcorlab.data.samples import LabelColumn, Samples

_GROUPS = "\0groups"  # no table has a column of this name


def with_groups(images: Samples, column: str) -> Samples:
    """Mark `column` as the groups. No held-out group is trained on, so it is no label to learn or score."""
    labels = {name: each for name, each in images.labels.items() if name != " ".join(column.lower().split())}
    return replace(
        images, labels=labels, other_columns={_GROUPS: LabelColumn((), images.group_codes(column))}
    )


def with_validation(images: Samples, fraction: float) -> Samples:
    """The training images alone, with `fraction` of them, or of their groups, held out."""
    training, _ = images.split()
    groups = groups_of(training)
    units = np.arange(len(training)) if groups is None else groups.numpy()
    order = np.random.default_rng(0).permutation(units.max(initial=-1) + 1)
    return replace(training, held_out=order[units] < fraction * len(order))


def groups_of(images: Samples) -> Tensor | None:
    """[n] codes of the groups that `with_groups` was given, which follow every selection."""
    return torch.from_numpy(images.group_codes(_GROUPS)) if _GROUPS in images.other_columns else None
