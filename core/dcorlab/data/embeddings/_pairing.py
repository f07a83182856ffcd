"""Match the rows of files of embeddings to each other and to a dataset."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from dcorlab.base.errors import InputError
from dcorlab.data._wording import counted, quoted, shortened, some_of
from dcorlab.data.embeddings._ids import counts_rows
from dcorlab.data.embeddings._record import Embeddings
from dcorlab.data.files import as_text
from dcorlab.data.labels.classes import LABEL_NAMES, LONGEST_ID, disagreements
from dcorlab.data.labels.names import AMBIGUOUS, NOT_FOUND, ImageFinder
from dcorlab.data.labels.own_split import suits_the_labels
from dcorlab.data.samples import Ids, LabelColumn, Samples
from dcorlab.data.text import ROW_NUMBERS
from dcorlab.specs.reading import NONE

_Lead = Embeddings | Samples


@dataclass(frozen=True, eq=False)
class Aligned:
    """The lists have an entry for each file."""

    samples: Samples  # the dataset, if any, with the files' labels and groups
    pairs: list[tuple[Embeddings, np.ndarray]]  # each file, and its row for each sample
    facts: list[dict[str, str]]  # the file's own, and how its rows were paired
    warnings: tuple[str, ...]

    @property
    def values(self) -> list[np.ndarray]:
        """Each file's embeddings, whole and in memory, in the order of the samples."""
        return [file.values[order] for file, order in self.pairs]


def align(files: Sequence[Embeddings], dataset: Samples | None = None) -> Aligned:
    """Put the rows of `files` in the order of the dataset or, without one, of the first file with ids.

    Rows are matched by id. A file without ids is matched by position, where only one order is possible.
    """
    with_ids = sorted((file for file in files if file.ids is not None), key=_is_only_counted)
    lead = dataset if dataset is not None else (with_ids or files)[0]
    has_ids = [file.ids is not None and (file is lead or _has_real_ids(file, lead)) for file in files]
    orders = [
        _order_by_id(file, lead) if by_id else _order_by_position(file, lead)
        for file, by_id in zip(files, has_ids, strict=True)
    ]
    pairs = list(zip(files, orders, strict=True))
    moved = [file.name for file, order in pairs if not _is_unmoved(order)]
    if dataset is None and moved and not all(has_ids):
        raise InputError(
            f"{files[has_ids.index(False)].name} has no ids, and {lead.name} and {moved[0]} are in different "
            "orders, so its rows cannot be matched. Add an id column."
        )

    warnings: list[str] = []
    is_unsure = not all(has_ids) or any(map(_is_only_counted, files))
    is_counted = is_unsure or any(counts_rows(each.ids or ()) for each in (lead, *files))
    names = [file.name for file in files]
    name = names[0] if len(names) == 1 else f"the join of {some_of(names)}"
    samples = dataset or Samples.of_rows(
        name, lead.ids or Ids.counting(len(lead)), {}, np.zeros(len(lead), bool)
    )
    for file, order in pairs:
        samples = _with_columns(samples, file, order, is_unsure, is_counted, warnings)
    samples = samples if dataset else _with_split(samples, pairs)

    facts = [file.facts for file in files]
    for (file, order), by_id, known in zip(pairs, has_ids, facts, strict=True):
        if file is not lead:
            way = "id" if by_id else "position" + ", in ImageFolder's order" * _has_class_folders(lead)
            known["paired"] = f"with {lead.name}, by {way}"
        if file.held_out is not None and np.any(file.held_out[order] != samples.held_out):
            known["split"] = f"not used ({samples.split_source})"
    return Aligned(samples, pairs, facts, tuple(warnings))


def _with_split(samples: Samples, pairs: Sequence[tuple[Embeddings, np.ndarray]]) -> Samples:
    for file, order in pairs:
        if file.held_out is not None and suits_the_labels(file.held_out[order], samples):
            return replace(samples, held_out=file.held_out[order], split_source=f"as {file.name} says")
    return samples.split_again()


