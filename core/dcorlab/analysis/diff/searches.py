"""What a search index gives for the same queries, before and after."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from dcorlab.analysis.diff.alignment import Alignment
from dcorlab.analysis.neighbors.search import cosines, nearest_others, vote
from dcorlab.base.progress import Progress, steps
from dcorlab.data.samples import LabelColumn
from dcorlab.features.sources import Array, loaded

_TIE = 1e-12


@dataclass(frozen=True, eq=False)
class Searches:
    """Each array has a row for each query. A recall is the share of its k old neighbours that it finds."""

    queries: np.ndarray
    old: tuple[Tensor, Tensor]  # the similarities and rows of its neighbours among the old vectors
    new: tuple[Tensor, Tensor]
    kept: np.ndarray
    drop_in: np.ndarray | None
    aligned: np.ndarray

    @classmethod
    def run(
        cls,
        old: Array,
        new: Array,
        alignment: Alignment,
        queries: np.ndarray,
        k: int,
        groups: np.ndarray | None,
        progress: Progress,
    ) -> Self:
        everyone, before = np.arange(len(old)), loaded(old, queries)
        after = loaded(new, queries).to(before.device)
        asking = [before, alignment.apply(after, queries), *[after] * (old.shape[1] == new.shape[1])]
        in_old, in_new = steps(progress, [len(asking) * old.shape[1], new.shape[1]])
        # One pass over the old vectors serves every kind of query.
        found = nearest_others(
            old, np.tile(queries, len(asking)), everyone, k, groups, in_old, torch.cat(asking)
        )
        similarities, rows = (each.split(len(queries)) for each in found)
        among_new = nearest_others(new, queries, everyone, k, groups, in_new, after)

        def recall(answers: Tensor) -> np.ndarray:
            """A row that ties with the k-th old neighbour is as right as that one."""
            closeness = cosines(before, old, answers).cpu()
            return (closeness >= similarities[0][:, -1:] - _TIE).double().mean(dim=1).numpy()

        drop_in = recall(rows[2]) if len(rows) > 2 else None
        return cls(
            queries, (similarities[0], rows[0]), among_new, recall(among_new[1]), drop_in, recall(rows[1])
        )

    def votes(self, column: LabelColumn) -> tuple[Tensor, Tensor]:
        """Whether its old, and its new, neighbours vote for each query's class."""
        codes = torch.from_numpy(column.codes)
        old, new = (vote(scores, codes[rows], len(column.classes)) for scores, rows in (self.old, self.new))
        return old == codes[self.queries], new == codes[self.queries]
