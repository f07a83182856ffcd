"""The `diff` job."""

from dcorlab.analysis.diff import diff
from dcorlab.jobs.context import JobContext
from dcorlab.jobs.inputs import open_models
from dcorlab.results import Report
from dcorlab.specs.diff import DiffSpec


def run(spec: DiffSpec, context: JobContext) -> Report:
    before, after = open_models(spec, context, spec.label)
    return diff(
        before,
        after,
        slices=spec.slices,
        k=spec.k,
        require=spec.require,
        label=spec.label,
        pooling=spec.pooling,
        samples=spec.samples,
        exact=spec.exact,
        seed=spec.seed,
        progress=context.stage("Comparing before and after", 0.0, 1.0),
    )
