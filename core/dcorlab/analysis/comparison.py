"""Every layer against every layer: a heatmap with intervals and p-values that hold for the whole map."""

import random
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from dcorlab import stats
from dcorlab.features.extraction import extract_features
from dcorlab.models.layouts import Pooling
from dcorlab.results import Cell, Matrix, PairDistances, Table
from dcorlab.stats._correlation import check_measure
from dcorlab.stats._independence import PERMUTED_ROWS, chi_square_p_values
from dcorlab.stats._jackknife import INTERVAL_ROWS

Layers = Mapping[str, Tensor]

_PAIRS = 1000
_ENTRIES_AT_ONCE = 2**22


class _Wording(NamedTuple):
    estimator: str
    symbol: str
    reading: str
    lowest: float = -1.0


_SAME = "1 is the same geometry up to rotation and scale"
_MEASURES = {
    "dcor": _Wording("unbiased squared distance correlation", "R²", f"{_SAME}, 0 is independence."),
    "cka_linear": _Wording("unbiased linear CKA", "CKA", f"{_SAME}, 0 is no linear relation."),
    "cka_rbf": _Wording("unbiased RBF CKA at the median distance", "CKA", f"{_SAME}, 0 is independence."),
    "mutual_knn": _Wording(
        "mutual nearest-neighbour overlap", "Overlap", "The share of nearest neighbours that agree.", 0.0
    ),
}


@dataclass(frozen=True)
class Settings:
    measure: stats.Measure = "dcor"
    k: int = 10
    permutations: int = 999
    seed: int = 0

    @property
    def min_rows(self) -> int:
        return max(INTERVAL_ROWS, self.k + 2) if self.measure == "mutual_knn" else INTERVAL_ROWS


@dataclass(frozen=True)
class Comparison:
    settings: Settings
    n: int
    rows: list[str]
    columns: list[str]
    within: bool  # the rows and the columns are the same layers
    values: Tensor
    estimate: stats.Estimate | None  # None with four samples
    test: stats.IndependenceTest | None
    constant_rows: list[str]
    constant_columns: list[str]
    distances: PairDistances

    def matrix(self, title: str, row_title: str, column_title: str, **method: Cell) -> Matrix:
        measure = _MEASURES[self.settings.measure]
        ends = self.estimate.interval() if self.estimate else ()
        low, high = [end.clamp(measure.lowest, 1).tolist() for end in ends] or (None, None)
        return Matrix(
            title=title,
            caption=f"{measure.reading} Values depend on data and pooling, and say nothing of accuracy.",
            method=self._method() | self._uncertainty() | method,
            rows=self.rows,
            columns=self.columns,
            values=self.values.clamp(-1, 1).tolist(),
            low=low,
            high=high,
            p_values=self.test.p_value.tolist() if self.test else None,
            row_title=row_title,
            column_title=column_title,
            value_title=measure.symbol,
            value_range=(min(0.0, self.values.min().item()), 1.0),
            constant_rows=self.constant_rows,
            constant_columns=self.constant_columns,
        )

    def closest(self, unit: str, **method: Cell) -> Table | None:
        """Each row's two most similar columns, and whether the data can tell them apart."""
        candidates = self.values.clone().fill_diagonal_(-torch.inf) if self.within else self.values
        if self.estimate is None or len(self.columns) - self.within < 2:
            return None
        table: list[list[Cell]] = []
        for row, (best, second) in enumerate(candidates.topk(2).indices.tolist()):
            if self.rows[row] not in self.constant_rows:
                lead = self.estimate[row, best] - self.estimate[row, second]
                numbers = [number.item() for number in (lead.value, *lead.interval())]
                value = self.values[row, best].item()
                table.append([self.rows[row], self.columns[best], value, self.columns[second], *numbers])
        return Table(
            title=f"Closest match of each {unit}",
            caption="Where the lead's 95% interval includes 0, the two are not clearly different. "
            "They were picked as the top two, which flatters the lead.",
            method=self._method() | {"interval": "95%, paired jackknife"} | method,
            columns=[unit, "closest", "value", "next", "lead", "lead low", "lead high"],
            rows=table,
        )

    def _method(self) -> dict[str, Cell]:
        method: dict[str, Cell] = {"estimator": _MEASURES[self.settings.measure].estimator, "n": self.n}
        if self.settings.measure == "mutual_knn":
            method["k"] = self.settings.k
        return method

    def _uncertainty(self) -> dict[str, Cell]:
        method: dict[str, Cell] = {"interval": "95%, jackknife" if self.estimate else "none: too few samples"}
        if self.test and self.test.method == "permutation":
            method["p_values"] = f"{self.settings.permutations} permutations shared by all cells (max-T)"
        elif self.test:
            method["p_values"] = "chi-square, Bonferroni over all cells"
        return method


def compare_models(
    first: nn.Module,
    second: nn.Module,
    loader: Iterable[Any],
    second_loader: Iterable[Any] | None = None,
    *,
    layers: tuple[Sequence[str] | None, Sequence[str] | None] = (None, None),
    pooling: Pooling = "auto",
    measure: stats.Measure = "dcor",
    k: int = 10,
    permutations: int = 999,
    seed: int = 0,
) -> Matrix:
    """Every block of `first` against every block of `second`, with intervals and p-values.

    Give `second_loader` if the models need different preprocessing; it must hold the same samples in the
    same order. All features are held in memory, and compared on the first model's device.
    """
    check_measure(measure)
    device = next(first.parameters(), torch.empty(0)).device
    xs = extract_features(first, loader, layers[0], pooling)
    ys = extract_features(second, loader if second_loader is None else second_loader, layers[1], pooling)
    xs, ys = ({name: values.to(device) for name, values in side.items()} for side in (xs, ys))
    comparison = compare_layers(xs, ys, Settings(measure, k, permutations, seed))
    return comparison.matrix("Layer similarity", type(first).__name__, type(second).__name__, pooling=pooling)


