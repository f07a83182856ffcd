"""The `gradcam` job."""

from functools import partial

from torch import Tensor

from dcorlab.analysis.dependence_maps.question import Question, Side
from dcorlab.analysis.dependence_maps.report import maps_report
from dcorlab.base.errors import InputError
from dcorlab.data.samples import Samples
from dcorlab.features.extraction import input_batches
from dcorlab.jobs._splits import without_seen
from dcorlab.jobs.context import JobContext
from dcorlab.jobs.inputs import Model, open_inputs
from dcorlab.jobs.targets import Targets, labelled_rows
from dcorlab.models.backbones import Backbone
from dcorlab.results import Report
from dcorlab.specs.gradcam import GradcamSpec


def run(spec: GradcamSpec, context: JobContext) -> Report:
    source = Targets.open(spec.targets, context)
    inputs = open_inputs(spec, context, spec.label, unseen=True)
    population = inputs.population
    if not spec.ids:
        population = without_seen(population, inputs.models, spec.groups, context)
    if "image" not in population.modalities:
        raise InputError(
            f"Maps are drawn over pictures, and {population.name} holds {population.modalities[0]}. "
            "Use 'neighbors' or 'information' to look into it."
        )
    inputs = inputs.select(labelled_rows(inputs.samples, spec.label, context))
    context.stage("Encoding the labels", 0.02, 0.05)
    vectors = source.of_classes(inputs.column(spec.label))
    question = Question.ask(
        spec,
        population,
        inputs.samples,
        lambda samples: vectors[samples.column(spec.label).codes],
        source.name,
        population.group_codes(spec.groups) if spec.groups else None,
    )

    sides = []
    for model, layer in zip(inputs.models, spec.layers or [None, None], strict=False):
        backbone = _vision_model(model)
        sides.append(Side.prepare(model.name, backbone, partial(_inputs, backbone), layer, question.queries))
        if seen := model.trained_on.intersection(spec.ids):
            context.warnings.append(
                f"{model.name} was trained on {len(seen):,} of the images in 'ids', so their maps may "
                "show what it has memorized."
            )
    features = [
        inputs.embedding(model, progress=progress) for model, progress in inputs.each_model(0.05, 0.75)
    ]
    for side in sides:
        side.backbone.module.to(context.device)
    return maps_report(question, sides, features, context.stage("Drawing the maps", 0.75, 1.0))


def _vision_model(model: Model) -> Backbone:
    if model.backbone is None:
        raise InputError(f"{model.name} is a file of embeddings, which has no feature maps to look into.")
    if model.backbone.preprocessing is None:
        raise InputError(f"{model.name} does not read pictures, and maps are drawn over pictures.")
    return model.backbone


def _inputs(backbone: Backbone, samples: Samples) -> Tensor:
    return next(input_batches(backbone, samples, [range(len(samples))]))
