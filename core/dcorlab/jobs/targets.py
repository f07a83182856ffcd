"""The vectors that stand for the labels, from a spec's `targets`."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from dcorlab.analysis.information.targets import (
    ONEHOT,
    TEXT_ENCODERS,
    TargetSource,
    check_name,
    class_vectors,
    encoding_of,
    label_classes,
)
from dcorlab.base.errors import InputError
from dcorlab.data.embeddings import Embeddings, align
from dcorlab.data.samples import LabelColumn, Samples
from dcorlab.features.sources import Rows
from dcorlab.jobs._files import open_file
from dcorlab.jobs._model_names import display_names
from dcorlab.jobs.context import JobContext
from dcorlab.models.class_names import encode_text, in_words
from dcorlab.models.downloads import cached_commit
from dcorlab.models.names import ModelName


@dataclass(frozen=True)
class SpecTargets:
    """What a spec's `targets` names. Opening it first refuses a bad name before any model runs."""

    name: str
    context: JobContext
    file: Embeddings | None = None

    @classmethod
    def open(cls, name: str, context: JobContext) -> "SpecTargets":
        if name == ONEHOT or name in TEXT_ENCODERS or not context.host.find_embeddings(name):
            check_name(name)
            return cls(name, context)
        file = open_file(name, display_names([name])[0], context)
        context.record_fingerprint("file", name, file.fingerprint)
        return cls(file.name, context, file)

    def source(self, samples: Samples, label: str | None) -> TargetSource:
        """For `measure_information`, where a file may also have a row for each sample."""
        file, column = self.file, label_classes(samples, label)
        if file is None or len(file) < len(samples) or (column and _class_rows(file, column)):
            return TargetSource(self.name, self.of_classes)
        aligned = align([file], samples)
        self.context.warnings.extend(aligned.warnings)
        self.context.describe(file.name, aligned.facts[0])
        return TargetSource(self.name, of_samples=Rows(file.name, file.values, aligned.pairs[0][1]))

    def of_classes(self, column: LabelColumn) -> Tensor:
        """[classes, d]"""
        if self.file is not None:
            return self._from_file(self.file, column)
        if encoding_of(self.name, column) != self.name:
            self.context.describe("targets", {"vectors": "one-hot, since the classes are only numbered"})
        return class_vectors(self.name, column, self._encode)

    def _encode(self, words: Sequence[str], encoder: str) -> Tensor:
        cache = self.context.feature_store
        pinned = ModelName.parse(encoder).pinned
        if (vectors := cache.get("text", encoder, cached_commit(pinned), *words)) is None:
            vectors = encode_text(words, encoder)
            cache.put(vectors, "text", encoder, cached_commit(pinned), *words)
        self.context.describe("targets", {f"commit of {encoder}": cached_commit(pinned)})
        return vectors

    def _from_file(self, file: Embeddings, column: LabelColumn) -> Tensor:
        if rows := _class_rows(file, column):
            return torch.from_numpy(file.values[rows])
        classes, count = list(column.classes), len(column.classes)
        # Libraries sort "B" and "a", or 2 and 10, differently. Without ids, only one order may be possible.
        has_one_order = classes in (sorted(classes), [str(number) for number in range(count)])
        if file.ids is None and not file.labels and len(file) == count and has_one_order:
            self.context.describe(file.name, {"rows": f"one for each class, in order: {column.describe()}"})
            return torch.from_numpy(file.values[:])
        missing = next(name for name in classes if name not in (file.ids or ()))
        raise InputError(
            f"{file.name} has {len(file):,} rows and none for the class {missing!r}. "
            f"As 'targets' it needs one for each of the {count:,} classes, named in 'id'."
        )


def _class_rows(file: Embeddings, column: LabelColumn) -> list[int] | None:
    names = file.ids
    if names is None and len(columns := {**file.labels, **file.other_columns}) == 1:  # such as `class`
        (named,) = columns.values()
        if len(named.classes) == len(file):
            names = tuple(named.classes[code] for code in named.codes)
    row_of = {name: row for row, name in enumerate(names or ())}
    rows = [row_of.get(name, row_of.get(in_words(name), -1)) for name in column.classes]
    return None if -1 in rows else rows
