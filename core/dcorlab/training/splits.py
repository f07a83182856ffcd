"""Changes to a dataset's split: groups that stay whole, and a validation share for tuning."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from dcorlab.data.samples import LabelColumn, Samples

_GROUPS = "\0groups"  # no table has a column of this name


def with_whole_groups(images: Samples, column: str) -> tuple[Samples, int]:
    """Each group on the side of one random member, which keeps the shares; and how many images moved."""
    codes = images.group_codes(column)
    # A stream of its own: the bare seed drew the split, and would favour its held-out members.
    order = np.random.default_rng(0).spawn(1)[0].permutation(len(images))
    member = order[np.unique(codes[order], return_index=True)[1]]
    held_out = images.held_out[member][codes]
    # No held-out group is trained on, so the column is no label to score.
    labels = {name: each for name, each in images.labels.items() if name != " ".join(column.lower().split())}
    grouped = replace(
        images, labels=labels, held_out=held_out, other_columns={_GROUPS: LabelColumn((), codes)}
    )
    return grouped, int((held_out != images.held_out).sum())


def with_validation(images: Samples, fraction: float) -> Samples:
    """The training images alone, with `fraction` of them, or of their groups, held out."""
    training, _ = images.split()
    groups = groups_of(training)
    units = np.arange(len(training)) if groups is None else groups.numpy()
    order = np.random.default_rng(0).permutation(units.max(initial=-1) + 1)
    return replace(training, held_out=order[units] < fraction * len(order))


def groups_of(images: Samples) -> Tensor | None:
    """[n] codes of the groups that `with_whole_groups` was given, which follow every selection."""
    return torch.from_numpy(images.group_codes(_GROUPS)) if _GROUPS in images.other_columns else None
