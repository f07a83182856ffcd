"""The course of an information analysis: each model on its own, then the leading ones together."""

import errno
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from dcorlab.analysis.arguments import note_groups
from dcorlab.analysis.information._findings import Contest, Findings, Measured
from dcorlab.analysis.information._partners import Partners
from dcorlab.analysis.information._report import report_of
from dcorlab.analysis.information.estimates import Batches, estimate_in_batches, estimate_information
from dcorlab.analysis.information.question import Question
from dcorlab.analysis.uncertain import Uncertain, without_repeat_warnings
from dcorlab.base.errors import InputError
from dcorlab.base.progress import Progress
from dcorlab.features.extraction import shuffled_batches
from dcorlab.results import Report
from dcorlab.specs.information import DETAILED_MODELS
from dcorlab.stats import Estimate, estimate_similarity
from dcorlab.stats._probes import Probes


class Source(Protocol):
    """Where the models' features come from. A model is asked for more than once, and need not be kept."""

    @property
    def names(self) -> Sequence[str]: ...

    def features(self, name: str, progress: Progress | None = None) -> Tensor:
        """[n, d]"""

    def other_poolings(self, name: str, progress: Progress) -> Mapping[str, Tensor]:
        """Features on the question's `check_rows`, by pooling. It may hold the spec's own too."""

    def batches(self, names: Sequence[str], progress: Progress) -> Batches | None:
        """Batches that replace `features` in R², where whole feature maps would not fit in memory."""


@dataclass(frozen=True)
class HeldFeatures:
    """A source for features that are in memory."""

    models: Mapping[str, Tensor] = field(repr=False)

    @property
    def names(self) -> list[str]:
        return list(self.models)

    def features(self, name: str, progress: Progress | None = None) -> Tensor:
        return self.models[name]

    def other_poolings(self, name: str, progress: Progress) -> dict[str, Tensor]:
        return {}

    def batches(self, names: Sequence[str], progress: Progress) -> None:
        return None


Stage = Callable[[str, float, float], Progress]  # begins a stage that spans a part of the whole


def investigate(question: Question, source: Source, stage: Stage, trained: Sequence[str] = ()) -> Report:
    """The report on all models of `source`. `trained` names those that saw some of the samples."""
    spec = question.spec
    probes = Probes(question.probed_targets, question.groups, spec.seed, spec.probe_samples)
    with TemporaryDirectory() as folder, without_repeat_warnings():
        partners = Partners(probes, Path(folder))
        measured, failed = _each_model(question, source, probes, partners, stage)
        ranking = sorted(measured, key=lambda name: -measured[name].alone.value.item())
        chosen = list(dict.fromkeys([*list(measured)[:2], *ranking]))[:DETAILED_MODELS]
        names = [name for name in measured if name in chosen]

        progress = stage("Measuring the models together", 0.8, 0.9)
        features = {name: source.features(name) for name in names}
        batches = source.batches(names, progress) or _batches(question, list(features.values()))
        settings: dict[str, Any] = {"groups": question.groups, "semi": spec.semi, "seed": spec.seed}
        if batches is None:
            information = estimate_information(list(features.values()), question.targets, **settings)
        else:
            information = estimate_in_batches(batches, question.targets, **settings)
            ranking = [names[at] for at in information.alone.value.argsort(descending=True, stable=True)]

        stage("Probing what each model adds", 0.9, 1.0)
        pairs = dict.fromkeys([tuple(names[:2]), tuple(sorted(ranking[:2], key=names.index))])
        contests = [_contest(probes, partners, x, y, features) for x, y in pairs]
        best = partners.most_useful() if len(measured) > 2 else {}
    findings = Findings(question, probes, measured, ranking, names, information, contests, best, failed)
    report = report_of(findings, trained)
    note_groups(report, question.groups, [features[name] for name in names[:2]])
    return report


def _each_model(
    question: Question, source: Source, probes: Probes, partners: Partners, stage: Stage
) -> tuple[dict[str, Measured], dict[str, str]]:
    measured: dict[str, Measured] = {}
    failed: dict[str, str] = {}
    share = 0.75 / len(source.names)
    for index, name in enumerate(source.names):
        start, middle, read, end = (0.05 + (index + part) * share for part in (0, 0.4, 0.8, 1))
        try:
            poolings = source.other_poolings(name, stage(f"Running {name}", start, middle))
            values = source.features(name, stage(f"Running {name}", middle, read))
            stage(f"Probing {name}", read, end)
            alone = estimate_similarity([values], [question.targets], groups=question.groups)[0, 0]
            checks = dict(_checks(question, {question.spec.pooling: values[question.check_rows], **poolings}))
            fit = probes.probe(values).fit
        except Exception as error:  # a model's own code may raise anything
            if len(source.names) == 2 or getattr(error, "errno", None) == errno.ENOSPC:
                raise
            failed[name] = " ".join(str(error).split()) or type(error).__name__
            continue
        partners.add(name, fit)
        measured[name] = Measured(alone, checks, Uncertain(*probes.score(fit)))
    if len(measured) < 2:
        name, why = next(iter(failed.items()))
        raise InputError(f"{len(failed)} of the {len(source.names)} models failed. The first, {name}: {why}")
    return measured, failed


def _checks(question: Question, poolings: Mapping[str, Tensor]) -> Iterator[tuple[tuple[str, str], Estimate]]:
    """A model's R² by pooling and targets. The question's own setting comes first."""
    rows, own = question.check_rows, question.spec.pooling
    groups = None if question.groups is None else question.groups[rows]
    targets = {question.targets_name: question.targets, **question.other_targets}
    found = estimate_similarity(poolings, [vectors[rows] for vectors in targets.values()], groups=groups)
    for at, pooling in enumerate(poolings):
        yield (pooling, question.targets_name), found[at, 0]
    for at, name in enumerate(targets):
        yield (own, name), found[0, at]


def _batches(question: Question, features: list[Tensor]) -> Batches | None:
    if not (size := question.spec.statistic_batch_size):
        return None
    parts = shuffled_batches(question.units, size, question.spec.seed)
    if question.groups is not None:
        codes = torch.from_numpy(np.unique(question.groups, return_inverse=True)[1])
        parts = [torch.isin(codes, part).nonzero().flatten() for part in parts]
    return ((rows, [values[rows] for values in features]) for rows in parts)


def _contest(probes: Probes, partners: Partners, x: str, y: str, features: Mapping[str, Tensor]) -> Contest:
    first, second = (probes.probe(features[name], partners.fit(name)) for name in (x, y))
    both = probes.both(first, second)
    gains = {x: probes.gain(first, second, both), y: probes.gain(second, first, both)}
    lead = probes.difference(probes.merits(first.fit) - probes.merits(second.fit))
    return Contest(x, y, Uncertain(*probes.score(both)), Uncertain(*lead), gains)
