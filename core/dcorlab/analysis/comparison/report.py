"""From models' layers to the report of a comparison. The function and the job both end here."""

import random
from collections.abc import Mapping, Sequence
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dcorlab.analysis.arguments import Layers, note_groups, row_count
from dcorlab.analysis.comparison import _agreement
from dcorlab.analysis.comparison._shown import Axes, Shown
from dcorlab.analysis.comparison.batches import batches_of
from dcorlab.analysis.comparison.families import Families
from dcorlab.analysis.comparison.heatmap import Settings, compare_layers
from dcorlab.analysis.comparison.zoo import AT_ONCE, compare_in_blocks
from dcorlab.base.errors import InputError
from dcorlab.base.progress import Progress
from dcorlab.features.store import FeatureStore
from dcorlab.results import Cell, PairDistances, Report, Result, Text
from dcorlab.specs.compare import CompareSpec
from dcorlab.stats._alignment import check_rsa_rows

_DISTANCES = "pair_distances.json"
_PAIRS = 1000
_ENTRIES_AT_ONCE = 2**22


def check_samples(spec: CompareSpec, n: int, groups: np.ndarray | None) -> None:
    """Refuse what `n` samples cannot give, before any model runs."""
    units, word = (n, "samples") if groups is None else (len(np.unique(groups)), "groups")
    if units < 4:
        raise InputError(f"A comparison needs at least 4 {word}, and there are {units}.")
    if "mutual_knn" in spec.measures and spec.k > units - 2:
        raise InputError(f"'k' is {spec.k}, but with {units} {word} it can be at most {units - 2}.")
    if "rsa" in spec.measures and spec.pooling != "flatten":
        check_rsa_rows(units)


def describe_pooling(facts: Sequence[Mapping[str, str]]) -> str:
    """From the facts of how each model was read."""
    ways = list(dict.fromkeys(of_model.get("pooling", "as given") for of_model in facts))
    return " / ".join(ways) if len(ways) < 3 else "each model's own"


def by_model(name: str, layers: Layers) -> dict[str, Tensor]:
    """A model's layers as rows of a map of models."""
    return {name if len(layers) == 1 else f"{name}: {layer}": values for layer, values in layers.items()}


