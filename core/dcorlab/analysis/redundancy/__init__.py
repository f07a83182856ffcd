"""How far the dimensions of an embedding follow from one another, and which ones are to blame."""

from collections.abc import Mapping, Sequence
from typing import Any

from dcorlab.analysis.costs import USUAL_WIDTH, copies_cost, reading_cost
from dcorlab.analysis.paired import Features, Paired
from dcorlab.analysis.redundancy.findings import MAX_VALUES, Embedding, examine, step_costs
from dcorlab.analysis.redundancy.report import redundancy_report
from dcorlab.base.errors import InputError, check_between, check_choice
from dcorlab.base.progress import Progress, progress_bar, reporting_to, steps
from dcorlab.models.modules import EMBEDDING
from dcorlab.results import Report
from dcorlab.stats import EXACT_ROWS, INTERVAL_ROWS

MAX_DIMENSIONS = 8192


def measure_redundancy(
    z: Features,
    *,
    groups: Any = None,
    names: Sequence[str] | str | None = None,
    columns: Sequence[str] | None = None,
    layer: str = EMBEDDING,
    pooling: str = "auto",
    samples: int | None = None,
    exact: bool = False,
    hidden: int = 32,
    heatmap_dimensions: int = 128,
    seed: int = 0,
    progress: Progress | None = None,
) -> Report:
    """Measure how redundant an embedding is, and name its constant, copied and most dependent dimensions.

    Args:
        z: An [n, ...] array, tensor or frame, or a mapping of layer names to those. It may be on disk.
        groups: [n] values that are equal for samples that are not independent. By default, copies are.
        names: The model's name.
        columns: A name for each dimension. By default a frame's own, or else numbers from 0.
        layer: Which layer of a mapping. By default its `embedding`, or else its last.
        pooling: How a job's network pools that layer. Arrays are taken as they are, so it is refused for
            an array of feature maps.
        samples: Use at most this many rows, drawn at random.
        exact: Use every pair of rows. Otherwise, past 20,000 rows, dCor² comes from shuffled blocks.
        hidden: Hidden units of each two-layer predictor.
        heatmap_dimensions: The Pearson heatmap shows this many dimensions, those that vary most.
        seed: Of the draw, the shuffles and the predictors.
        progress: Called with the share that is done, in place of a progress bar.

    Returns:
        The report of a `dependence` job. `results["pairs"]` lists the most dependent pairs of dimensions.

    Examples:
        >>> import torch
        >>> z = torch.randn(20, 3, generator=torch.Generator().manual_seed(0))
        >>> measure_redundancy(z[:, [0, 1, 2, 1]], columns=list("abcd")).summary["copied_columns"]
        {'d': 'b'}
    """
    check_choice("pooling", pooling, ("auto", "mean", "max", "last"))
    check_between("hidden", hidden, 1, 128)
    check_between("heatmap_dimensions", heatmap_dimensions, 2, 512)
    paired = Paired.of([z], names, groups=groups).draw(samples, seed)
    (model,) = paired.models
    with progress_bar("Measuring redundancy", progress) as advance:
        guessed = sum(step_costs(len(paired), USUAL_WIDTH, exact, hidden))
        reading, examining = steps(advance, [reading_cost(model), guessed])
        read = model.read if len(paired) <= EXACT_ROWS else model.read_lazily
        values = read([layer], pooling, reading)[layer]
        if columns is None:
            given = z.get(layer) if isinstance(z, Mapping) else None
            columns = model.source.columns if layer == EMBEDDING else getattr(given, "columns", None)
        n, d = values.shape
        _check_width(model.name, n, d, columns, exact)
        costs = [copies_cost(paired, d), sum(step_costs(n, d, exact, hidden))]
        searching, examining = steps(examining, costs)
        with reporting_to(searching):
            paired = paired.grouping_copies(values)
        if (units := paired.samples.units) < INTERVAL_ROWS:
            raise InputError(f"There are {units} independent samples; intervals need {INTERVAL_ROWS}.")
        dimensions = list(range(d)) if columns is None else [str(name) for name in columns]
        codes = paired.group_codes if units < len(paired) else None
        embedding = Embedding(model.name, values, dimensions, codes)
        found = examine(embedding, exact, hidden, heatmap_dimensions, seed, examining)
    how = {"layer": model.facts.get(layer, layer), "pooling": model.facts.get("pooling", pooling)}
    return paired.describe(redundancy_report(found, how))


def _check_width(name: str, n: int, d: int, columns: Sequence[str] | None, exact: bool) -> None:
    if not 2 <= d <= MAX_DIMENSIONS:
        raise InputError(f"The width of {name} is {d}; it must be 2 to {MAX_DIMENSIONS:,} dimensions.")
    if exact and n * d > MAX_VALUES:
        raise InputError(
            f"With the {d:,} dimensions of {name}, 'exact' takes at most {MAX_VALUES // d:,} samples. "
            "Lower 'samples', or leave 'exact' off."
        )
    if columns is not None and len(columns) != d:
        raise InputError(f"'columns' has {len(columns)} names, but {name} has {d} dimensions.")
