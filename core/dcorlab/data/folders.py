"""Open a folder of pictures, sounds or text tables, in any of the layouts that `docs/data.md` lists."""

import re
import shutil
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from os import PathLike
from os.path import splitext
from pathlib import Path

import numpy as np

from dcorlab.base.errors import InputError
from dcorlab.data._checks import FileCheck, check_files, record_of
from dcorlab.data._notes import Notes
from dcorlab.data._wording import counted, quoted, some_of
from dcorlab.data.audio import describe_sounds, measure_sound
from dcorlab.data.files import as_text, folder_of, list_files
from dcorlab.data.images.decoding import measure_image
from dcorlab.data.images.levels import shared_window
from dcorlab.data.labels._published import published_layout
from dcorlab.data.labels.choice import choose_labels
from dcorlab.data.labels.layouts import FileLayout, folder_layout
from dcorlab.data.labels.own_split import with_own_split
from dcorlab.data.labels.sidecars import add_sidecars
from dcorlab.data.labels.tables import add_label_tables, take_text_and_split
from dcorlab.data.media import ImageFiles, Listing, SoundFiles, sort_files
from dcorlab.data.packed import extract, extracted_folder
from dcorlab.data.samples import MIN_SAMPLES, Samples
from dcorlab.data.tables import TABLE_SUFFIXES, table_files
from dcorlab.data.text import read_texts
from dcorlab.specs.reading import NO_OPTIONS, NONE, ReadOptions

_MOST_NAMED = 20
_COMPANION = re.compile(r"[\W_](mask|seg|segmentation|gt|depth|thumb|thumbnail)(?:_\d)?$", re.IGNORECASE)


def read_folder(
    folder: str | PathLike[str],
    name: str | None = None,
    cache_dir: Path | None = None,
    *,
    roots: Sequence[Path] | None = None,
    check_seconds: float | None = None,
    on_progress: Callable[[float], None] | None = None,
    options: ReadOptions = NO_OPTIONS,
) -> Samples:
    """The readable samples under `folder`, or in one table of text, with their labels and split.

    Each file is decoded once, and `cache_dir` remembers the outcome until it changes. `check_seconds`
    stops that early, for a preview. With `roots`, a link that leads outside them is refused.
    """
    folder = Path(folder).expanduser().absolute()
    notes = Notes(name or as_text(folder.name), options)
    if options.numbers:
        raise InputError(f"The reading option 'numbers' is for embeddings, and {notes.name} is a dataset.")
    home = extracted_folder(folder, cache_dir)
    passed_over: list[str] = []
    if folder.is_file() and folder.suffix.lower() in TABLE_SUFFIXES:
        folder, listed = folder.parent, [folder.name]
    elif folder.is_dir():
        listed = notes.without_ignored(list_files(folder, notes.limits, roots, passed_over))
    else:
        raise InputError(f"The dataset {notes.name!r} is not a folder or a table, or no longer exists.")
    notes.leave_out(sorted(passed_over), "hidden, empty or a saved result")

    listing = sort_files(folder, listed)
    is_few = len(listing.files) < MIN_SAMPLES
    if is_few and (packed := extract(listing, home, notes)):
        listing, layout = packed
    elif is_few and (samples := read_texts(listing, notes)):
        return replace(samples, notes=notes.finish(), warnings=tuple(notes.warnings))
    elif listing.files:
        layout = _layout_of(listing, notes)
    else:
        others = some_of(list(map(as_text, listing.others)))
        found = f"only other files, such as {others}" if others else "it is empty"
        raise InputError(f"The dataset {notes.name!r} has no images: {found}.")
    take_text_and_split(layout, notes)

    wanted = [at for at in range(len(listing.files)) if at not in layout.ignored]
    measure = measure_image if listing.noun == "image" else measure_sound
    files = [listing.files[at] for at in wanted]
    checks = check_files(listing.folder, files, measure, cache_dir, notes.limits, check_seconds, on_progress)
    samples = _media_samples(listing, layout, dict(zip(wanted, checks, strict=True)), notes)
    return replace(samples, notes=notes.finish(), warnings=tuple(notes.warnings))


def forget_folder(folder: Path, cache_dir: Path) -> None:
    """Remove what `read_folder` keeps in the cache."""
    extracted = extracted_folder(folder, cache_dir)
    for each in (folder, *extracted.glob("*")):
        record_of(each, cache_dir).unlink(missing_ok=True)
    shutil.rmtree(extracted, ignore_errors=True)


