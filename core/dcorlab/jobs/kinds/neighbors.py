"""The `neighbors` job."""

from dcorlab.analysis.neighbors import find_neighbors
from dcorlab.jobs.context import JobContext
from dcorlab.jobs.inputs import open_models
from dcorlab.results import Neighbors, Report
from dcorlab.specs.neighbors import NeighborsSpec


def run(spec: NeighborsSpec, context: JobContext) -> Report:
    report = find_neighbors(
        open_models(spec, context, spec.label),
        k=spec.k,
        other_k=spec.other_k,
        temperature=spec.temperature,
        queries=spec.queries,
        label=spec.label,
        pooling=spec.pooling,
        samples=spec.samples,
        exact=spec.exact,
        seed=spec.seed,
        progress=context.stage("Finding neighbours", 0.0, 1.0),
    )
    if isinstance(gallery := report.results["neighbors"], Neighbors):
        gallery.dataset = spec.dataset
    return report
