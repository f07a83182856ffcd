"""Open a folder of pictures, sounds or text tables, in any of the layouts that `docs/data.md` lists."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import pairwise
from os import PathLike
from os.path import splitext
from pathlib import Path

import numpy as np

from dcorlab.base.errors import InputError
from dcorlab.data._checks import Check, check_files, record_of
from dcorlab.data._notes import Notes
from dcorlab.data._wording import counted, quoted, some_of
from dcorlab.data.audio import SOUND_SUFFIXES, describe_sounds, measure_sound
from dcorlab.data.files import as_text, folder_of, is_document, list_files
from dcorlab.data.images.decoding import IMAGE_SUFFIXES, measure_image, starts_like_an_image
from dcorlab.data.images.levels import shared_window
from dcorlab.data.labels._published import published_layout
from dcorlab.data.labels.choice import choose_labels
from dcorlab.data.labels.classes import choose_split
from dcorlab.data.labels.layouts import Layout, folder_layout, wrapping_folder
from dcorlab.data.labels.tables import add_label_tables
from dcorlab.data.media import ImageFiles, SoundFiles
from dcorlab.data.samples import MIN_SAMPLES, Samples
from dcorlab.data.tables import LOOSE_SUFFIXES, TABLE_SUFFIXES, table_files
from dcorlab.data.text import read_texts
from dcorlab.specs.reading import NO_OPTIONS, NONE, ReadOptions

_MOST_NAMED = 20
_NOTES = (*LOOSE_SUFFIXES, ".yaml", ".yml", ".toml")
_COMPANION = re.compile(r"[\W_](mask|seg|segmentation|gt|depth|thumb|thumbnail)(?:_\d)?$", re.IGNORECASE)
_ANNOTATIONS = (*TABLE_SUFFIXES, ".xml", ".mat")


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
    passed_over: list[str] = []
    if folder.is_file() and folder.suffix.lower() in TABLE_SUFFIXES:
        folder, listed = folder.parent, [folder.name]
    elif folder.is_dir():
        listed = notes.without_ignored(list_files(folder, notes.limits, roots, passed_over))
    else:
        raise InputError(f"The dataset {notes.name!r} is not a folder or a table, or no longer exists.")
    notes.leave_out(sorted(passed_over), "hidden or empty")

    by_kind: dict[str, list[str]] = {"image": [], "sound": [], "": []}
    for file in listed:
        by_kind[_kind_of(folder, file)].append(file)
    noun = max(("image", "sound"), key=lambda kind: len(by_kind[kind]))
    files = by_kind.pop(noun)
    others = [file for some in by_kind.values() for file in some]
    tables = table_files(others, notes)

    def check(wanted: Sequence[str]) -> list[Check]:
        measure = measure_image if noun == "image" else measure_sound
        return check_files(folder, wanted, measure, cache_dir, notes.limits, check_seconds, on_progress)

    if len(files) < MIN_SAMPLES and tables and (samples := read_texts(folder, tables, notes)):
        _leave_out(set(listed) - set(tables), notes, {folder_of(file) for file in tables})
    elif files:
        samples = _read_media(folder, files, noun, others, tables, check, notes)
    elif tables:
        raise InputError(
            " ".join([f"The dataset {notes.name!r} has no images, sounds or text.", *notes.warnings[:3]])
        )
    else:
        found = (
            f"only other files, such as {some_of(list(map(as_text, others)))}" if others else "it is empty"
        )
        raise InputError(f"The dataset {notes.name!r} has no images: {found}.")
    facts = notes.finish()
    return replace(samples, warnings=tuple(notes.warnings), notes=facts)


def forget_folder(folder: Path, cache_dir: Path) -> None:
    """Remove what `read_folder` keeps in the cache."""
    record_of(folder, cache_dir).unlink(missing_ok=True)


def _kind_of(folder: Path, file: str) -> str:
    name = file.lower()
    if name.endswith(SOUND_SUFFIXES):
        return "sound"
    if name.endswith(IMAGE_SUFFIXES) or (
        not name.endswith(_ANNOTATIONS) and starts_like_an_image(folder / file)
    ):
        return "image"
    return ""


def _read_media(
    folder: Path,
    files: Sequence[str],
    noun: str,
    others: Sequence[str],
    tables: Sequence[str],
    check: Callable[[Sequence[str]], list[Check]],
    notes: Notes,
) -> Samples:
    paths = [as_text(file) for file in files]
    wrapper = wrapping_folder(paths)
    ids = [path[len(wrapper) :] for path in paths]
    if twins := [sample for sample, following in pairwise(ids) if sample == following]:
        raise InputError(f"Two files are called {quoted(twins[0])}, with accents stored in different ways.")
    published = notes.options.table != NONE and published_layout(folder, paths, others, notes)
    layout, unused = published or folder_layout(ids, noun, notes), set(others)
    if published:
        unused = {file for file in unused if as_text(file) != notes.facts["annotations"]}
        beside = {
            file
            for file in unused - set(tables if notes.options.table else ())
            if file.lower().endswith(_ANNOTATIONS)
        }
        notes.leave_out(_by_folder(beside), f"not needed for {layout.name}")
        unused -= beside
    if notes.options.table or not published:
        unused -= add_label_tables(layout, folder, paths, noun, tables, notes)
    _leave_out(
        unused, notes, {folder_of(file) for file in files} if layout.folders or layout.columns else set()
    )

    wanted = [position for position in range(len(files)) if position not in layout.ignored]
    checks = dict(zip(wanted, check([files[at] for at in wanted]), strict=True))
    unreadable = {ids[at]: each.problem for at, each in checks.items() if each.problem}
    checks = {at: each for at, each in checks.items() if not each.problem}
    notes.leave_out(list(unreadable), "unreadable")
    notes.warnings[:0] = problems = _describe_checks(unreadable, list(checks.values()), noun)
    if len(checks) < MIN_SAMPLES:
        found = f"The dataset {notes.name!r} has {counted(len(checks), f'readable {noun}')}"
        raise InputError(" ".join([f"{found}; at least {MIN_SAMPLES} are needed.", *problems]))

    samples = _labelled(layout, ids, list(checks), noun, notes)
    kept, digests = [files[at] for at in checks], [each.digest for each in checks.values()]
    measures = {ids[at]: each.measures for at, each in checks.items() if each.digest}
    if noun == "sound":
        if measures:
            notes.facts["sounds"] = describe_sounds(list(measures.values()))
        return replace(samples, unreadable=tuple(unreadable), sounds=SoundFiles(folder, kept, digests))
    if animated := [sample for sample, each in measures.items() if each[3]]:
        notes.warnings.append(f"Only the first frame or page is read of {some_of(animated)}.")
    window = shared_window(measures, notes.warnings)
    # The pixels of a picture of more than 8 bits depend on the window too.
    digests = [
        each.digest + (str(window) if each.digest and each.measures[2] else "") for each in checks.values()
    ]
    return replace(samples, unreadable=tuple(unreadable), source=ImageFiles(folder, kept, digests, window))


def _labelled(layout: Layout, ids: Sequence[str], kept: list[int], noun: str, notes: Notes) -> Samples:
    labels, others = choose_labels(layout, ids, kept, noun, notes)
    own_split = None if layout.held_out is None else layout.held_out[kept]
    held_out, split_source = choose_split(own_split, layout.split_source, len(kept), labels, notes)
    stems = {ids[at].rpartition(".")[0]: ids[at] for at in kept}
    if beside := [
        stems[stem] for stem in stems if stem != (own := _COMPANION.sub("", stem)) and own in stems
    ]:
        notes.warnings.append(
            f"Taken as samples of their own: {some_of(beside)}. The reading option 'ignore' takes wildcards."
        )
    texts = layout.texts and [layout.texts[at] for at in kept]
    if texts and (blank := [ids[at] for at, text in zip(kept, texts, strict=True) if not text]):
        notes.warnings.append(f"There is no text for {counted(len(blank), noun)}: {some_of(blank)}.")
    return Samples(
        name=notes.name,
        ids=tuple(ids[at] for at in kept),
        labels=labels,
        held_out=held_out,
        source=None,
        positions=np.arange(len(kept)),
        layout=layout.name,
        split_source=split_source,
        texts=texts,
        other_columns=others,
    )


def _leave_out(files: set[str], notes: Notes, labelled: set[str]) -> None:
    """Any file may be a class in another format, or labels, unless it is a note beside labelled samples."""
    around = {folder_of(folder[:end]) for folder in labelled for end in range(len(folder) + 1)}
    quiet = {file for file in files if file.lower().endswith(_NOTES) and folder_of(file) in around}
    passed_over = TABLE_SUFFIXES if notes.options.table else ()
    quiet |= {file for file in files if is_document(file) or file.lower().endswith(passed_over)}
    notes.leave_out(_by_folder(quiet), "not needed")
    notes.leave_out(_by_folder(files - quiet), "neither samples nor a table that could be read", warn=True)


def _by_folder(files: set[str]) -> list[str]:
    """`fox/*.dcm (6 files)`, so that one folder's files do not crowd out the others."""
    patterns = {file: f"{folder_of(file)}*{splitext(file)[1]}" for file in files}  # noqa: PTH122
    counts = Counter(patterns.values())
    return sorted(
        {file if counts[like] < 3 else f"{like} ({counts[like]:,} files)" for file, like in patterns.items()}
    )


def _describe_checks(unreadable: dict[str, str], checks: Sequence[Check], noun: str) -> list[str]:
    warnings = []
    if unreadable:
        named = [f"{quoted(sample)} ({cause})" for sample, cause in list(unreadable.items())[:_MOST_NAMED]]
        rest = f"; and {len(unreadable) - len(named):,} more" if len(unreadable) > len(named) else ""
        warnings.append(
            f"Left out {counted(len(unreadable), f'unreadable {noun}')}: {'; '.join(named)}{rest}."
        )
    if pending := sum(check.is_pending for check in checks):
        warnings.append(f"The first job will check the last {counted(pending, noun)}, so counts may fall.")
    return warnings
