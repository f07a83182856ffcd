"""How far the dimensions of an embedding follow from one another, and which ones are to blame."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd
import torch

from dcorlab.analysis.arguments import Arguments, Features, check_fields, final_layer
from dcorlab.analysis.redundancy._report import Embedding, combine_reports, report_on
from dcorlab.analysis.redundancy.linear import effective_rank, live_dimensions, mean_absolute_pearson, pearson
from dcorlab.analysis.uncertain import without_repeat_warnings
from dcorlab.base.errors import InputError
from dcorlab.base.progress import Progress, progress_bar
from dcorlab.results import Report
from dcorlab.specs.dependence import DependenceSpec
from dcorlab.stats._jackknife import INTERVAL_ROWS

__all__ = [
    "combine_reports",
    "effective_rank",
    "live_dimensions",
    "mean_absolute_pearson",
    "measure_redundancy",
    "pearson",
]

MAX_DIMENSIONS = 8192
MAX_VALUES = 2**25


def measure_redundancy(
    z: Features,
    *,
    groups: Any = None,
    names: Sequence[str] | str | None = None,
    columns: Sequence[str] | None = None,
    progress: Progress | None = None,
    **fields: Any,
) -> Report:
    """Measure how redundant an embedding is, and name its dead, copied and most dependent dimensions.

    Args:
        z: An [n, ...] array, tensor or frame, or a mapping of layer names to those.
        groups: [n] values that are equal for samples that are not independent.
        names: The model's name.
        columns: A name for each dimension. By default a frame's own, or else numbers from 0.
        progress: Called with the share that is done, in place of a progress bar.
        **fields: Those of a `dependence` job: `layer`, `samples`, `hidden`, `heatmap_dimensions`, `seed`.

    Returns:
        The report of a `dependence` job. `results["pairs"]` lists the most dependent pairs of dimensions.

    >>> z = torch.randn(20, 3, generator=torch.Generator().manual_seed(0))
    >>> measure_redundancy(z[:, [0, 1, 2, 1]], columns=list("abcd")).summary["copied_columns"]
    {'d': 'b'}
    """
    spec = check_fields(DependenceSpec, fields)
    given = Arguments.read([z], names, groups=groups).sample(spec.samples, spec.seed)
    ((name, values),) = given.embeddings(spec.layer).items()
    layer = spec.layer if spec.layer in given.models[name] else final_layer(given.models[name])
    frame = z if not isinstance(z, Mapping) else {str(key): part for key, part in z.items()}[layer]
    if columns is None and isinstance(frame, pd.DataFrame):
        columns = list(frame.columns)
    codes = None if given.groups is None else torch.from_numpy(given.groups)
    embedding = Embedding(name, layer, values, None if columns is None else list(map(str, columns)), codes)
    _check_size(embedding)
    with progress_bar("Measuring redundancy", progress) as advance, without_repeat_warnings():
        return given.finish(report_on(embedding, spec, advance))


def _check_size(embedding: Embedding) -> None:
    name, (n, d) = embedding.name, embedding.values.shape
    if embedding.units < INTERVAL_ROWS:
        unit = "samples" if embedding.groups is None else "groups"
        raise InputError(f"There are {embedding.units} {unit}; intervals need at least {INTERVAL_ROWS}.")
    if not 2 <= d <= MAX_DIMENSIONS:
        raise InputError(f"The width of {name} is {d}; it must be 2 to {MAX_DIMENSIONS} dimensions.")
    if n * d > MAX_VALUES:
        raise InputError(f"With the {d} dimensions of {name}, 'samples' can be at most {MAX_VALUES // d}.")
    if embedding.columns is not None and len(embedding.columns) != d:
        raise InputError(f"'columns' has {len(embedding.columns)} names, but {name} has {d} dimensions.")