def _layout_of(listing: Listing, notes: Notes) -> FileLayout:
    folder, noun, files, others = listing
    paths, ids, tables = list(map(as_text, files)), listing.ids(), table_files(others, notes)
    published = notes.options.table != NONE and published_layout(folder, paths, others, notes)
    layout = published or folder_layout(ids, notes)
    used = set(layout.annotations)
    if notes.options.table or not published:
        used |= add_label_tables(layout, folder, paths, noun, tables, notes)
    if not (published or layout.columns):
        used |= add_sidecars(layout, listing, notes) if notes.options.table != NONE else set()
        stems = {sample.rpartition(".")[0]: at for at, sample in enumerate(ids)}
        masks = [
            at for stem, at in stems.items() if stem != (own := _COMPANION.sub("", stem)) and own in stems
        ]
        notes.leave_out([ids[at] for at in masks], f"a mask or thumbnail of another {noun}")
        layout.ignored.update(masks)
    notes.leave_out(_by_folder(set(others) - used), "neither samples nor their labels")
    return layout


def _media_samples(
    listing: Listing, layout: FileLayout, checks: dict[int, FileCheck], notes: Notes
) -> Samples:
    """`checks` are by position in the listing."""
    folder, noun, ids = listing.folder, listing.noun, listing.ids()
    unreadable = {ids[at]: each.problem for at, each in checks.items() if each.problem}
    checks = {at: each for at, each in checks.items() if not each.problem}
    notes.leave_out(unreadable, "unreadable")
    notes.warnings[:0] = problems = _describe_unreadable(unreadable, noun)
    if len(kept := list(checks)) < MIN_SAMPLES:
        found = f"The dataset {notes.name!r} has {counted(len(kept), f'readable {noun}')}"
        raise InputError(" ".join([f"{found}; at least {MIN_SAMPLES} are needed.", *problems]))
    if pending := sum(check.is_pending for check in checks.values()):
        notes.facts["not checked yet"] = f"the last {counted(pending, noun)}, which the first job will decode"

    own_split = None if layout.held_out is None else layout.held_out[kept]
    if own_split is not None and np.any(own_split[:-1] > own_split[1:]):
        notes.facts.setdefault("order", "by name, and not with the training samples first")
    texts = layout.texts and [layout.texts[at] for at in kept]
    if texts and (blank := [ids[at] for at, text in zip(kept, texts, strict=True) if not text]):
        notes.warnings.append(f"There is no text for {counted(len(blank), noun)}: {some_of(blank)}.")
    columns = choose_labels(layout, ids, kept, own_split, notes)
    samples = Samples(
        ids=tuple(ids[at] for at in kept),
        held_out=np.zeros(len(kept), bool),
        positions=np.arange(len(kept)),
        unreadable=tuple(unreadable),
        layout=layout.name,
        texts=texts,
        **vars(columns),
    )
    samples = with_own_split(samples, own_split, layout.split_source, notes)

    files, digests = [listing.files[at] for at in kept], [each.digest for each in checks.values()]
    measures = {ids[at]: each.measures for at, each in checks.items() if each.digest}
    if noun == "sound":
        if measures:
            notes.facts["sounds"] = describe_sounds(list(measures.values()))
        return replace(samples, sounds=SoundFiles(folder, files, digests))
    if animated := [sample for sample, each in measures.items() if each[3]]:
        notes.facts["first frame or page only"] = some_of(animated)
    window = shared_window(measures, notes)
    # The pixels of a picture of more than 8 bits depend on the window too.
    digests = [
        each.digest + (str(window) if each.digest and each.measures[2] else "") for each in checks.values()
    ]
    return replace(samples, source=ImageFiles(folder, files, digests, window))


def _by_folder(files: Collection[str]) -> list[str]:
    """`fox/*.dcm (6 files)`, so that one folder's files do not crowd out the others."""
    patterns = {file: f"{folder_of(file)}*{splitext(file)[1]}" for file in files}  # noqa: PTH122
    counts = Counter(patterns.values())
    return sorted(
        {file if counts[like] < 3 else f"{like} ({counts[like]:,} files)" for file, like in patterns.items()}
    )


def _describe_unreadable(unreadable: dict[str, str], noun: str) -> list[str]:
    if not unreadable:
        return []
    named = [f"{quoted(sample)} ({cause})" for sample, cause in list(unreadable.items())[:_MOST_NAMED]]
    rest = f"; and {len(unreadable) - len(named):,} more" if len(unreadable) > len(named) else ""
    return [f"Left out {counted(len(unreadable), f'unreadable {noun}')}: {'; '.join(named)}{rest}."]
