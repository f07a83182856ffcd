"""The weighted kNN vote of each query, for each model and label column."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from dcorlab.analysis.neighbors.search import nearest_others, some_queries, vote, voter_count
from dcorlab.analysis.shares import commonest_share, share, share_difference
from dcorlab.base.errors import InputError
from dcorlab.base.progress import Progress, steps
from dcorlab.data.samples import LabelColumn, Samples
from dcorlab.features.sources import Array
from dcorlab.results import Measurement


@dataclass(frozen=True)
class LabelVotes:
    """One label column's queries, and what each model predicts for them at each k."""

    column: LabelColumn
    truth: Tensor
    groups: Tensor | None  # of the queries
    predictions: dict[str, dict[int, Tensor]]
    k: int  # the headline's, cut to the samples that can vote

    @property
    def baseline(self) -> float:
        return commonest_share(self.truth)

    def accuracy(self, model: str, k: int | None = None) -> Measurement:
        return share(self.predictions[model][k or self.k] == self.truth, self.groups)

    def difference(self, first: str, second: str) -> Measurement:
        one, other = (self.predictions[model][self.k] == self.truth for model in (first, second))
        return share_difference(one, other, self.groups)


@dataclass(frozen=True)
class Votes:
    models: list[str]
    by_label: dict[str, LabelVotes]
    unscored: dict[str, str]  # the other label columns, with why
    is_query: np.ndarray
    is_voter: np.ndarray
    candidates: int  # how many samples the queries were drawn from
    trained_on: int  # would-be queries that a model was trained on
    is_grouped: bool
    k: int
    temperature: float


def knn_votes(
    embeddings: Mapping[str, Array],
    samples: Samples,
    k: int,
    other_k: Sequence[int],
    temperature: float,
    ask_all: bool,
    exact: bool,
    seed: int,
    progress: Progress,
) -> Votes:
    is_query = is_voter = np.ones(len(samples), dtype=bool)
    if not ask_all and 0 < samples.held_out.sum() < len(samples) - 1:
        is_query, is_voter = samples.held_out, ~samples.held_out
    unseen = np.flatnonzero(is_query & samples.is_unseen)
    if not len(unseen):
        raise InputError(
            "A model was trained on every query, so its accuracy would be too high. Use other samples."
        )
    trained_on = int(is_query.sum()) - len(unseen)
    is_query = np.isin(np.arange(len(samples)), unseen if exact else some_queries(unseen, len(samples), seed))

    by_label, unscored, groups = {}, {}, samples.groups
    searches: dict[bytes, dict[str, tuple[Tensor, Tensor]]] = {}  # by which samples have a label
    count = len({np.packbits(column.codes >= 0).tobytes() for column in samples.labels.values()})
    searching = iter(steps(progress, [1] * (count * len(embeddings))))
    for name, column in samples.labels.items():
        queries, bank = (np.flatnonzero(role & (column.codes >= 0)) for role in (is_query, is_voter))
        if _classes_are_groups(column, groups):
            unscored[name] = "each class lies in one group, and a group never votes on its own members"
            continue
        if not (voters := voter_count(queries, bank, groups)):
            unscored[name] = "too few samples have one"
            continue
        ks, codes = sorted({min(each, voters) for each in (k, *other_k)}), torch.from_numpy(column.codes)
        if (key := np.packbits(column.codes >= 0).tobytes()) not in searches:
            searches[key] = {
                model: nearest_others(values, queries, bank, ks[-1], groups, next(searching))
                for model, values in embeddings.items()
            }
        predictions = {
            model: {
                each: vote(similarities[:, :each], codes[rows[:, :each]], len(column.classes), temperature)
                for each in ks
            }
            for model, (similarities, rows) in searches[key].items()
        }
        of_queries = None if groups is None else torch.from_numpy(groups[queries])
        by_label[name] = LabelVotes(column, codes[queries], of_queries, predictions, min(k, voters))
    grouped = samples.units < len(samples)
    return Votes(
        list(embeddings),
        by_label,
        unscored,
        is_query,
        is_voter,
        len(unseen),
        trained_on,
        grouped,
        k,
        temperature,
    )


def _classes_are_groups(column: LabelColumn, groups: np.ndarray | None) -> bool:
    if groups is None or not (labelled := column.codes >= 0).any():
        return False
    classes = column.codes[labelled]
    return len(np.unique(classes * len(groups) + groups[labelled])) == len(np.unique(classes))
