"""From the models to the layers along a map's two axes."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import get_args

import numpy as np
from torch import Tensor

from dcorlab import stats
from dcorlab.analysis.columns import as_groups
from dcorlab.analysis.comparison.flattened import read_narrowed
from dcorlab.analysis.comparison.layers import PRECOMPUTED, Layer, RowGrouping
from dcorlab.analysis.comparison.zoo import AT_ONCE
from dcorlab.analysis.costs import USUAL_WIDTH, copies_cost, reading_cost
from dcorlab.analysis.failures import check_enough_left, noting_failure
from dcorlab.analysis.paired import Paired
from dcorlab.base.errors import InputError, check_between, check_choice
from dcorlab.base.progress import Progress, reporting_to, steps
from dcorlab.data.samples import MIN_SAMPLES
from dcorlab.data.splits import balanced_order
from dcorlab.features.datasets import shuffled_batches
from dcorlab.features.sources import Array, Arrays, ModelFeatures, loaded
from dcorlab.features.tokens import by_token
from dcorlab.models.modules import EMBEDDING
from dcorlab.specs.analysis import Pooling
from dcorlab.specs.measures import Metric

_SEARCHED_MODELS = 3  # copies show in any model's features


@dataclass(frozen=True, eq=False)
class Sides:
    """Two models' layers. One model's, or those of a zoo, are both `xs` and `ys`."""

    paired: Paired
    models: list[str]
    is_zoo: bool
    xs: list[Layer]
    ys: list[Layer]
    rows: RowGrouping
    pooling: str  # in words
    failed: Mapping[str, str]


@dataclass(frozen=True)
class SideReader:
    layers: Sequence[Sequence[str] | None]  # of each model; empty for the default
    metrics: Sequence[str]
    pooling: str
    flatten_batch: int
    neighbors: int  # that a measure needs of each sample
    exact: bool
    seed: int

    def check(self, count: int) -> None:
        if any(isinstance(named, str) for named in self.layers):
            raise InputError("'layers' needs a list of names for each model, such as [['layer4'], None].")
        for keyword, values in {"layers": self.layers, "metric": self.metrics}.items():
            if len(values) != count:
                raise InputError(f"{keyword!r} needs one for each of the {count} models, not {len(values)}.")
        for each in self.metrics:
            check_choice("metric", each, get_args(Metric))
        check_choice("pooling", self.pooling, (*get_args(Pooling), "tokens"))
        if self.pooling == "flatten":
            check_between("flatten_batch", self.flatten_batch, max(8, self.neighbors + 2))
            if self.exact or PRECOMPUTED in self.metrics:
                option = "'exact'" if self.exact else "precomputed distances"
                raise InputError(f"'pooling: flatten' averages over batches, so it cannot go with {option}.")

    def choose_rows(self, paired: Paired, count: int | None) -> tuple[Paired, list[np.ndarray] | None]:
        """The rows to read, and their batches if they are flattened. No model has run yet."""
        paired = paired.draw(count, self.seed)
        if self.pooling == "tokens":
            paired = _by_token(paired, len(self.layers), count, self.seed)
        self._check_units(paired)
        if self.pooling != "flatten":
            return paired, None
        if (groups := paired.samples.groups) is not None:
            paired = paired.select(self._one_of_each(groups), batched="one sample of each group")
        batches = shuffled_batches(len(paired), self.flatten_batch, self.seed, self._fewest_in_batch)
        return paired, [rows.numpy() for rows in batches]

    def read(
        self, paired: Paired, batches: list[np.ndarray] | None, folder: Path, progress: Progress
    ) -> Sides:
        """One network is in memory at a time, and the features of a large zoo wait in `folder`."""
        models, is_zoo = paired.models[: len(self.layers)], len(self.layers) > 2
        skips_failures = is_zoo and models[0].device is not None  # a job's; arrays in hand raise at once
        if not skips_failures:  # the last model's typo should not wait for the first to run
            models[-1].source.check_layers(self.layers[-1] or ())
        *reading, searching = steps(progress, [*map(reading_cost, models), copies_cost(paired, USUAL_WIDTH)])
        sides: dict[str, list[Layer]] = {}
        failed: dict[str, str] = {}
        searched: list[Layer] = []
        for place, (model, step) in enumerate(zip(models, reading, strict=True)):
            with noting_failure(model, failed) if skips_failures else nullcontext():
                layers, final = self._read_model(model, place, batches, step)
                if len(models) > AT_ONCE:
                    layers = [each.on_disk(folder / f"{place}-{at}.npy") for at, each in enumerate(layers)]
                sides[model.name], searched = layers, [*searched, final][:_SEARCHED_MODELS]
                model.source.release()
        check_enough_left(failed, len(models))

        with reporting_to(searching):
            paired = paired.grouping_copies(
                *(each.read() for each in searched), metric=[each.metric for each in searched]
            )
        self._check_units(paired)
        groups = paired.group_codes
        if batches and paired.samples.units < len(paired):
            batches = self._without_copies(batches, groups)
        xs, *others = [[each for side in sides.values() for each in side]] if is_zoo else sides.values()
        ways = dict.fromkeys(each.facts.get("pooling", "as given") for each in models if each.name in sides)
        pooling = " / ".join(ways) if len(ways) < 3 else "each model's own"
        ys = others[0] if others else xs
        return Sides(paired, list(sides), is_zoo, xs, ys, RowGrouping(groups, batches), pooling, failed)

    def _read_model(
        self, model: ModelFeatures, place: int, batches: list[np.ndarray] | None, progress: Progress
    ) -> tuple[list[Layer], Layer]:
        """Its layers, and the features to look for copies in."""
        metric, is_zoo = self.metrics[place], len(self.layers) > 2
        names = list(dict.fromkeys(self.layers[place] or ([EMBEDDING] if is_zoo else model.blocks)))
        _check_metric(model, names, metric)
        found: Mapping[str, Array]
        if batches:
            found, sketch = read_narrowed(model, names, batches, progress)
        else:
            is_whole = self.exact or metric == PRECOMPUTED or len(model.samples) <= stats.EXACT_ROWS
            found = (model.read if is_whole else model.read_lazily)(names, self.pooling, progress)

        layers = []
        for name, values in found.items():
            title = model.name if len(names) == 1 else f"{name} of {model.name}"
            in_zoo = model.name if len(names) == 1 else f"{model.name}: {name}"
            columns = model.source.columns if name in (EMBEDDING, model.blocks[-1]) else None
            own = _between_samples(model, loaded(values)) if metric == PRECOMPUTED else values
            layers.append(Layer(in_zoo if is_zoo else name, title, lambda own=own: own, metric, columns))  # type: ignore[misc]
        return layers, layers[-1].holding(sketch) if batches else layers[-1]

    @property
    def _fewest_in_batch(self) -> int:
        return max(stats.INTERVAL_ROWS, self.neighbors + 2)

    def _check_units(self, paired: Paired) -> None:
        units, word = paired.samples.units, "samples" if paired.samples.groups is None else "groups"
        if units < MIN_SAMPLES:
            raise InputError(f"A comparison needs at least {MIN_SAMPLES} {word}, and there are {units}.")
        if self.neighbors > units - 2:
            raise InputError(
                f"'k' is {self.neighbors}, but with {units} {word} it can be at most {units - 2}."
            )

    def _one_of_each(self, groups: np.ndarray) -> np.ndarray:
        return np.sort(balanced_order(groups, self.seed)[: groups.max() + 1])

    def _without_copies(self, batches: list[np.ndarray], groups: np.ndarray) -> list[np.ndarray]:
        kept = self._one_of_each(groups)
        thinned = [rows[np.isin(rows, kept)] for rows in batches]
        if usable := [rows for rows in thinned if len(rows) >= self._fewest_in_batch]:
            return usable
        raise InputError("Without their copies, the batches have too few samples. Raise 'flatten_batch'.")


def _by_token(paired: Paired, compared: int, count: int | None, seed: int) -> Paired:
    """Tokens as the rows of the first `compared` models. What is given stays a property of the text."""
    texts, models = paired.samples, paired.models
    if all(model.source.is_file for model in models) and texts.texts is None:
        raise InputError("Tokens cannot be told from features. Pass pooling='tokens' to extract_features.")
    tokens, sources = by_token([model.source for model in models[:compared]], texts, count, seed)
    ids = [f"{texts.ids[row]}:{place}" for row, place in zip(tokens.rows, tokens.positions, strict=True)]
    groups = as_groups(list(map(texts.text, range(len(texts))))) if texts.groups is None else texts.groups
    samples = replace(texts.select(tokens.rows), ids=tuple(ids)).noting(**tokens.facts)
    samples = samples.with_groups(groups[tokens.rows], "since the tokens of a text belong together")
    models = [
        *(
            replace(model, source=source, samples=samples)
            for model, source in zip(models, sources, strict=False)
        ),
        *(model.select(tokens.rows, samples) for model in models[compared:]),
    ]
    return replace(paired, models=models, samples=samples, rows=paired.rows[tokens.rows])


def _check_metric(model: ModelFeatures, names: Sequence[str], metric: str) -> None:
    """On the whole arrays, since a draw of rows is no longer square."""
    if not isinstance(source := model.source, Arrays):
        if metric == PRECOMPUTED:
            raise InputError(f"{model.name} gives features, not precomputed distances. Change its 'metric'.")
        return
    for view in source.views([(name, "auto") for name in names]).values():
        if metric != PRECOMPUTED:
            stats.refuse_distance_matrix(view.array, view.name)
        elif view.shape[1] != len(view.array):
            raise InputError(
                f"{view.name} is {len(view.array):,} × {view.shape[1]:,}; precomputed distances are square."
            )


def _between_samples(model: ModelFeatures, distances: Tensor) -> Tensor:
    """The samples' rows of a matrix of distances, with their columns in the same order."""
    assert isinstance(model.source, Arrays)
    found = distances[:, model.source.rows]
    places = {name: place for place, name in enumerate(model.source.columns or ())}
    if found.diagonal().any() and places.keys() >= set(model.samples.ids):  # a frame that was paired by index
        return distances[:, [places[sample] for sample in model.samples.ids]]
    return found
