"""The `compare` runner."""

from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor

from dcorlab.analysis.comparison import Comparison, Layers, Settings, compare_batches, compare_layers, narrow
from dcorlab.base.errors import InputError
from dcorlab.jobs.context import JobContext
from dcorlab.jobs.inputs import Inputs, open_inputs
from dcorlab.models.backbones import EMBEDDING
from dcorlab.results import Cell, Outcome, Result
from dcorlab.specs.compare import CompareSpec

_DISTANCES = "pair_distances.json"
_POOLING = {"auto": "class token if there is one, else mean over positions"}


def run(spec: CompareSpec, context: JobContext) -> Outcome:
    inputs = open_inputs(spec, context)
    if spec.measure == "mutual_knn" and spec.k > len(inputs) - 2:
        raise InputError(
            f"'k' is {spec.k}, but with {len(inputs)} samples it can be at most {len(inputs) - 2}."
        )
    layers = _choose_layers(spec, inputs)
    settings = Settings(spec.measure, spec.k, spec.permutations, spec.seed)
    names = [model.name for model in inputs.models]

    runs_models = any(model.backbone for model in inputs.models)
    method: dict[str, Cell] = {
        "pooling": _POOLING.get(spec.pooling, spec.pooling) if runs_models else "as given"
    }
    if spec.pooling == "flatten":
        progress = context.stage("Comparing batch by batch", 0.02, 0.98)
        batches = inputs.batches(
            layers, "flatten", spec.flatten_batch, spec.seed, progress, settings.min_rows
        )
        narrowed = (_sides(names, [narrow(of_model) for of_model in found]) for _, found in batches)
        comparison = compare_batches(narrowed, len(inputs), settings)
        method["batches"] = f"mean over shuffled batches of {spec.flatten_batch}"
    else:
        features = _pooled_features(spec, inputs, layers, context)
        context.stage("Comparing the layers", 0.85, 1.0)
        comparison = compare_layers(*_sides(names, features), settings)
    return _report(comparison, names, method, context)


def _choose_layers(spec: CompareSpec, inputs: Inputs) -> list[list[str]]:
    """Checked for every model before any of them runs."""
    chosen = []
    for model, named in zip(inputs.models, spec.layers or [[]] * len(inputs.models), strict=True):
        model.check_layers(named)
        chosen.append(
            list(dict.fromkeys(named)) or (model.blocks if len(inputs.models) <= 2 else [EMBEDDING])
        )
    return chosen


def _pooled_features(
    spec: CompareSpec, inputs: Inputs, layers: list[list[str]], context: JobContext
) -> list[Layers]:
    features: list[Layers] = []
    share = 0.83 / len(layers)
    for index, (model, names) in enumerate(zip(inputs.models, layers, strict=True)):
        progress = context.stage(f"Running {model.name}", 0.02 + index * share, 0.02 + (index + 1) * share)
        found = inputs.features(model, names, spec.pooling, progress)
        features.append({name: values.to(context.device) for name, values in found.items()})
    return features


def _sides(names: list[str], features: Sequence[Mapping[str, Tensor]]) -> tuple[Layers, Layers]:
    """The heatmap's rows and columns."""
    if len(features) <= 2:
        return features[0], features[-1]
    by_model = {
        name if len(layers) == 1 else f"{name}: {layer}": values
        for name, layers in zip(names, features, strict=True)
        for layer, values in layers.items()
    }
    return by_model, by_model


def _report(
    comparison: Comparison, names: list[str], method: dict[str, Cell], context: JobContext
) -> Outcome:
    if len(names) <= 2:
        unit, similarity = "layer", comparison.matrix("Layer similarity", names[0], names[-1], **method)
    else:
        unit, similarity = "model", comparison.matrix("Model similarity", "", "", **method)
    context.artifact(_DISTANCES).write_text(comparison.distances.model_dump_json(), encoding="utf-8")
    similarity.distances = _DISTANCES
    results: dict[str, Result] = {"similarity": similarity}
    if closest := comparison.closest(unit, **method):
        results["closest"] = closest

    for owner, constant in ((names[0], similarity.constant_rows), (names[-1], similarity.constant_columns)):
        for layer in constant:
            name = f"{layer} of {owner}" if unit == "layer" else layer
            context.warnings.append(f"{name} is the same for every sample, so its cells are 0.")
    return Outcome(results=results, summary=_summary(comparison))


def _summary(comparison: Comparison) -> dict[str, Any]:
    summary: dict[str, Any] = {"measure": comparison.settings.measure, "n": comparison.n}
    cells = [
        (value, row, column)
        for row, values in zip(comparison.rows, comparison.values.tolist(), strict=True)
        for column, value in zip(comparison.columns, values, strict=True)
        if not (comparison.within and row == column)
    ]
    if cells:
        highest, row, column = max(cells, key=lambda cell: cell[0])
        mean = sum(value for value, _, _ in cells) / len(cells)
        summary |= {"mean_similarity": mean, "max_similarity": highest, "most_similar": f"{row} / {column}"}
    return summary