def compare_layers(xs: Layers, ys: Layers, settings: Settings, pairs: int = _PAIRS) -> Comparison:
    """Over the whole sample. Pass one mapping twice to compare its layers with each other."""
    n = len(next(iter(xs.values())))
    estimate = (
        stats.estimate_similarity(xs, ys, settings.measure, k=settings.k) if n >= INTERVAL_ROWS else None
    )
    values = estimate.value if estimate else stats.similarity_matrix(xs, ys, settings.measure, k=settings.k)
    return Comparison(
        settings=settings,
        n=n,
        rows=list(xs),
        columns=list(ys),
        within=xs is ys,
        values=values,
        estimate=estimate,
        test=_test(xs, ys, values, n, settings),
        constant_rows=_constant(xs),
        constant_columns=_constant(ys),
        distances=_pair_distances(xs, ys, min(pairs, n * (n - 1) // 2), settings.seed),
    )


def compare_batches(batches: Iterable[tuple[Layers, Layers]], n: int, settings: Settings) -> Comparison:
    """The mean over disjoint shuffled batches of `n` samples in all. It keeps none of their features."""
    parts: list[Comparison] = []
    tested: Tensor | None = None
    for index, (xs, ys) in enumerate(batches):
        size = len(next(iter(xs.values())))
        part = compare_layers(xs, ys, replace(settings, seed=settings.seed + index), -(-_PAIRS * size // n))
        if part.test and part.test.permuted is not None:
            # Permuting within every batch gives the null distribution of their mean.
            share = torch.cat([part.test.statistic[None], part.test.permuted]) * size / n
            tested = share if tested is None else tested + share
        parts.append(replace(part, test=None))

    last = parts[-1]
    estimates = [part.estimate for part in parts if part.estimate]
    return replace(
        last,
        settings=settings,
        n=n,
        values=torch.stack([part.values * part.n / n for part in parts]).sum(dim=0),
        estimate=stats.mean_of_batches(estimates) if len(estimates) == len(parts) else None,
        test=None if tested is None else stats.IndependenceTest.from_permutations(tested[0], tested[1:]),
        constant_rows=[name for name in last.rows if all(name in p.constant_rows for p in parts)],
        constant_columns=[name for name in last.columns if all(name in p.constant_columns for p in parts)],
        distances=PairDistances(
            rows={name: [d for p in parts for d in p.distances.rows[name]] for name in last.rows},
            columns={name: [d for p in parts for d in p.distances.columns[name]] for name in last.columns},
        ),
    )


def narrow(layers: Layers) -> Layers:
    """A batch of n rows in at most n coordinates that keep its distances, so wide layers are read once."""
    return {name: _with_same_distances(values) for name, values in layers.items()}


def _test(
    xs: Layers, ys: Layers, values: Tensor, n: int, settings: Settings
) -> stats.IndependenceTest | None:
    if not settings.permutations:
        return None
    if n <= PERMUTED_ROWS:
        return stats.similarity_test(
            xs, ys, settings.measure, permutations=settings.permutations, seed=settings.seed, k=settings.k
        )
    if settings.measure == "mutual_knn":  # it has no chi-square test, and each permutation is a new search
        return None
    return stats.IndependenceTest(values, chi_square_p_values(values, n), "chi2")


def _constant(layers: Layers) -> list[str]:
    return [name for name, values in layers.items() if (values == values[0]).all()]


def _pair_distances(xs: Layers, ys: Layers, count: int, seed: int) -> PairDistances:
    """Each layer's distances over the same `count` distinct pairs of samples, to five digits."""
    n = len(next(iter(xs.values())))
    # Pair number p joins sample p mod n to the one 1 + p // n places on, around a circle.
    numbers = torch.tensor(random.Random(seed).sample(range(n * (n - 1) // 2), count))
    first, second = numbers % n, (numbers + 1 + numbers // n) % n

    def of(values: Tensor) -> list[float]:
        step = max(1, _ENTRIES_AT_ONCE // values[0].numel())
        parts = zip(first.split(step), second.split(step), strict=True)
        lengths = torch.cat([(values[i] - values[j]).cpu().double().norm(dim=1) for i, j in parts])
        return [float(f"{length:.5g}") for length in lengths.tolist()]

    return PairDistances(
        rows={name: of(x) for name, x in xs.items()}, columns={name: of(y) for name, y in ys.items()}
    )


def _with_same_distances(values: Tensor) -> Tensor:
    n, width = values.shape
    if width <= n:
        return values.double()
    gram = values.new_zeros(n, n, dtype=torch.float64)
    for part in values.split(max(1, _ENTRIES_AT_ONCE // n), dim=1):
        centred = part.double() - part[0]
        gram.addmm_(centred, centred.T)
    variances, axes = torch.linalg.eigh(gram)
    return axes * torch.where(variances > 1e-13 * variances[-1], variances, 0).sqrt()  # the rest is rounding