def _with_columns(
    samples: Samples,
    file: Embeddings,
    order: np.ndarray,
    is_unsure: bool,
    is_counted: bool,
    warnings: list[str],
) -> Samples:
    """Those that are new. Where the ids prove nothing, one that is already there must agree."""
    labels, others, quantities = dict(samples.labels), dict(samples.other_columns), dict(samples.quantities)
    earlier = others | labels
    for title, column in {**file.other_columns, **file.labels}.items():
        column = column.select(order)
        if is_counted and (rival := _reordered(title, column, earlier)):
            raise _out_of_order(file, title, disagreements(rival, column))
        if title not in file.labels:
            others.setdefault(title, column)
        elif (first := labels.setdefault(title, column)) is not column and (
            count := disagreements(first, column)
        ):
            if is_unsure and not set(first.classes).isdisjoint(column.classes):
                raise _out_of_order(file, title, count)
            warnings.append(
                f"In {counted(count, 'row')}, {file.name} has another {quoted(title)}, which is not used."
            )
    for title, values in file.table.quantities.items():
        known = quantities.setdefault(title, values[order])
        differs = ~np.isclose(known, values[order], equal_nan=True)
        if is_counted and differs.any() and np.allclose(np.sort(known), np.sort(values), equal_nan=True):
            raise _out_of_order(file, title, int(differs.sum()))
    asked = {**file.table.unsettled, **samples.unsettled}
    unsettled = {title: question for title, question in asked.items() if title not in (*labels, *quantities)}
    default = samples.default_label or next(iter(samples.titles if samples.has_default_label else ()), None)
    samples = replace(
        samples, labels=labels, other_columns=others, quantities=quantities, unsettled=unsettled
    )
    return samples.with_default(default or file.table.default_label)


def _is_only_counted(each: _Lead) -> bool:
    """Whether its ids are row numbers that nobody chose as ids."""
    if isinstance(each, Samples):
        return each.notes.get("ids") == ROW_NUMBERS
    return each.has_saved_index and counts_rows(each.ids or ())


def _has_real_ids(file: Embeddings, lead: _Lead) -> bool:
    """Row numbers are no ids. Beside the same numbers in another order, they could be."""
    is_counted = _is_only_counted(file)
    if is_counted or (file.has_saved_index and _is_only_counted(lead)):
        is_moved = False
        with suppress(InputError):
            is_moved = not _is_unmoved(_order_by_id(file, lead))
        if is_moved:
            raise InputError(
                f"The rows of {file.name} and {lead.name} have the same numbers in different orders. Give "
                f"{file.name} the reading option 'id=index' to pair them by number, or 'id=none' by position."
            )
    return not is_counted


def _reordered(title: str, column: LabelColumn, earlier: Mapping[str, LabelColumn]) -> LabelColumn | None:
    """An earlier column of which this is a shuffled copy, under whatever name or coding."""
    for name, rival in earlier.items():
        is_same = name == title or (title not in earlier and {name, title} <= set(LABEL_NAMES))
        sizes = [sorted(np.bincount(each.codes + 1).tolist()) for each in (rival, column)] if is_same else []
        # Columns in which every value stands once always have equal sizes.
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


def _has_class_folders(lead: _Lead) -> bool:
    return isinstance(lead, Samples) and lead.layout.startswith("class folders")


def _order_by_position(file: Embeddings, lead: _Lead) -> np.ndarray:
    if len(file) != len(lead):
        is_turned = file.values.shape[1] == len(lead)
        advice = " The reading option 'numbers=transposed' makes its columns the samples." * is_turned
        raise InputError(
            f"{file.name} has {counted(len(file), 'row')}, but {lead.name} has {len(lead):,}. "
            f"Without ids, the lengths must be equal.{advice}"
        )
    if (order := lead.notes.get("order")) and file.options.id != NONE:
        raise InputError(
            f"{file.name} has no ids, and could be in another order than {lead.name}, which is {order}. "
            "Add ids; the reading option 'id=none' confirms that order."
        )
    if not _has_class_folders(lead):
        return np.arange(len(file))
    # torchvision sorts the classes, then the folders in each, then the files in each.
    places = [(sample.partition("/")[0], *sample.rpartition("/")[::2]) for sample in lead.ids or ()]
    return np.argsort(sorted(range(len(places)), key=places.__getitem__))


def _order_by_id(file: Embeddings, lead: _Lead) -> np.ndarray:
    """For each sample of `lead`, its row in `file`."""
    assert file.ids is not None and lead.ids is not None
    if file.ids == lead.ids:
        return np.arange(len(file))
    known = [*lead.ids, *(lead.unreadable if isinstance(lead, Samples) else ())]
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
        f"only in {lead.name}": [lead.ids[at] for at in np.flatnonzero(rows_per_sample == 0).tolist()],
        "could mean several images": [file.ids[at] for at in np.flatnonzero(found == AMBIGUOUS)],
        "named by several rows": [lead.ids[at] for at in np.flatnonzero(rows_per_sample > 1).tolist()],
    }
    if details := [f"{len(ids):,} {what} ({some_of(ids)})" for what, ids in problems.items() if ids]:
        raise InputError(f"The ids of {file.name} and {lead.name} differ: {'; '.join(details)}.")
    return matched[np.argsort(found[matched])]
