"""The `components` job: `IndependentComponents` of a model's features, with live curves and a gallery."""

from dataclasses import replace

from dcorlab.analysis.paired import Paired
from dcorlab.components.estimator import IndependentComponents
from dcorlab.components.fitting import draw_at_random
from dcorlab.components.report import ends_gallery
from dcorlab.jobs.context import JobContext
from dcorlab.jobs.inputs import open_models, save_features
from dcorlab.jobs.training_monitor import JobMonitors
from dcorlab.models.modules import EMBEDDING
from dcorlab.results import Report
from dcorlab.specs.components import ComponentsSpec
from dcorlab.training.loop import Monitor


def run(spec: ComponentsSpec, context: JobContext) -> Report:
    paired = draw_at_random(Paired.of(open_models(spec, context)), spec.samples, spec.seed)
    (model,), samples = paired.models, paired.samples
    start = 0.02 if model.source.is_file else 0.5
    reading = context.stage(f"Running {model.name}", 0.0, start)
    values = model.read_lazily([spec.layer], spec.pooling, reading)[spec.layer]

    monitors = JobMonitors(spec, context)
    monitors.origin[f"the model {spec.models[0]!r}"] = model.source.fingerprint
    monitors.origin["the dataset"] = replace(samples, labels={}, quantities={}).fingerprint

    def monitor(name: str, steps: int, span: tuple[float, float]) -> Monitor:
        first, last = (start + (0.95 - start) * each for each in span)
        return monitors.next_run(name, steps, (first, last))

    estimator = IndependentComponents(
        spec.n_components,
        linear=spec.linear,
        hidden=spec.hidden,
        adversarial_weight=spec.adversarial_weight,
        max_epochs=spec.max_epochs,
        device=str(context.device),
        random_state=spec.seed,
    ).fit_paired(paired, values, monitor)
    estimator.save(context.artifact("components.safetensors"))

    context.stage("Computing every sample's components", 0.95, 1.0)
    components = estimator.components_of(values)
    save_features(context, "components", EMBEDDING, components, samples.ids, samples.labels)
    gallery, files = ends_gallery(components, samples)
    results = dict(estimator.report_.results)
    inputs = results.pop("inputs")
    return Report(
        results={**results, "gallery": gallery, "inputs": inputs},
        summary=estimator.report_.summary,
        files=files,
    )
