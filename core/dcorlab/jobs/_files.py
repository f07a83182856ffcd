"""Open a job's files of embeddings, and pair their rows."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from dcorlab.base.errors import InputError
from dcorlab.data.embeddings import Embeddings, align, read_embeddings
from dcorlab.data.samples import Samples
from dcorlab.features.representers import Representer, Stored, Unusable
from dcorlab.jobs.context import JobContext
from dcorlab.models.backbones import EMBEDDING
from dcorlab.specs.analysis import AnalysisSpec

_HELD_BYTES = 64 * 2**20  # of three or more files, those past this are read again when they are needed


def open_files(
    references: Mapping[str, str],
    dataset: Samples | None,
    spec: AnalysisSpec,
    column: str | None,
    context: JobContext,
    models: dict[str, Representer],
) -> Samples:
    """Add the files to `models`, by name. Returns the samples that their rows stand for."""
    outlines: list[Embeddings] = []  # each file with its row numbers for values, so pairing copies no array
    opened: list[Stored] = []
    is_zoo, size = len(spec.models) > 2, 0
    for name, given in references.items():
        path, options = context.host.find_embeddings(given), context.host.find_options("embeddings", given)
        assert path
        read = partial(read_embeddings, path, name, options=options, keep=[spec.groups, column])
        try:
            file = read()
            outline = replace(file, values=np.arange(len(file))[:, None], named_layers={}, columns=None)
            if is_zoo and (outlines or dataset):
                align([*outlines[:1], outline], dataset)
        except InputError as error:
            models[name] = unusable(name, str(error), spec)
            continue
        size += sum(values.nbytes for values in file.layers.values())
        again = partial(_unchanged, read, file.fingerprint) if is_zoo and size > _HELD_BYTES else _held(file)
        outlines.append(outline)
        opened.append(Stored(name, again, np.arange(0), list(file.layers), file.fingerprint, file.columns))
        final = next(layer for layer, values in file.layers.items() if values is file.values)
        context.describe(name, file.facts | ({} if EMBEDDING in file.layers else {EMBEDDING: final}))
        context.record_fingerprint("file", given, file.fingerprint)
    if not outlines:
        if dataset is None:
            raise InputError(next(model.reason for model in models.values() if isinstance(model, Unusable)))
        return dataset
    aligned = align(outlines, dataset)
    context.warnings.extend(aligned.warnings)
    for model, rows, facts in zip(opened, aligned.values, aligned.facts, strict=True):
        models[model.name] = replace(model, rows=rows[:, 0])
        context.describe(model.name, {"paired": facts["paired"]} if "paired" in facts else {})
    return aligned.samples


def unusable(name: str, reason: str, spec: AnalysisSpec) -> Unusable:
    """Among three or more models, the others may still give an answer."""
    if len(spec.models) <= 2:
        raise InputError(reason)
    return Unusable(name, reason)


def _held(file: Embeddings) -> Callable[[], Embeddings]:
    return lambda: file


def _unchanged(read: Callable[[], Embeddings], fingerprint: str) -> Embeddings:
    if (file := read()).fingerprint != fingerprint:
        raise InputError(f"{file.name} changed while the job ran. Run it again.")
    return file
