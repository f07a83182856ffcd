"""The `compare` job."""

from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from dcorlab.analysis.arguments import Layers
from dcorlab.analysis.comparison.batches import fewest_rows, narrowed
from dcorlab.analysis.comparison.heatmap import one_of_each_group
from dcorlab.analysis.comparison.report import by_model, check_samples, comparison_report, describe_pooling
from dcorlab.analysis.comparison.zoo import FeaturesOnDisk
from dcorlab.base.errors import InputError
from dcorlab.base.progress import Progress
from dcorlab.features.store import FeatureStore
from dcorlab.jobs.context import JobContext
from dcorlab.jobs.inputs import Inputs, Model, open_inputs
from dcorlab.jobs.kinds.extract import Needs, noting_failure, take_parts
from dcorlab.models.backbones import EMBEDDING
from dcorlab.results import Report, Table
from dcorlab.specs.compare import CompareSpec


def run(spec: CompareSpec, context: JobContext) -> Report:
    inputs = _open(spec, context)
    if spec.is_zoo:
        return _run_zoo(spec, inputs, context)
    # The first model checks its own before it runs, and the second's should not wait until then.
    inputs.models[-1].check_layers(spec.layers_by_model[-1])
    sides = []
    for (model, progress), named in zip(inputs.each_model(0.02, 0.85), spec.layers_by_model, strict=True):
        found = _features(spec, inputs, model, named or model.blocks, progress)
        sides.append({layer: values.to(context.device) for layer, values in found.items()})
        model.release()
    return _compare(spec, inputs, inputs.models, sides[0], sides[-1])


def needs(spec: CompareSpec, context: JobContext) -> Needs:
    return Needs(_open(spec, context), [named or [EMBEDDING] for named in spec.layers_by_model], spec.pooling)


def _open(spec: CompareSpec, context: JobContext) -> Inputs:
    inputs = open_inputs(spec, context, unseen=True)
    check_samples(spec, len(inputs), inputs.groups)
    if spec.pooling == "flatten" and inputs.groups is not None:
        return inputs.select(one_of_each_group(inputs.groups, spec.seed))
    return inputs


def _features(
    spec: CompareSpec, inputs: Inputs, model: Model, layers: list[str], progress: Progress
) -> Layers:
    if spec.pooling != "flatten":
        return inputs.features(model, layers, spec.pooling, progress)
    alone = replace(inputs, models=[model])
    batches = alone.batches([layers], "flatten", spec.flatten_batch, spec.seed, progress, fewest_rows(spec))
    return narrowed(((rows, found) for rows, (found,) in batches), spec, len(inputs))


def _compare(spec: CompareSpec, inputs: Inputs, models: list[Model], xs: Layers, ys: Layers) -> Report:
    pooling = describe_pooling([inputs.context.read[model.name] for model in models])
    progress = inputs.context.stage("Comparing", 0.85, 1.0)
    store = FeatureStore(inputs.context.host.cache_dir / "features")
    return comparison_report(
        spec, [model.name for model in models], xs, ys, inputs.groups, pooling, progress, store
    )


def _run_zoo(spec: CompareSpec, inputs: Inputs, context: JobContext) -> Report:
    failed = take_parts(spec, inputs)
    with TemporaryDirectory() as folder:
        features = FeaturesOnDisk(Path(folder), context.device)
        for (model, progress), named in zip(inputs.each_model(0.02, 0.85), spec.layers_by_model, strict=True):
            with noting_failure(model, failed):
                if model.name not in failed:
                    layers = named or [EMBEDDING]
                    features.add(by_model(model.name, _features(spec, inputs, model, layers, progress)))
        models = [model for model in inputs.models if model.name not in failed]
        if len(models) < 2:
            causes = " ".join(f"{name}: {cause}" for name, cause in list(failed.items())[:3])
            raise InputError(f"{len(failed)} of the {len(inputs.models)} models failed. {causes}")
        report = _compare(spec, inputs, models, features, features)

    if failed:
        report.summary["failed"] = failed
        report.results["failed"] = Table(
            title="Models that failed",
            columns=["model", "error"],
            rows=[list(item) for item in failed.items()],
        )
        report.warn(*(f"{name} failed and is left out. {cause}" for name, cause in failed.items()))
    return report
