"""Match the rows of files of embeddings to each other and to a dataset."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from dcorlab.base.errors import InputError
from dcorlab.data._wording import counted, quoted, shortened, some_of
from dcorlab.data.embeddings._columns import counts_rows
from dcorlab.data.embeddings._files import Embeddings
from dcorlab.data.files import as_text
from dcorlab.data.labels.classes import (
    LABEL_NAMES,
    LONGEST_ID,
    SEEDED_SPLIT,
    disagreements,
    is_usable_split,
    seeded_split,
)
from dcorlab.data.labels.names import AMBIGUOUS, NOT_FOUND, ImageFinder
from dcorlab.data.samples import LabelColumn, Samples
from dcorlab.data.text import ROW_NUMBERS


@dataclass(frozen=True, eq=False)
class Aligned:
    """Row i of every array is sample i of `samples`. The lists have an entry for each file."""

    samples: Samples  # the dataset, if any, with the files' labels and groups
    pairs: list[tuple[Embeddings, np.ndarray]]  # each file, and its row for each sample
    facts: list[dict[str, str]]  # the file's own, and how its rows were paired
    warnings: tuple[str, ...]

    @property
    def values(self) -> list[np.ndarray]:
        return [_ordered(file.values, order) for file, order in self.pairs]

    @property
    def layers(self) -> list[dict[str, np.ndarray]]:
        return [{key: _ordered(file.layers[key], order) for key in file.layers} for file, order in self.pairs]

    @property
    def ids(self) -> tuple[str, ...]:
        return self.samples.ids

    @property
    def labels(self) -> Mapping[str, LabelColumn]:
        return self.samples.labels


def align(files: Sequence[Embeddings], images: Samples | None = None) -> Aligned:
    """Put the rows of `files` in the order of the dataset or, without one, of the first file with ids.

    Rows are matched by id. A file without ids is matched by position, where only one order is possible.
    """
    warnings = [text for file in files for text in file.warnings]
    with_ids = sorted((file for file in files if file.ids is not None), key=lambda file: file.is_index)
    lead = images if images is not None else (with_ids or files)[0]
    ids = lead.ids or tuple(map(str, range(len(lead))))
    files = [file if file is lead else _trusted(file, lead, warnings) for file in files]
    orders = [_row_order(file, lead) for file in files]
    pairs = list(zip(files, orders, strict=True))
    if by_position := [file.name for file in files if file.ids is None and file is not lead]:
        if images is None and (moved := [file.name for file, order in pairs if not _is_unmoved(order)]):
            raise InputError(
                f"{by_position[0]} has no ids, and {lead.name} and {moved[0]} are in different orders, "
                "so its rows cannot be matched. Add an id column."
            )
        warnings.append(
            f"With no ids in {some_of(by_position)}, rows are matched to {lead.name} by position."
        )

    labels, others = (dict(images.labels), dict(images.other_columns)) if images is not None else ({}, {})
    is_unsure = bool(by_position) or any(file.is_index for file in files)
    is_counted = is_unsure or counts_rows(ids) or any(counts_rows(file.ids or ()) for file in files)
    for file, order in pairs:
        earlier = others | labels
        for title, column in {**file.other_columns, **file.labels}.items():
            column = column.select(order)
            if is_counted and (rival := _reordered(title, column, earlier)):
                raise _out_of_order(file, title, disagreements(rival, column))
            if title not in file.labels:
                others.setdefault(title, column)
            elif labels.setdefault(title, column) is not column and (
                count := disagreements(labels[title], column)
            ):
                if is_unsure and not set(labels[title].classes).isdisjoint(column.classes):
                    raise _out_of_order(file, title, count)
                warnings.append(
                    f"In {counted(count, 'row')}, {file.name} has another {quoted(title)}, which is not used."
                )

    if images is None:
        held_out, source = seeded_split(len(ids), labels), SEEDED_SPLIT
        for file, order in reversed(pairs):  # the first usable one holds
            if file.held_out is not None and is_usable_split(file.held_out[order], labels):
                held_out, source = file.held_out[order], f"as {file.name} says"
        name = files[0].name if len(files) == 1 else f"the join of {some_of([file.name for file in files])}"
        images = Samples(
            name, ids, {}, held_out, None, np.arange(len(ids)), layout="embeddings", split_source=source
        )
    for file, order in pairs:
        if file.held_out is not None and np.any(file.held_out[order] != images.held_out):
            warnings.append(f"The split in {file.name} is not used ({images.split_source}).")
    facts = [file.facts for file in files]
    for file, known in zip(files, facts, strict=True):
        if file is not lead:
            known["paired"] = f"with {lead.name}, by {'position' if file.ids is None else 'id'}"
    return Aligned(replace(images, labels=labels, other_columns=others), pairs, facts, tuple(warnings))


def _trusted(file: Embeddings, lead: Embeddings | Samples, warnings: list[str]) -> Embeddings:
    """A default index says nothing of the order, unless `lead` has those very numbers in another."""
    if not file.is_index:
        if (
            lead.notes.get("ids") == ROW_NUMBERS
            and file.ids
            and file.ids[0].isdigit()
            and not counts_rows(file.ids)
        ):
            warnings.append(
                f"{lead.name} has no ids, so those of {file.name} are taken as its {ROW_NUMBERS}."
            )
        return file
    with suppress(InputError):
        if not _is_unmoved(_row_order(file, lead)):
            warnings.append(
                f"The row numbers of {file.name} are taken as the ids of {lead.name}. "
                "The reading option 'id=none' pairs them by position."
            )
            return file
    return replace(file, ids=None)


def _reordered(title: str, column: LabelColumn, earlier: Mapping[str, LabelColumn]) -> LabelColumn | None:
    """An earlier column of which this seems to be a shuffled copy, under whatever name or coding."""
    for name, rival in earlier.items():
        is_same = name == title or (title not in earlier and {name, title} <= set(LABEL_NAMES))
        sizes = [sorted(np.bincount(each.codes + 1).tolist()) for each in (rival, column)] if is_same else []
        # Columns of measurements differ from model to model, with every value once.
        is_copy = rival.classes == column.classes or 2 * len(column.classes) <= len(column.codes)
        if is_same and is_copy and sizes[0] == sizes[1] and disagreements(rival, column):
            return rival
    return None


def _out_of_order(file: Embeddings, title: str, count: int) -> InputError:
    return InputError(
        f"In {counted(count, 'row')}, {file.name} has another {quoted(title)}, so the rows seem to be in "
        "another order. Add an id column (row numbers are none), or use the reading option 'ignore'."
    )


def _is_unmoved(order: np.ndarray) -> bool:
    return bool(np.all(order == np.arange(len(order))))


def _ordered(values: np.ndarray, order: np.ndarray) -> np.ndarray:
    return values if len(order) == len(values) and _is_unmoved(order) else values[order]


def _row_order(file: Embeddings, lead: Embeddings | Samples) -> np.ndarray:
    """For each sample of `lead`, its row in `file`."""
    if file.ids is None or lead.ids is None:
        if len(file) != len(lead):
            raise InputError(
                f"{file.name} has {counted(len(file), 'row')}, but {lead.name} has {len(lead):,}. "
                "Without ids, the lengths must be equal."
            )
        return np.arange(len(file))

    known = lead.ids + (lead.unreadable if isinstance(lead, Samples) else ())
    positions = {sample: position for position, sample in enumerate(known)}
    found = np.array([positions.get(sample, NOT_FOUND) for sample in file.ids])
    if isinstance(lead, Samples) and np.any(found == NOT_FOUND):
        finder = ImageFinder(known)
        texts = [lead.text(at).strip() for at in range(len(lead))] if lead.texts else []
        by_text = {shortened(as_text(text), LONGEST_ID): at for at, text in enumerate(texts)}
        by_text = by_text if by_text.keys() >= set(file.ids) else {}
        found = np.array([by_text[sample] if by_text else finder.find(sample) for sample in file.ids])
    matched = np.flatnonzero((found >= 0) & (found < len(lead)))
    rows_per_sample = np.bincount(found[matched], minlength=len(lead))
    problems = {
        f"only in {file.name}": [file.ids[at] for at in np.flatnonzero(found == NOT_FOUND)],
        f"only in {lead.name}": [lead.ids[at] for at in np.flatnonzero(rows_per_sample == 0)],
        "could mean several images": [file.ids[at] for at in np.flatnonzero(found == AMBIGUOUS)],
        "named by several rows": [lead.ids[at] for at in np.flatnonzero(rows_per_sample > 1)],
    }
    if details := [f"{len(ids):,} {what} ({some_of(ids)})" for what, ids in problems.items() if ids]:
        raise InputError(f"The ids of {file.name} and {lead.name} differ: {'; '.join(details)}.")
    return matched[np.argsort(found[matched])]
