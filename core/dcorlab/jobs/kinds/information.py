"""The `information` job."""

from dcorlab.analysis.information import measure_information
from dcorlab.analysis.information.targets import choose_samples
from dcorlab.analysis.paired import Paired
from dcorlab.jobs.context import JobContext
from dcorlab.jobs.inputs import open_models
from dcorlab.jobs.kinds.extract import Needs, take_parts
from dcorlab.jobs.targets import SpecTargets
from dcorlab.models.modules import EMBEDDING
from dcorlab.results import Report
from dcorlab.specs.information import InformationSpec


def run(spec: InformationSpec, context: JobContext) -> Report:
    opened = [SpecTargets.open(name, context) for name in dict.fromkeys([spec.targets, *spec.other_targets])]
    x, y, *others = models = take_parts(spec, context, open_models(spec, context, spec.label))
    targets, *other_targets = (each.source(x.samples, spec.label) for each in opened)
    return measure_information(
        x,
        y,
        targets,
        others=others,
        label=spec.label,
        other_targets=other_targets,
        pooling=spec.pooling,
        other_poolings=[] if all(model.source.is_file for model in models) else spec.other_poolings,
        semi=spec.semi,
        statistic_batch_size=spec.statistic_batch_size,
        samples=spec.samples,
        check_samples=spec.check_samples,
        probe_samples=spec.probe_samples,
        exact=spec.exact,
        seed=spec.seed,
        progress=context.stage("Running and probing the models", 0.0, 1.0),
    )


def needs(spec: InformationSpec, context: JobContext) -> Needs:
    paired = Paired.of(open_models(spec, context, spec.label))
    source = SpecTargets.open(spec.targets, context).source(paired.samples, spec.label)
    chosen = choose_samples(paired, source, spec.label, spec.samples, spec.seed)
    return Needs(chosen.models, [[EMBEDDING]] * len(spec.models), spec.pooling)