def comparison_report(
    spec: CompareSpec,
    names: Sequence[str],
    xs: Layers,
    ys: Layers,
    groups: np.ndarray | None,
    pooling: str,
    progress: Progress,
    store: FeatureStore | None = None,
) -> Report:
    """`xs` and `ys` are two models' layers. One model's, or those `by_model` of more, are passed twice."""
    n, zoo = row_count(xs), len(spec.models) > 2
    constant = _constant(xs)
    axes = Axes(
        names,
        "model" if zoo else "layer",
        list(xs),
        list(ys),
        xs is ys,
        constant,
        constant if xs is ys else _constant(ys),
    )
    context: dict[str, Cell] = {"n": n, "pooling": pooling}
    context["models"] = f"{len(names)} models" if len(names) > 3 else ", ".join(names)
    if groups is not None:
        context["groups"] = len(np.unique(groups))
    batches = batches_of(spec, n) if spec.pooling == "flatten" else None
    if batches:
        thinned = "" if groups is None else ", with one sample of each group"
        context["batches"] = f"mean over shuffled batches of {spec.flatten_batch}{thinned}"

    maps: list[Shown] = []

    def advance(share: float) -> None:
        progress((len(maps) + share) / len(spec.measures))

    for measure in spec.measures:
        settings = Settings(measure, spec.k, spec.permutations, spec.seed, groups, batches)
        if len(names) > AT_ONCE:
            heatmap = compare_in_blocks(xs, settings, advance, store)
        else:
            rows = dict(xs)
            heatmap = compare_layers(rows, rows if xs is ys else ys, settings)
        advance(1)
        maps.append(Shown(heatmap, settings, axes, context))

    distances = _pair_distances(xs, ys, batches or [torch.arange(n)], spec.seed)
    report = _assemble(spec, maps, {_DISTANCES: distances.model_dump_json().encode()})
    for owner, layers in ((names[0], axes.constant_rows), (names[-1], axes.constant_columns)):
        named = layers if zoo else [f"{layer} of {owner}" for layer in layers]
        report.warn(*(f"{name} is the same for every sample, so its cells are 0." for name in named))
    report.warn(*_agreement.saturation_warnings(maps))
    last = [axes.rows[-1]] if not zoo else list(islice(xs, AT_ONCE // 2))
    note_groups(report, groups, [xs[name] for name in last] + ([] if xs is ys else [ys[axes.columns[-1]]]))
    return report


def _assemble(spec: CompareSpec, maps: list[Shown], files: dict[str, bytes]) -> Report:
    first, axes = maps[0], maps[0].axes
    summary: dict[str, Any] = {"measure": spec.measure, "n": first.context["n"], **first.summary()}
    families = Families.of(first.heatmap.values) if axes.unit == "model" else None
    # A small map keeps the order that the models were given in, and has a clustered one beside it.
    order = families.order if families and len(axes.models) > AT_ONCE else None
    compared = len(maps) > 1 and len(axes.cells) > 0
    summary["verdict"] = first.verdict() + (f" {_agreement.agreement_verdict(maps)}" if compared else "")

    own = _results_of(first, order)
    results: dict[str, Result] = {"similarity": own.pop("similarity")}
    results["verdict"] = Text(title="Verdict", text=summary["verdict"])
    if families:
        if not order and len(axes.rows) > 3:
            change = {"title": "Model similarity, clustered", "distances": _DISTANCES}
            results["clustered"] = first.similarity(families.order).model_copy(update=change)
        results["zoo"] = families.picture(axes.rows, first.method)
        summary |= {"models": len(axes.models), "failed": {}}
        summary["clusters"] = [[axes.rows[row] for row in rows] for rows in families.clusters]
    results |= own
    if compared:
        results["measures"] = _agreement.measures_table(maps)
        if (disagreement := _agreement.disagreement_table(maps)).rows:
            results["disagreement"] = disagreement
        summary["measures"] = {shown.settings.measure: shown.summary() for shown in maps}
    for shown in maps[1:]:
        for name, result in _results_of(shown, order).items():
            results[f"{name}/{shown.settings.measure}"] = result.model_copy(
                update={"section": shown.words.name}
            )
    return Report(results=results, summary=summary, files=files)


def _results_of(shown: Shown, order: list[int] | None) -> dict[str, Result]:
    results: dict[str, Result] = {
        "similarity": shown.similarity(order).model_copy(update={"distances": _DISTANCES})
    }
    if not shown.settings.has_intervals:
        results["shuffled"] = shown.shuffled(order)
    if closest := shown.closest():
        results["closest"] = closest
    return results


def _constant(layers: Layers) -> list[str]:
    return [name for name, values in layers.items() if (values == values[0]).all()]


def _pair_distances(xs: Layers, ys: Layers, batches: Sequence[Tensor], seed: int) -> PairDistances:
    """Each layer's distances over the same distinct pairs of samples of one batch, to five digits."""
    pairs, total = [], sum(map(len, batches))
    for index, rows in enumerate(batches):
        n, available = len(rows), len(rows) * (len(rows) - 1) // 2
        count = min(-(-_PAIRS * n // total), available)
        # Pair number p joins sample p mod n to the one 1 + p // n places on, around a circle.
        numbers = torch.tensor(random.Random(seed + index).sample(range(available), count))
        pairs.append(rows[torch.stack([numbers, numbers + 1 + numbers // n]) % n])

    def of(layers: Mapping[str, Tensor]) -> dict[str, list[float]]:
        found = {}
        for name, values in layers.items():
            parts = torch.cat(pairs, dim=1).split(max(1, _ENTRIES_AT_ONCE // values.shape[1]), dim=1)
            lengths = torch.cat([(values[i] - values[j]).cpu().double().norm(dim=1) for i, j in parts])
            found[name] = [float(f"{length:.5g}") for length in lengths.tolist()]
        return found

    of_rows = of(xs)
    return PairDistances(rows=of_rows, columns=of_rows if xs is ys else of(ys))
