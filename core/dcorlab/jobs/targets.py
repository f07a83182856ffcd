"""The vectors that stand for the labels, from a spec's `targets`."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from dcorlab.analysis.information.question import ONEHOT, TEXT_ENCODERS, labelled, one_hot
from dcorlab.base.errors import InputError, did_you_mean
from dcorlab.data.embeddings import Embeddings, read_embeddings
from dcorlab.data.samples import LabelColumn, Samples
from dcorlab.features.store import FeatureStore
from dcorlab.jobs._model_names import display_names
from dcorlab.jobs.context import JobContext
from dcorlab.jobs.inputs import Inputs
from dcorlab.models.class_names import distinct_words, encode_text, in_words
from dcorlab.models.names import is_hub_id


@dataclass(frozen=True)
class Targets:
    """What a spec's `targets` names. Opening it first refuses a bad name before any model runs."""

    name: str
    context: JobContext
    file: Embeddings | None = None
    is_main: bool = True  # not just a check of the main targets' ranking

    @classmethod
    def open(cls, name: str, context: JobContext) -> "Targets":
        if name == ONEHOT or name in TEXT_ENCODERS:
            return cls(name, context)
        if path := context.host.find_embeddings(name):
            (shown,), options = display_names([name]), context.host.find_options("embeddings", name)
            return cls(shown, context, read_embeddings(path, shown, options=options))
        if is_hub_id(name):
            return cls(name, context)
        raise InputError(f"Unknown targets {name!r}.{did_you_mean(name, [ONEHOT, *TEXT_ENCODERS])}")

    def is_per_sample(self, population: Samples, label: str | None) -> bool:
        """Whether this is a file with a row for each sample, and not for each class."""
        if self.file is None or len(self.file) < len(population):
            return False
        return not population.labels or self._class_rows(population.column(label)) is None

    def of_samples(self, inputs: Inputs, label: str | None) -> Tensor:
        """[n, d]"""
        if self.file is not None and self.is_per_sample(inputs.population, label):
            return inputs.rows_of(self.file)
        column = inputs.column(label)
        if (column.codes < 0).any():
            raise InputError("Some samples have no label.")
        return self.of_classes(column)[column.codes]

    def of_classes(self, column: LabelColumn) -> Tensor:
        """[classes, d]"""
        if self.file is not None:
            return self._from_file(self.file, column)
        if self.name == ONEHOT:
            return one_hot(column)
        words = distinct_words(column.classes)
        if self.is_main and not any(character.isalpha() for word in words for character in word):
            self.context.warnings.append(
                "The class names are numbers, which tell a text encoder little. Consider 'targets: onehot'."
            )
        encoder = TEXT_ENCODERS.get(self.name, self.name)
        cache = FeatureStore(self.context.host.cache_dir / "features")
        if (vectors := cache.get("text", encoder, *words)) is None:
            vectors = encode_text(words, encoder)
            cache.put(vectors, "text", encoder, *words)
        return vectors

    def _class_rows(self, column: LabelColumn) -> list[int] | None:
        assert self.file is not None
        names = self.file.ids
        if names is None and len(self.file.labels) == 1:  # the names were in a column such as `class`
            (named,) = self.file.labels.values()
            if len(named.classes) == len(self.file):
                names = tuple(named.classes[code] for code in named.codes)
        row_of = {name: row for row, name in enumerate(names or ())}
        rows = [row_of.get(name, row_of.get(in_words(name), -1)) for name in column.classes]
        return None if -1 in rows else rows

    def _from_file(self, file: Embeddings, column: LabelColumn) -> Tensor:
        if (rows := self._class_rows(column)) is not None:
            return torch.from_numpy(file.values[rows])
        if file.ids is None and not file.labels and len(file) == len(column.classes):
            self.context.warnings.append(
                f"{file.name} has no ids, so its rows are taken as the classes in their order: "
                f"{', '.join(column.classes[:5])}{', ...' if len(column.classes) > 5 else '.'}"
            )
            return torch.from_numpy(file.values)
        missing = next(name for name in column.classes if name not in (file.ids or ()))
        raise InputError(
            f"{file.name} has {len(file):,} rows and none for the class {missing!r}. "
            f"As 'targets' it needs one for each of the {len(column.classes):,} classes, named in 'id'."
        )


def labelled_rows(images: Samples, label: str | None, context: JobContext) -> np.ndarray:
    """The rows that have a label. Warns of the others, and refuses a single class."""
    return labelled(images.column(label).codes, images.name, context.warnings)
