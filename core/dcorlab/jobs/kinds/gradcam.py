"""The `gradcam` job."""

from dcorlab.analysis.dependence_maps import dependence_maps
from dcorlab.base.errors import InputError
from dcorlab.features.sources import Rows
from dcorlab.jobs.context import JobContext
from dcorlab.jobs.inputs import open_models
from dcorlab.jobs.targets import SpecTargets
from dcorlab.results import Report
from dcorlab.specs.gradcam import GradcamSpec


def run(spec: GradcamSpec, context: JobContext) -> Report:
    targets = SpecTargets.open(spec.targets, context)
    model, *removed = open_models(spec, context, spec.label)
    images = model.samples
    if "image" not in images.modalities:
        raise InputError(
            f"Maps are drawn over pictures, and {images.name} holds {images.modalities[0]}. "
            "Use 'neighbors' or 'information' to look into it."
        )
    column = images.column(spec.label)
    return dependence_maps(
        model,
        images,
        Rows(targets.name, targets.of_classes(column), column.codes),
        *removed,
        labels=spec.label,
        explain=spec.images,
        classes=spec.classes,
        ids=spec.ids,
        samples=spec.samples,
        layers=spec.layers or None,
        objective=spec.objective,
        weighting=spec.weighting,
        min_stability=spec.min_stability,
        batch_size=spec.batch_size,
        seed=spec.seed,
        progress=context.stage("Drawing the maps", 0.02, 1.0),
    )
