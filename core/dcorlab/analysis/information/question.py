"""What the models are measured against, and on which samples."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from dcorlab.analysis.arguments import as_groups
from dcorlab.base.errors import InputError
from dcorlab.data.samples import UNLABELLED, LabelColumn, balanced_order
from dcorlab.results import Cell, Picture
from dcorlab.specs.information import InformationSpec

MIN_UNITS = 8
ONEHOT = "onehot"
TEXT_ENCODERS = {
    "minilm": "sentence-transformers/all-MiniLM-L6-v2",
    "bert": "google-bert/bert-base-uncased",
}

_MAX_ONEHOT_CLASSES = 30_000
_FEWEST_UNSEEN = 20

# From a row and a caption to a gallery's entry and the files that it refers to.
Exhibit = Callable[[int, str], tuple[Picture, Mapping[str, bytes]]]


@dataclass(frozen=True, eq=False)
class Question:
    """Row i of everything here, and of every model's features, is the sample `ids[i]`."""

    spec: InformationSpec
    targets: Tensor  # [n, d]
    targets_name: str
    ids: Sequence[str]
    column: LabelColumn | None = None
    label: str | None = None
    groups: np.ndarray | None = None
    other_targets: Mapping[str, Tensor] = field(default_factory=dict)
    exhibit: Exhibit | None = None

    def __post_init__(self) -> None:
        if self.units < MIN_UNITS:
            unit = "labelled samples" if self.groups is None else "groups"
            raise InputError(f"Intervals need {MIN_UNITS} {unit}, but there are {self.units}.")
        if not self._vector_codes.any():
            raise InputError("The targets are the same for every sample, so they tell nothing.")
        if self.targets_name == ONEHOT and self._vector_codes.max() + 1 == len(self.ids):
            raise InputError(
                "Every sample is a class of its own. Whole numbers are read as classes: "
                "give a quantity as floats."
            )

    @property
    def units(self) -> int:
        return len(self.ids) if self.groups is None else len(np.unique(self.groups))

    @cached_property
    def _vector_codes(self) -> np.ndarray:
        """Equal for the rows that have the same target."""
        mixture = torch.rand(self.targets.shape[1], generator=torch.Generator().manual_seed(0)).double()
        keys = torch.cat([(part.cpu() * mixture).sum(dim=1) for part in self.targets.split(1024)])
        codes = as_groups(keys, len(keys))
        assert codes is not None
        return codes

    @cached_property
    def has_classes(self) -> bool:
        """Whether the targets stand for classes: by the labels, as one-hot rows, or as a few vectors."""
        distinct, targets = self._vector_codes.max() + 1, self.targets
        if self.column is not None:
            pairs = np.unique(self.column.codes * distinct + self._vector_codes)
            if len(pairs) == len(np.unique(self.column.codes)):
                return True
        one_hot = bool((targets.count_nonzero(dim=1) == 1).all() and (targets.sum(dim=1) == 1).all())
        return targets.shape[1] > 1 and (one_hot or bool(3 * distinct <= self.units))

    @property
    def probed_targets(self) -> Tensor:
        return torch.from_numpy(self._vector_codes) if self.has_classes else self.targets

    @property
    def noun(self) -> str:
        return "labels" if self.has_classes else "targets"

    @cached_property
    def check_rows(self) -> np.ndarray:
        """The rows on which other poolings and targets are tried: few enough to flatten."""
        codes = self.column.codes if self.column else np.zeros(len(self.ids), dtype=np.int64)
        order = balanced_order(codes, self.spec.seed)
        if self.groups is not None:  # a row of every group before a second of any
            turns = balanced_order(self.groups, self.spec.seed).argsort()
            order = order[np.argsort(turns[order] >= self.units, kind="stable")]
        return np.sort(order[: self.spec.check_samples])

    def method(self, models: Sequence[str]) -> dict[str, Cell]:
        size = self.spec.statistic_batch_size
        return {
            "models": " and ".join(models) if len(models) == 2 else f"{len(models)} models",
            "estimator": f"unbiased R², mean over batches of {size}" if size else "unbiased R², whole sample",
            "partial": "semi-partial" if self.spec.semi else "full",
            "n": len(self.ids),
            **({} if self.groups is None else {"groups": self.units}),
            "pooling": self.spec.pooling,
            "targets": self.targets_name,
            "label": self.label,
            "intervals": "95% jackknife",
        }


def one_hot(column: LabelColumn) -> Tensor:
    """[classes, classes]"""
    if len(column.classes) > _MAX_ONEHOT_CLASSES:
        raise InputError(f"'onehot' takes at most {_MAX_ONEHOT_CLASSES:,} classes.")
    return torch.eye(len(column.classes))


def labelled(codes: np.ndarray, owner: str, warnings: list[str]) -> np.ndarray:
    """The rows that have a label. Warns of the others, and refuses a single class."""
    rows = np.flatnonzero(codes != UNLABELLED)
    if len(np.unique(codes[rows])) < 2:
        raise InputError(f"The samples of {owner} hold fewer than two classes, so labels tell nothing.")
    if len(rows) < len(codes):
        warnings.append(f"{len(codes) - len(rows):,} samples have no label and are left out.")
    return rows


def unseen(seen: np.ndarray, groups: np.ndarray | None, warnings: list[str]) -> np.ndarray:
    """The rows whose groups no model was trained on; all rows, if those are too few."""
    if groups is not None:
        seen = np.isin(groups, groups[seen])
    if not seen.any() or (~seen).sum() < _FEWEST_UNSEEN:
        return np.arange(len(seen))
    warnings.append(
        f"A model was trained on {seen.sum():,} of the {len(seen):,} samples, which are left out."
    )
    return np.flatnonzero(~seen)
