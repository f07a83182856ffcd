"""The `gradcam` job: where X looks, where Y looks, and where X looks given Y."""

import numpy as np

from dcorlab.analysis.dependence_maps import Scored, split_references
from dcorlab.base.errors import InputError, did_you_mean
from dcorlab.data.samples import UNLABELLED, Samples, balanced_order
from dcorlab.features.extraction import in_order
from dcorlab.jobs._map_pictures import MapPainter
from dcorlab.jobs.context import JobContext
from dcorlab.jobs.inputs import open_inputs
from dcorlab.jobs.kinds._gradcam_drawing import Drawing, Side
from dcorlab.jobs.targets import Targets, labelled_rows
from dcorlab.models.class_names import in_words
from dcorlab.results import GalleryRow, Outcome
from dcorlab.specs.gradcam import GradcamSpec


def run(spec: GradcamSpec, context: JobContext) -> Outcome:
    source = Targets.open(spec.targets, context)
    inputs = open_inputs(spec, context, spec.label)
    inputs = inputs.select(labelled_rows(inputs.samples, spec.label, context))
    column = inputs.column(spec.label)
    halves = split_references(column.codes, spec.seed)
    queries = _choose_queries(spec, inputs.population, inputs.samples)
    _warn_of_thin_classes(spec, queries, inputs.samples, context)
    context.stage("Encoding the labels", 0.02, 0.05)
    vectors = source.of_classes(column)

    sides = []
    for letter, model, layer in zip("XY", inputs.models, spec.layers or [None, None], strict=False):
        if model.backbone is None:
            raise InputError(f"{model.name} is a file of embeddings, which has no feature maps to look into.")
        sides.append(Side.prepare(letter, model.backbone, layer, queries))
    features = [
        inputs.embedding(model, progress=progress) for model, progress in inputs.each_model(0.05, 0.75)
    ]

    progress = context.stage("Drawing the maps", 0.75, 1.0)
    references = Scored(inputs.ids, vectors[column.codes])
    drawing = Drawing(spec, sides, references, features, halves, MapPainter(context, spec.min_stability))
    for side in sides:
        side.backbone.module.to(context.device)
    rows: list[GalleryRow] = []
    for batch in in_order(len(queries), spec.batch_size):
        rows.extend(drawing.rows(queries.select(batch), vectors))
        progress(batch.stop / len(queries))
    return drawing.outcome(rows, queries, source.name)


def _choose_queries(spec: GradcamSpec, population: Samples, references: Samples) -> Samples:
    column = population.column(spec.label)
    if spec.ids:
        row_of = {sample: row for row, sample in enumerate(population.ids)}
        for sample in spec.ids:
            if sample not in row_of:
                raise InputError(f"{population.name} has no image {sample!r}.{did_you_mean(sample, row_of)}")
            if column.codes[row_of[sample]] == UNLABELLED:
                raise InputError(f"{sample!r} has no label, and its map is of the dependence on its label.")
        return population.select([row_of[sample] for sample in dict.fromkeys(spec.ids)])

    code_of = {in_words(name): code for code, name in enumerate(column.classes)}
    code_of |= {name: code for code, name in enumerate(column.classes)}
    for name in spec.classes:
        if name not in code_of:
            raise InputError(f"{population.name} has no class {name!r}.{did_you_mean(name, code_of)}")
    wanted = [code_of[name] for name in spec.classes] or np.unique(references.column(spec.label).codes)
    candidates = np.flatnonzero(np.isin(column.codes, wanted))
    if not len(candidates):
        raise InputError(f"{population.name} has no images of the class {spec.classes[0]!r}.")
    # Another seed than the references', or these would be the first of them.
    chosen = candidates[balanced_order(column.codes[candidates], spec.seed + 1)[: spec.images]]
    return population.select(chosen[np.argsort(column.codes[chosen], kind="stable")])


def _warn_of_thin_classes(
    spec: GradcamSpec, queries: Samples, references: Samples, context: JobContext
) -> None:
    column = references.column(spec.label)
    sizes = np.bincount(column.codes, minlength=len(column.classes))
    classmates = sizes[queries.column(spec.label).codes] - np.isin(queries.ids, references.ids)
    if thin := int((classmates < 2).sum()):
        context.warnings.append(
            f"For {thin} of the {len(queries)} images, a reference has no other image of the same class, "
            "so the map says little about that class. Raise 'samples'."
        )
