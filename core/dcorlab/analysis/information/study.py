"""The course of an information analysis: each model on its own, then the leading ones together."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
from itertools import chain, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dcorlab.analysis.columns import as_groups
from dcorlab.analysis.failures import check_enough_left, noting_failure
from dcorlab.analysis.information.estimates import estimate_in_batches, estimate_information
from dcorlab.analysis.information.findings import DETAILED_MODELS, Contest, Findings, Measured, Settings
from dcorlab.analysis.information.partners import Partners
from dcorlab.analysis.information.plan import Plan
from dcorlab.analysis.information.reading import Reader
from dcorlab.analysis.information.targets import Target, TargetSource, label_classes, read_target
from dcorlab.analysis.paired import Paired
from dcorlab.base.errors import InputError
from dcorlab.base.progress import Progress, reporting_to, steps
from dcorlab.features.sources import Array, ModelFeatures, loaded
from dcorlab.results import Measurement
from dcorlab.stats import INTERVAL_ROWS, Estimate, block_size, estimate_similarity
from dcorlab.stats.probes import Probes

MIN_UNITS = 8


def investigate(
    paired: Paired, sources: Sequence[TargetSource], settings: Settings, progress: Progress
) -> Findings:
    """`sources` are those of the targets, and then of the others that the ranking is checked under."""
    _check_units(paired)
    block = None if settings.exact or settings.batch_size else block_size(len(paired))
    reader = Reader(paired, settings, block_size(len(paired)) is not None and not settings.exact, [])
    target, *others = _targets(paired, sources, settings.label, reader.unchecked)
    plan = Plan(progress, paired, settings, block, target.vectors.shape[1])
    failed: dict[str, str] = {}

    def readable() -> Iterator[tuple[ModelFeatures, Array, dict[str, Tensor]]]:
        for model in reader.paired.models:
            found = None
            with noting_failure(model, failed) if len(paired.models) > 2 else nullcontext():
                found = reader.read(model, plan.reading(model))
                model.source.release()
            if found:
                yield model, *found

    remaining = readable()
    first_two = list(islice(remaining, 2))
    check_enough_left(failed, len(paired.models))
    plan.width = sum(values.shape[1] for _, values, _ in first_two) // 2
    _check_units(paired := paired.grouping_copies(*(values for _, values, _ in first_two)))
    codes = np.arange(len(paired)) if paired.samples.groups is None else as_groups(paired.samples.groups)
    probed = reader.rows(settings.probe_samples)
    wanted = (
        loaded(target.vectors, probed) if target.classes is None else torch.from_numpy(target.classes[probed])
    )
    probes = Probes(wanted, codes[probed], settings.seed, len(probed))

    with TemporaryDirectory() as folder:
        partners, measured, models = Partners(probes, Path(folder)), {}, {}
        for model, values, poolings in chain(first_two, remaining):
            probing, sweeping = plan.measuring()
            partners.add(model.name, fit := probes.probe(loaded(values, probed), progress=probing).fit)
            alone = Measurement(0.0, 0.0, 0.0)  # until they are measured together
            if len(paired.models) > DETAILED_MODELS:  # it decides which of them are
                with reporting_to(sweeping):
                    alone = Measurement.of(_against([values], [target], slice(None), codes, block)[0, 0])
            checks = dict(_checks(poolings, [target, *others], reader.check_rows, codes))
            models[model.name], measured[model.name] = (
                model,
                Measured(alone, checks, Measurement(*probes.score(fit))),
            )

        leading = sorted(measured, key=lambda name: -measured[name].dcor_sq.value)
        chosen = list(dict.fromkeys([*list(measured)[:2], *leading]))[:DETAILED_MODELS]
        names = [name for name in measured if name in chosen]
        if settings.batch_size:
            batches = reader.batches([models[name] for name in names], codes, plan.comparing())
            information = estimate_in_batches(batches, target.vectors, codes, settings.semi, settings.seed)
        else:
            information = estimate_information(
                [reader.features(models[name]) for name in names],
                target.vectors,
                groups=codes,
                semi=settings.semi,
                block=block,
                seed=settings.seed,
                progress=plan.comparing(),
            )
        for at, name in enumerate(names if len(paired.models) <= DETAILED_MODELS else ()):
            measured[name] = measured[name]._replace(dcor_sq=Measurement.of(information.alone[at]))
        ranking = sorted(measured, key=lambda name: -measured[name].dcor_sq.value)

        pairs = list(dict.fromkeys([tuple(names[:2]), tuple(sorted(ranking[:2], key=names.index))]))
        contests = [
            _contest(
                probes,
                partners,
                {name: loaded(reader.features(models[name]), probed) for name in pair},
                advance,
            )
            for pair, advance in zip(pairs, steps(plan.rest(), [1] * len(pairs)), strict=True)
        ]
        best = partners.most_useful() if len(measured) > 2 else {}
    progress(1.0)
    return Findings(
        paired=paired,
        settings=settings,
        target=target,
        block=block,
        metric=probes.metric,
        probed=len(probed),
        checked=len(reader.check_rows),
        measured=measured,
        ranking=ranking,
        names=names,
        information=information,
        contests=contests,
        partners=best,
        failed=failed,
        unchecked=reader.unchecked,
    )


def _check_units(paired: Paired) -> None:
    if (units := paired.samples.units) < MIN_UNITS:
        raise InputError(f"Intervals need {MIN_UNITS} independent labelled samples, but there are {units}.")


def _targets(
    paired: Paired, sources: Sequence[TargetSource], label: str | None, unchecked: list[str]
) -> list[Target]:
    """The main one, then each other one that differs from it and can be read."""
    main = read_target(sources[0], paired, label)
    targets = {main.name: main}
    for source in sources[1:]:
        if source.name in targets or (
            source.of_samples is None and label_classes(paired.samples, label) is None
        ):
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


def _contest(
    probes: Probes, partners: Partners, features: Mapping[str, Tensor], progress: Progress
) -> Contest:
    x, y = features
    first, second = (probes.probe(values, partners.fit(name)) for name, values in features.items())
    on_both, on_x, on_y = steps(progress, [1, 1, 1])
    both = probes.both(first, second, on_both)
    gains = {
        x: probes.gain(first, second, both, progress=on_x),
        y: probes.gain(second, first, both, progress=on_y),
    }
    of_x, of_y = gains[y].baseline, gains[x].baseline
    alone = {x: Measurement(*probes.score(of_x)), y: Measurement(*probes.score(of_y))}
    lead = Measurement(*probes.difference(probes.merits(of_x) - probes.merits(of_y)))
    return Contest(x, y, alone, Measurement(*probes.score(both)), lead, gains)
