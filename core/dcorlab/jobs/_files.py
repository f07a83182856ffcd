"""Open a job's files of embeddings, and pair their rows."""

from collections.abc import Iterable, Mapping

from dcorlab.base.errors import InputError
from dcorlab.data.embeddings import Embeddings, align, read_embeddings
from dcorlab.data.samples import Samples
from dcorlab.features.representers import Representer, Unusable
from dcorlab.features.sources import Arrays
from dcorlab.jobs.context import JobContext
from dcorlab.models.modules import EMBEDDING
from dcorlab.specs.analysis import AnalysisSpec

_READING = 0.15  # of a job's time, roughly
_LARGE_BYTES = 2**27


def open_files(
    references: Mapping[str, str],
    dataset: Samples | None,
    spec: AnalysisSpec,
    column: str | None,
    context: JobContext,
    models: dict[str, Representer],
) -> Samples:
    """Add the files to `models`, by name. Returns the samples that their rows stand for."""
    files: list[Embeddings] = []
    for name, given in references.items():
        try:
            file = open_file(
                given, name, context, [*spec.named_columns(), column], _READING / len(references)
            )
            if len(spec.models) > 2 and (files or dataset):
                align([*files[:1], file], dataset)
        except InputError as error:
            models[name] = unusable(name, str(error), spec)
            continue
        files.append(file)
        context.record_fingerprint("file", given, file.fingerprint)
    if not files:
        if dataset is None:
            raise InputError(next(model.reason for model in models.values() if isinstance(model, Unusable)))
        return dataset
    aligned = align(files, dataset)
    context.warnings.extend(aligned.warnings)
    for (file, rows), facts in zip(aligned.pairs, aligned.facts, strict=True):
        main = next(layer for layer, values in file.layers.items() if values is file.values)
        arrays = {EMBEDDING: file.values, **file.layers}
        models[file.name] = Arrays(file.name, arrays, rows, list(file.layers), file.fingerprint, file.columns)
        context.describe(file.name, facts | ({} if EMBEDDING in file.layers else {EMBEDDING: main}))
    return aligned.samples


def open_file(
    reference: str, name: str, context: JobContext, keep: Iterable[str | None] = (), share: float = 0.0
) -> Embeddings:
    """The file of embeddings that a spec calls `reference`. The columns in `keep` are no dimensions.

    A large one takes `share` of the job's progress.
    """
    host = context.host
    path = host.find_embeddings(reference)
    assert path
    start, share = context.opened, share * (path.stat().st_size > _LARGE_BYTES)

    def advance(rows: int, expected: int) -> None:
        context.opened = max(context.opened, start + share * rows / expected)
        context.stage(f"Reading {name}: {rows:,} rows", 0, 0)

    return read_embeddings(
        path,
        name,
        options=host.find_options("embeddings", reference),
        keep=keep,
        scratch_dir=host.cache_dir,
        on_rows=advance,
    )


def unusable(name: str, reason: str, spec: AnalysisSpec) -> Unusable:
    """Among three or more models, the others may still give an answer."""
    if len(spec.models) <= 2:
        raise InputError(reason)
    return Unusable(name, reason)
