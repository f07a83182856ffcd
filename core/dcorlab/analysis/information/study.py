"""The course of an information analysis: each model on its own, then the leading ones together."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dcorlab.analysis.failures import check_enough_left
from dcorlab.analysis.information.estimates import Information, estimate_in_batches, estimate_information
from dcorlab.analysis.information.findings import (
    DETAILED_MODELS,
    Findings,
    InformationSettings,
    ModelFigures,
    ProbeComparison,
)
from dcorlab.analysis.information.partners import Partners
from dcorlab.analysis.information.plan import ProgressPlan
from dcorlab.analysis.information.reading import ModelReadings
from dcorlab.analysis.information.targets import Target, TargetSource, label_classes, read_target
from dcorlab.analysis.paired import Paired
from dcorlab.base.errors import InputError
from dcorlab.base.progress import Progress, reporting_to, steps
from dcorlab.features.sources import loaded
from dcorlab.results import Measurement
from dcorlab.stats import INTERVAL_ROWS, Estimate, block_size, estimate_similarity
from dcorlab.stats.probes import Probes

MIN_UNITS = 8


def investigate(
    paired: Paired, sources: Sequence[TargetSource], settings: InformationSettings, progress: Progress
) -> Findings:
    """`sources` are those of the targets, and then of the others that the ranking is checked under."""
    _check_units(paired)
    reader = ModelReadings(
        paired, settings, is_lazy=not settings.exact and block_size(len(paired)) is not None
    )
    block = block_size(len(paired)) if reader.is_lazy and not settings.batch_size else None
    target, *others = _targets(paired, sources, settings.label, reader.unchecked)
    plan = ProgressPlan(progress, paired, settings, block, target.vectors.shape[1])
    remaining = reader.each_model(plan.reading)
    first_two = list(islice(remaining, 2))
    check_enough_left(reader.failed, len(paired.models))
    with reporting_to(plan.searching(paired, [values.shape[1] for _, values, _ in first_two])):
        _check_units(paired := paired.grouping_copies(*(values for _, values, _ in first_two)))
    codes = paired.group_codes
    rows, classes = reader.probe_rows, target.classes
    wanted = loaded(target.vectors, rows) if classes is None else torch.from_numpy(classes[rows])
    probes = Probes(wanted, codes[rows], settings.seed, len(rows))
    is_screened = len(paired.models) > DETAILED_MODELS  # then each one's dCor² decides which are compared

    with TemporaryDirectory() as folder:
        partners, checks, scores, alone = Partners(probes, Path(folder)), {}, {}, {}
        for name, values, poolings in chain(first_two, remaining):
            probing, sweeping = plan.measuring()
            partners.add(name, fit := probes.probe(loaded(values, rows), progress=probing).fit)
            scores[name] = Measurement(*probes.score(fit))
            checks[name] = dict(_checks(poolings, [target, *others], reader.check_rows, codes))
            if is_screened:
                with reporting_to(sweeping):
                    alone[name] = Measurement.of(
                        _against([values], [target], slice(None), codes, block)[0, 0]
                    )
        chosen = list(dict.fromkeys([*list(scores)[:2], *_ranked(alone), *scores]))[:DETAILED_MODELS]
        names = [name for name in scores if name in chosen]
        information = _together(reader, names, target, codes, block, plan.comparing())
        alone = alone or {name: Measurement.of(information.alone[at]) for at, name in enumerate(names)}
        ranking = _ranked(alone)
        pairs = dict.fromkeys([tuple(names[:2]), tuple(sorted(ranking[:2], key=names.index))])
        parts = zip(pairs, steps(plan.progress, [1] * len(pairs)), strict=True)
        compared_pairs = [
            _compare_probes(reader, probes, partners, x, y, advance) for (x, y), advance in parts
        ]
        best = partners.most_useful() if len(scores) > 2 else {}
    progress(1.0)
    return Findings(
        paired=paired,
        settings=settings,
        target=target,
        block=block,
        metric=probes.metric,
        measured={name: ModelFigures(alone[name], checks[name], scores[name]) for name in scores},
        ranking=ranking,
        names=names,
        information=information,
        compared_pairs=compared_pairs,
        partners=best,
        failed=reader.failed,
        unchecked=reader.unchecked,
    )


def _ranked(values: Mapping[str, Measurement]) -> list[str]:
    return sorted(values, key=lambda name: -values[name].value)


def _together(
    reader: ModelReadings,
    names: list[str],
    target: Target,
    codes: np.ndarray,
    block: int | None,
    progress: Progress,
) -> Information:
    semi, seed = reader.settings.semi, reader.settings.seed
    if reader.settings.batch_size:
        return estimate_in_batches(reader.batches(names, codes, progress), target.vectors, codes, semi, seed)
    features = [reader.features(name) for name in names]
    return estimate_information(
        features, target.vectors, groups=codes, semi=semi, block=block, seed=seed, progress=progress
    )


def _check_units(paired: Paired) -> None:
    if (units := paired.samples.units) < MIN_UNITS:
        raise InputError(f"Intervals need {MIN_UNITS} independent labelled samples, but there are {units}.")


def _targets(
    paired: Paired, sources: Sequence[TargetSource], label: str | None, unchecked: list[str]
) -> list[Target]:
    """The main one, then each other one that differs from it and can be read."""
    main = read_target(sources[0], paired, label)
    targets, has_classes = {main.name: main}, label_classes(paired.samples, label) is not None
    for source in sources[1:]:
        if source.name in targets or (source.of_samples is None and not has_classes):
            continue
        try:
            other = read_target(source, paired, label)
            targets.setdefault(other.name, other)
        except InputError as error:
            unchecked.append(f"The ranking was not checked under the targets {source.name!r}. {error}")
    return list(targets.values())


def _against(
    features: Sequence[Any],
    targets: Sequence[Target],
    rows: np.ndarray | slice,
    codes: np.ndarray,
    block: int | None = None,
) -> Estimate:
    ys = [each.vectors if block else loaded(each.vectors, rows).to(features[0].device) for each in targets]
    return estimate_similarity(features, ys, groups=codes[rows], block=block)


def _checks(
    poolings: Mapping[str, Tensor], targets: Sequence[Target], rows: np.ndarray, codes: np.ndarray
) -> Iterator[tuple[tuple[str, str], Estimate]]:
    """A model's dCor² by pooling and targets. The analysis's own setting comes first."""
    if len(np.unique(codes[rows])) >= INTERVAL_ROWS:
        found = _against(list(poolings.values()), targets, rows, codes)
        yield from (((pooling, targets[0].name), found[at, 0]) for at, pooling in enumerate(poolings))
        yield from (((next(iter(poolings)), each.name), found[0, at]) for at, each in enumerate(targets))


def _compare_probes(
    reader: ModelReadings, probes: Probes, partners: Partners, x: str, y: str, progress: Progress
) -> ProbeComparison:
    first, second = (
        probes.probe(loaded(reader.features(name), reader.probe_rows), partners.fit(name)) for name in (x, y)
    )
    on_both, on_x, on_y = steps(progress, [1, 1, 1])
    both = probes.both(first, second, on_both)
    gains = {
        x: probes.gain(first, second, both, progress=on_x),
        y: probes.gain(second, first, both, progress=on_y),
    }
    of_x, of_y = gains[y].baseline, gains[x].baseline
    alone = {x: Measurement(*probes.score(of_x)), y: Measurement(*probes.score(of_y))}
    lead = Measurement(*probes.difference(probes.merits(of_x) - probes.merits(of_y)))
    return ProbeComparison(x, y, alone, Measurement(*probes.score(both)), lead, gains)
