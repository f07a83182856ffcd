"""One file of embeddings, once it is read."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from xxhash import xxh3_128

from dcorlab.data._wording import some_of
from dcorlab.data.columns import Columns, LabelColumn
from dcorlab.data.disk_arrays import AnyArray, blocks_of
from dcorlab.specs.reading import NO_OPTIONS, ReadOptions


@dataclass(frozen=True, eq=False)
class Embeddings:
    name: str
    values: AnyArray  # [n, d], float32 or float64, all finite; on disk unless it is small
    ids: tuple[str, ...] | None = None
    table: Columns = field(default_factory=lambda: Columns(""))
    held_out: np.ndarray | None = None
    columns: tuple[str, ...] | None = None  # the file's own names for the d dimensions
    named_layers: Mapping[str, AnyArray] = field(default_factory=dict)  # if the file holds several
    notes: Mapping[str, str] = field(default_factory=dict)  # the reader's part of `facts`
    has_saved_index: bool = False  # its ids are the index that pandas or R wrote, and no option says so
    options: ReadOptions = NO_OPTIONS

    def __len__(self) -> int:
        return len(self.values)

    @property
    def labels(self) -> Mapping[str, LabelColumn]:
        return self.table.labels

    @property
    def other_columns(self) -> Mapping[str, LabelColumn]:
        return self.table.other_columns

    @property
    def layers(self) -> Mapping[str, AnyArray]:
        """[n, d] arrays by name, of which `values` is one. A file with one array calls it `embedding`."""
        return self.named_layers or {"embedding": self.values}

    @cached_property
    def fingerprint(self) -> str:
        """Changes with the numbers, ids, labels, groups or split, but not with the file's format."""
        digest = xxh3_128(ascii(self.ids).encode())
        arrays = {ascii((name, values.shape)): values for name, values in self.layers.items()}
        for name, column in {**self.labels, **self.other_columns}.items():
            arrays[ascii((name, column.classes))] = column.codes
        arrays |= {ascii(name): values for name, values in self.table.quantities.items()}
        for title, array in (arrays | ({} if self.held_out is None else {"split": self.held_out})).items():
            digest.update(title.encode())
            for block in blocks_of(array):
                digest.update(np.ascontiguousarray(block).data)
        return digest.hexdigest()

    @property
    def facts(self) -> dict[str, str]:
        """What was read, in words."""
        names = f": {some_of(self.columns)}" if self.columns else ""
        facts = {"rows": f"{len(self):,}", "dimensions": f"{self.values.shape[1]:,}{names}"}
        if self.named_layers:
            facts["layers"] = some_of(list(self.named_layers), 30)
        return facts | self.table.facts | dict(self.notes)
