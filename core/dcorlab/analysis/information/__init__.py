"""What one model knows about the targets that another does not."""

from collections.abc import Mapping, Sequence
from typing import Any

from dcorlab.analysis.information.findings import DETAILED_MODELS, InformationSettings
from dcorlab.analysis.information.report import information_report
from dcorlab.analysis.information.study import investigate
from dcorlab.analysis.information.targets import choose_samples, pair_with_targets
from dcorlab.analysis.paired import Features
from dcorlab.base.errors import InputError, check_between, check_choice
from dcorlab.base.progress import Progress, progress_bar
from dcorlab.results import Report

_POOLINGS = ("auto", "mean", "max", "last", "flatten", "flatten_maps")


def measure_information(
    x: Features,
    y: Features,
    targets: Any,
    *,
    others: Sequence[Features] = (),
    names: Sequence[str] | None = None,
    labels: Any = None,
    label: str | None = None,
    groups: Any = None,
    trained_on: Any = None,
    ids: Any = None,
    other_targets: Mapping[str, Any] | Sequence[Any] = (),
    pooling: str = "auto",
    other_poolings: Sequence[str] = (),
    semi: bool = False,
    statistic_batch_size: int | None = None,
    samples: int | None = None,
    check_samples: int = 512,
    probe_samples: int = 5000,
    exact: bool = False,
    seed: int = 0,
    progress: Progress | None = None,
) -> Report:
    """Measure how closely two models follow the targets, and what each adds to the other when held out.

    Args:
        x: An [n, ...] array, tensor or frame, which may be on disk. Of a mapping of layers, `embedding` or
            the last is used.
        y: The other model's, of the same samples.
        targets: [n] words or integers, which are classes; None is unlabelled. Floats, [n] or [n, d], are
            quantities. With `labels`, it may name a text encoder for the class names, such as "minilm".
        others: More models to rank.
        names: A name for each model.
        labels: [n] classes, or a mapping or frame of such, where `targets` are vectors or an encoder's name.
        label: Which column of `labels`. By default the first.
        groups: [n] values that are equal for samples that are not independent. By default, copies are.
        trained_on: [n] booleans that mark what a model was trained on. Those samples are left out.
        ids: [n] names of the samples. By default a frame's index, or the row numbers.
        other_targets: Targets to check the ranking under: encoders' names, or a mapping of targets.
        pooling: How a job's networks pool their last feature map. Arrays are taken as they are, so only
            "flatten" applies to an array of feature maps.
        other_poolings: Poolings of a job's networks to check the ranking under. Refused for arrays.
        semi: In partial dCor², remove the other model from the first only, and not from the targets.
        statistic_batch_size: Average dCor² over shuffled batches of this size, as Zhen et al. (2022) do.
        samples: Use at most this many rows, drawn evenly from the classes.
        check_samples: The checks of the ranking use at most this many of them.
        probe_samples: The held-out probes use at most this many of them.
        exact: Use every pair of rows. Otherwise, past 20,000 rows, dCor² comes from shuffled blocks.
        seed: Of the draws, the folds and the shuffles.
        progress: Called with the share that is done, in place of a progress bar.

    Returns:
        The report of an `information` job. `summary["probes"]` has what each adds, with intervals.

    Examples:
        >>> import torch
        >>> labels = torch.arange(60) % 3
        >>> x, y = torch.randn(2, 60, 4, generator=torch.Generator().manual_seed(0))
        >>> report = measure_information(x + 5 * labels[:, None], y, labels, names=["new", "old"])
        >>> report.summary["adds_information"]
        ['new']
    """
    for each in (pooling, *other_poolings):
        check_choice("pooling", each, _POOLINGS)
    check_between("check_samples", check_samples, 8, 10_000)
    check_between("probe_samples", probe_samples, 100, 50_000)
    if statistic_batch_size is not None:
        check_between("statistic_batch_size", statistic_batch_size, 8, 8192)
        if 2 + len(others) > DETAILED_MODELS:
            raise InputError(f"'statistic_batch_size' takes at most {DETAILED_MODELS} models.")
    paired, sources = pair_with_targets(
        [x, y, *others],
        names,
        targets,
        other_targets,
        labels=labels,
        groups=groups,
        trained_on=trained_on,
        ids=ids,
    )
    if other_poolings and all(model.source.is_file for model in paired.models):
        raise InputError(
            "'other_poolings' needs networks to run. Features that are given are pooled already."
        )
    paired = choose_samples(paired, sources[0], label, samples, seed)
    settings = InformationSettings(
        label, pooling, other_poolings, semi, statistic_batch_size, check_samples, probe_samples, exact, seed
    )
    with progress_bar("Measuring information", progress) as advance:
        return information_report(investigate(paired, sources, settings, advance))
