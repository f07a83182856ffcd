"""What one model knows about the targets that another does not."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from dcorlab.analysis.arguments import (
    Arguments,
    Features,
    as_classes,
    as_flags,
    as_rows,
    as_texts,
    check_fields,
    check_rows,
)
from dcorlab.analysis.information.estimates import Information, estimate_information
from dcorlab.analysis.information.question import ONEHOT, TEXT_ENCODERS, Question, labelled, one_hot, unseen
from dcorlab.analysis.information.study import HeldFeatures, investigate
from dcorlab.base.errors import InputError, did_you_mean
from dcorlab.base.progress import Progress, progress_bar
from dcorlab.data.samples import LabelColumn
from dcorlab.models.class_names import distinct_words, encode_text
from dcorlab.models.names import is_hub_id
from dcorlab.results import Report
from dcorlab.specs.information import InformationSpec

__all__ = ["Information", "estimate_information", "measure_information"]


def measure_information(
    x: Features,
    y: Features,
    targets: Any,
    *,
    others: Sequence[Features] = (),
    names: Sequence[str] | None = None,
    labels: Any = None,
    groups: Any = None,
    trained_on: Any = None,
    ids: Any = None,
    other_targets: Mapping[str, Any] | Sequence[str] = (),
    progress: Progress | None = None,
    **fields: Any,
) -> Report:
    """Measure how closely two models follow the targets, and what each adds to the other when held out.

    Args:
        x, y: [n, ...] arrays, tensors or frames. Of a mapping of layers, `embedding` or the last is used.
        targets: [n] words or integers, which are classes; None is unlabelled. Floats, [n] or [n, d], are
            quantities. With `labels`, it may name a text encoder for the class names, such as "minilm".
        others: More models to rank.
        names: A name for each model.
        labels: [n] classes, where `targets` are vectors or an encoder's name.
        groups: [n] values that are equal for samples that are not independent.
        trained_on: [n] booleans that mark what a model was trained on. Those samples are left out.
        ids: [n] names of the samples. By default their row numbers.
        other_targets: Targets to check the ranking under: encoders' names, or a mapping of targets.
        progress: Called with the share that is done, in place of a progress bar.
        **fields: Those of an `information` job, such as `semi`, `samples`, `probe_samples` and `seed`.

    Returns:
        The report of an `information` job. `summary["probes"]` has what each adds, with intervals.

    >>> labels = torch.arange(60) % 3
    >>> x, y = torch.randn(2, 60, 4, generator=torch.Generator().manual_seed(0))
    >>> report = measure_information(x + 5 * labels[:, None], y, labels, names=["new", "old"])
    >>> report.summary["verdict"].partition(":")[0]
    'new knows more about the labels than old'
    """
    spec = check_fields(InformationSpec, fields, models=2 + len(others))
    if _are_classes(targets):
        if labels is not None:
            raise InputError("'targets' are classes already, so leave out 'labels'.")
        labels, targets = targets, ONEHOT
    given = Arguments.read([x, y, *others], names, labels=labels, groups=groups)
    n = len(given)
    seen = np.zeros(n, dtype=bool) if trained_on is None else as_flags(trained_on, "trained_on", n)
    rows = unseen(seen, given.groups, given.warnings)
    given = (given.select(rows) if len(rows) < n else given).sample(spec.samples, spec.seed, spec.label)
    if isinstance(targets, str) and given.labels:
        rows = labelled(given.column(spec.label).codes, "'targets'", given.warnings)
        given = given.select(rows) if len(rows) < len(given) else given
    column = given.column(spec.label) if given.labels else None

    name = targets if isinstance(targets, str) else "as given"
    if not isinstance(other_targets, Mapping):
        other_targets = {other: other for other in other_targets}
    question = Question(
        spec,
        _vectors(targets, "targets", column, given.rows, n),
        name,
        np.array(as_texts(range(n) if ids is None else ids, "ids", n), dtype=object)[given.rows].tolist(),
        column,
        (spec.label or next(iter(given.labels))) if column else None,
        given.groups,
        {
            key: _vectors(value, key, column, given.rows, n)
            for key, value in other_targets.items()
            if key != name
        },
    )
    with progress_bar("Measuring information", progress) as advance:

        def stage(message: str, start: float, end: float) -> Progress:
            advance(start)
            return lambda done: advance(start + (end - start) * done)

        memorizers = ["A model"] if seen[given.rows].any() else []
        report = investigate(question, HeldFeatures(given.embeddings()), stage, memorizers)
    for owner, facts in given.facts.items():
        report.describe(owner, facts)
    report.warn(*given.warnings)
    return report


def _are_classes(targets: Any) -> bool:
    """Whether this is one column of anything but floats."""
    if isinstance(targets, str):
        return False
    if isinstance(targets, Tensor):
        return not targets.is_floating_point() and targets.shape[1:].numel() == 1
    if isinstance(targets, pd.DataFrame):
        return targets.shape[1] == 1 and _are_classes(targets.iloc[:, 0])
    if isinstance(targets, pd.Series | pd.Categorical):
        return not pd.api.types.is_float_dtype(targets.dtype)
    if isinstance(targets, list | tuple) and targets and isinstance(targets[0], Tensor):
        return _are_classes(targets[0][None])
    values = np.asarray(targets, dtype=None if hasattr(targets, "dtype") else object)
    if values.ndim == 0 or values.size != len(values):
        return False
    return pd.api.types.infer_dtype(values.ravel()) not in ("floating", "mixed-integer-float")


def _vectors(targets: Any, name: str, column: LabelColumn | None, rows: np.ndarray, n: int) -> Tensor:
    """[rows, d], from an encoder's name, [n] classes or [n, ...] quantities."""
    if not isinstance(targets, str):
        if _are_classes(targets):
            own = as_classes(targets, name)
            vectors = one_hot(own)[own.codes] * torch.from_numpy(own.codes >= 0)[:, None]
        else:
            vectors = as_rows(targets, name)
        check_rows(name, len(vectors), n, "x")
        return vectors[rows]
    if targets != ONEHOT and targets not in TEXT_ENCODERS and not is_hub_id(targets):
        raise InputError(f"Unknown targets {targets!r}.{did_you_mean(targets, [ONEHOT, *TEXT_ENCODERS])}")
    if column is None or (column.codes < 0).any():
        raise InputError(f"The targets {targets!r} stand for classes, so every sample needs one in 'labels'.")
    if targets == ONEHOT:
        return one_hot(column)[column.codes]
    return encode_text(distinct_words(column.classes), TEXT_ENCODERS.get(targets, targets))[column.codes]
