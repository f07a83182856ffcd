"""The `dependence` job."""

from dcorlab.analysis.redundancy import measure_redundancy
from dcorlab.analysis.redundancy.report import combine_reports
from dcorlab.jobs.context import JobContext
from dcorlab.jobs.inputs import open_models
from dcorlab.results import Report
from dcorlab.specs.dependence import DependenceSpec


def run(spec: DependenceSpec, context: JobContext) -> Report:
    models, reports = open_models(spec, context), {}
    for index, model in enumerate(models):
        reports[model.name] = measure_redundancy(
            model,
            layer=spec.layer,
            pooling=spec.pooling,
            samples=spec.samples,
            exact=spec.exact,
            hidden=spec.hidden,
            heatmap_dimensions=spec.heatmap_dimensions,
            seed=spec.seed,
            progress=context.stage(f"Measuring {model.name}", index / len(models), (index + 1) / len(models)),
        )
        model.source.release()
    return combine_reports(reports)
