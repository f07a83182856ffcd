"""What changed between a model and its replacement, and whether that matters."""

from collections.abc import Mapping, Sequence
from typing import Any

from dcorlab import stats
from dcorlab.analysis.columns import label_columns
from dcorlab.analysis.costs import USUAL_WIDTH, copies_cost, reading_cost
from dcorlab.analysis.diff.changes import measure_changes
from dcorlab.analysis.diff.layers import shared_layers
from dcorlab.analysis.diff.report import diff_report
from dcorlab.analysis.diff.slices import MAX_VALUES, as_slices
from dcorlab.analysis.neighbors.search import MAX_K, search_cost
from dcorlab.analysis.paired import Features, Paired
from dcorlab.base.errors import InputError, check_between
from dcorlab.base.progress import Progress, progress_bar, reporting_to, steps
from dcorlab.base.requirements import Requirement
from dcorlab.data.samples import LabelColumn, Samples
from dcorlab.features.sources import Array
from dcorlab.results import Report


def diff(
    before: Features,
    after: Features,
    *,
    labels: Any = None,
    slices: Mapping[str, Any] | Sequence[str] | None = None,
    groups: Any = None,
    ids: Any = None,
    k: int = 10,
    require: Sequence[str] | str = (),
    names: Sequence[str] | None = None,
    texts: Any = None,
    label: str | None = None,
    pooling: str = "auto",
    samples: int | None = None,
    exact: bool = False,
    seed: int = 0,
    progress: Progress | None = None,
) -> Report:
    """Say where a model changed, for which samples, whether that matters, and whether its index can stay.

    Args:
        before: The old features: an [n, ...] array, tensor or frame, or a mapping of layer names to those.
        after: The new features of the same samples. Layers are matched by name.
        labels: [n] classes or measurements, or a mapping or frame of such columns. The change in held-out
            accuracy is measured on the first, and each column of classes is a slice too.
        slices: A mapping or frame of [n] columns whose values are looked at one by one. A column of
            measurements is cut into quarters. In a job, the names of the data's own columns.
        groups: [n] values that are equal for samples that are not independent. A sample's own group is
            never among its neighbours. By default, copies are groups.
        ids: [n] names of the samples. By default a frame's index, or the row numbers.
        k: How many nearest neighbours, by cosine, a search returns.
        require: Conditions on the summary, such as `"drop_in_recall>=0.9"`. `summary["passed"]` says
            whether all hold.
        names: The two models' names.
        texts: [n] sentences to show in the gallery.
        label: The column of `labels` to measure accuracy on, and to draw `samples` evenly from.
        pooling: How a job's model turns a layer into a vector. Arrays are flattened, and refuse any other.
        samples: Use at most this many. By default all.
        exact: Use every pair and every query. Otherwise, past 20,000 rows, dCor² comes from shuffled blocks
            and a random sample of queries searches the whole index.
        seed: Of everything that is drawn.
        progress: Called with the share that is done, in place of a progress bar.

    Returns:
        A report whose `summary` has `similarity`, `cosine`, `neighbors_kept`, `drop_in_recall`,
        `aligned_recall` and `first_changed_layer`. `files["alignment.npy"]` holds the linear map.

    Examples:
        >>> import numpy as np
        >>> old = np.random.default_rng(0).normal(size=(200, 8))
        >>> summary = diff(old, -old).summary
        >>> summary["neighbors_kept"], summary["drop_in_recall"], summary["aligned_recall"]
        (1.0, 0.0, 1.0)
    """
    check_between("k", k, 1, MAX_K)
    required = [Requirement.parse(text) for text in ([require] if isinstance(require, str) else require)]
    paired = Paired.of(
        [before, after],
        ("the old model", "the new model") if names is None else names,
        labels=labels,
        groups=groups,
        ids=ids,
        texts=texts,
        others=label_columns(slices) if hasattr(slices, "items") else {},
    )
    paired = paired.unseen().draw(samples, seed, label)
    columns = _slice_columns(paired.samples, [str(name) for name in (() if slices is None else slices)])
    scored = _scored_column(paired.samples, label)
    if scored and not paired.samples.is_unseen.all():
        flattered = "not measured, since a model was trained on nearly all of these samples"
        paired, scored = paired.with_samples(paired.samples.noting(accuracy=flattered)), ""

    with progress_bar("Comparing before and after", progress) as advance:
        *reading, grouping, measuring = steps(
            advance,
            [
                *map(reading_cost, paired.models),
                copies_cost(paired, USUAL_WIDTH),
                3 + 8 * search_cost(len(paired)),
            ],
        )
        wanted = shared_layers(*paired.models)
        old, new = (
            model.read_lazily(wanted, pooling, step)
            for model, step in zip(paired.models, reading, strict=True)
        )
        layers = {name: (old[name], new[name]) for name in wanted}
        if set(paired.models[0].blocks) != set(paired.models[1].blocks):
            layers = _of_equal_width(layers)
        for name, values in zip(paired.names, layers[wanted[-1]], strict=True):
            stats.refuse_distance_matrix(values, name)
        with reporting_to(grouping):
            paired = paired.grouping_copies(*layers[wanted[-1]])
        if (units := paired.samples.units) < (needed := max(stats.INTERVAL_ROWS, k + 2)):
            raise InputError(
                f"With 'k' at {k}, a diff needs {needed} independent samples. There are {units}."
            )
        target = paired.samples.target(scored) if scored else None
        changes = measure_changes(layers, paired.samples, target, columns, k, exact, seed, measuring)
    return paired.describe(diff_report(changes, paired.samples, paired.names, scored, required))


def _scored_column(samples: Samples, label: str | None) -> str:
    """Empty if there is no label."""
    has_label = label is not None or (samples.has_default_label and (samples.labels or samples.quantities))
    return samples.column_name(label) if has_label else ""


def _slice_columns(samples: Samples, named: Sequence[str]) -> dict[str, LabelColumn]:
    labels = {name: column for name, column in samples.labels.items() if len(column.classes) <= MAX_VALUES}
    return labels | {name: as_slices(name, samples.any_column(name)) for name in named}


def _of_equal_width(layers: dict[str, tuple[Array, Array]]) -> dict[str, tuple[Array, Array]]:
    """Two architectures may use one name for unrelated layers. The last is compared whatever its widths."""
    last = list(layers)[-1]
    return {name: (a, b) for name, (a, b) in layers.items() if name == last or a.shape[1] == b.shape[1]}
