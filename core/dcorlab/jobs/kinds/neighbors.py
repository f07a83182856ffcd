"""The `neighbors` job."""

from dcorlab.analysis.arguments import keywords_of
from dcorlab.analysis.neighbors import find_neighbors
from dcorlab.data.labels.classes import SEEDED_SPLIT, SPLIT_SEED
from dcorlab.jobs.context import JobContext
from dcorlab.jobs.inputs import open_inputs
from dcorlab.results import Neighbors, Report
from dcorlab.specs.neighbors import NeighborsSpec


def run(spec: NeighborsSpec, context: JobContext) -> Report:
    inputs = open_inputs(spec, context, spec.label)
    if spec.label:
        spec = spec.model_copy(update={"label": inputs.samples.column_name(spec.label)})
    embeddings = {
        model.name: inputs.embedding(model, spec.pooling, progress).to(context.device)
        for model, progress in inputs.each_model(0.02, 0.85)
    }
    samples = inputs.samples
    seen = frozenset().union(*(model.trained_on for model in inputs.models))
    # That seed draws the held-out samples first, which would leave few or none to vote.
    is_skewed = samples.split_source == SEEDED_SPLIT and spec.seed == SPLIT_SEED
    report = find_neighbors(
        embeddings,
        inputs.labels,
        groups=inputs.groups,
        held_out=None if is_skewed and len(samples) < len(inputs.population) else inputs.held_out,
        trained_on=[sample in seen for sample in inputs.ids],
        ids=inputs.ids,
        texts=[samples.text(row) for row in range(len(samples))] if "text" in samples.modalities else None,
        progress=context.stage("Searching", 0.85, 1.0),
        **keywords_of(spec),
    )
    if spec.dataset and isinstance(gallery := report.results["neighbors"], Neighbors):
        gallery.dataset, gallery.modality = spec.dataset, samples.modalities[0]
    return report
