"""The `dependence` job."""

from dcorlab.analysis.arguments import keywords_of
from dcorlab.analysis.redundancy import combine_reports, measure_redundancy
from dcorlab.jobs.context import JobContext
from dcorlab.jobs.inputs import open_inputs
from dcorlab.results import Report
from dcorlab.specs.dependence import DependenceSpec


def run(spec: DependenceSpec, context: JobContext) -> Report:
    inputs = open_inputs(spec, context)
    reports, share = {}, 1 / len(inputs.models)
    for index, model in enumerate(inputs.models):
        start, middle, end = ((index + part) * share for part in (0, 0.5, 1))
        progress = context.stage(f"Running {model.name}", start, middle)
        z = inputs.features(model, [spec.layer], spec.pooling, progress)[spec.layer]
        reports[model.name] = measure_redundancy(
            {spec.layer: z.to(context.device)},
            groups=inputs.groups,
            names=model.name,
            columns=model.columns,
            progress=context.stage(f"Measuring {model.name}", middle, end),
            **keywords_of(spec),
        )
    return combine_reports(reports)
