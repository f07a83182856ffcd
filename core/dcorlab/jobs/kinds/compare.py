"""The `compare` job."""

from dcorlab.analysis.comparison import compare_features
from dcorlab.analysis.comparison.given import is_column
from dcorlab.analysis.paired import Paired
from dcorlab.base.errors import InputError
from dcorlab.features.sources import ModelFeatures
from dcorlab.jobs.context import JobContext
from dcorlab.jobs.inputs import open_models
from dcorlab.jobs.kinds.extract import Needs, take_parts
from dcorlab.models.modules import EMBEDDING
from dcorlab.results import Report
from dcorlab.specs.compare import CompareSpec


def run(spec: CompareSpec, context: JobContext) -> Report:
    models, given = _open(spec, context)
    first, *others = take_parts(spec, context, models)
    return compare_features(
        first,
        *others,
        given=given,
        layers=spec.layers,
        measure=spec.measure,
        metric=spec.metric,
        k=spec.k,
        pooling=spec.pooling,
        flatten_batch=spec.flatten_batch,
        permutations=spec.permutations,
        samples=spec.samples,
        exact=spec.exact,
        seed=spec.seed,
        cache=context.feature_store.folder,
        progress=context.stage("Comparing", 0.01, 1.0),
    )


def needs(spec: CompareSpec, context: JobContext) -> Needs:
    drawn = Paired.of(_open(spec, context)[0]).unseen().draw(spec.samples, spec.seed)
    return Needs(
        drawn.models, [named or [EMBEDDING] for named in spec.layers or [[]] * len(spec.models)], spec.pooling
    )


def _open(spec: CompareSpec, context: JobContext) -> tuple[list[ModelFeatures], ModelFeatures | str | None]:
    """The models, and what `given` names."""
    models = open_models(spec, context)
    samples = models[0].samples
    if spec.given is None or is_column(samples, spec.given):
        return models, spec.given
    if spec.given in spec.models:
        return models, models[spec.models.index(spec.given)]
    try:
        *models, given = open_models(spec.model_copy(update={"models": [*spec.models, spec.given]}), context)
        given.source.check_layers([EMBEDDING])
    except InputError as error:
        columns = ", ".join([*samples.labels, *samples.quantities]) or "there are none"
        raise InputError(
            f"'given' is {spec.given!r}, which is neither a label column ({columns}) nor a model. {error}"
        ) from error
    return models, given
