"""Open a folder of images in any of the layouts that `docs/data.md` lists."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from os import PathLike
from pathlib import Path

import numpy as np
from PIL import Image

from dcorlab.base.errors import InputError
from dcorlab.data._wording import counted, quoted, some_of
from dcorlab.data.files import as_text, list_files
from dcorlab.data.images._checks import Check, check_images, record_of
from dcorlab.data.images.decoding import has_image_suffix, read_image, starts_like_an_image
from dcorlab.data.labels._published import published_layout
from dcorlab.data.labels.classes import (
    LABEL_NAMES,
    SEEDED_SPLIT,
    is_usable_split,
    label_column,
    other_columns,
    seeded_split,
    table_labels,
)
from dcorlab.data.labels.layouts import Layout, folder_layout, wrapping_folder
from dcorlab.data.labels.tables import add_label_tables
from dcorlab.data.limits import current_limits
from dcorlab.data.samples import MIN_SAMPLES, LabelColumn, Samples

_MOST_NAMED = 20


@dataclass(frozen=True)
class ImageFiles:
    folder: Path
    files: Sequence[str]
    digests: Sequence[str]

    def path(self, position: int) -> Path:
        return self.folder / self.files[position]

    def read(self, position: int) -> Image.Image:
        return read_image(self.path(position))

    def version(self, position: int) -> str:
        return self.digests[position]


def read_folder(
    folder: str | PathLike[str],
    name: str | None = None,
    cache_dir: Path | None = None,
    *,
    roots: Sequence[Path] | None = None,
    check_seconds: float | None = None,
    on_progress: Callable[[float], None] | None = None,
) -> Samples:
    """The readable images under `folder`, with their labels and split.

    Each image is decoded once, and `cache_dir` remembers the outcome until its file changes. `check_seconds`
    stops that early, for a preview. With `roots`, a link that leads outside them is refused.
    """
    folder = Path(folder).expanduser().absolute()
    name = name or as_text(folder.name)
    if not folder.is_dir():
        raise InputError(f"The dataset {name!r} is not a folder, or no longer exists.")
    limits = current_limits()
    files: list[str] = []
    others: list[str] = []
    for file in list_files(folder, limits, roots):
        is_image = has_image_suffix(file) or starts_like_an_image(folder / file)
        (files if is_image else others).append(file)
    if not files:
        found = (
            f"only other files, such as {some_of(list(map(as_text, others)))}" if others else "it is empty"
        )
        raise InputError(f"The dataset {name!r} has no images: {found}.")

    paths = [as_text(file) for file in files]
    wrapper = wrapping_folder(paths)
    ids = [path[len(wrapper) :] for path in paths]
    if twins := [sample for sample, following in pairwise(ids) if sample == following]:
        raise InputError(f"Two files are called {quoted(twins[0])}, with accents stored in different ways.")
    layout = published_layout(folder, paths, others, limits)
    if layout is None:
        layout = folder_layout(ids)
        add_label_tables(layout, folder, paths, others, limits)

    wanted = [position for position in range(len(files)) if position not in layout.ignored]
    checks = check_images(folder, [files[at] for at in wanted], cache_dir, limits, check_seconds, on_progress)
    unreadable = {ids[at]: check.problem for at, check in zip(wanted, checks, strict=True) if check.problem}
    kept = [at for at, check in zip(wanted, checks, strict=True) if not check.problem]
    warnings = _describe_checks(unreadable, checks)
    if len(kept) < MIN_SAMPLES:
        found = f"The dataset {name!r} has {counted(len(kept), 'readable image')}"
        raise InputError(" ".join([f"{found}; at least {MIN_SAMPLES} are needed.", *warnings]))

    warnings += layout.warnings
    labels = _labels(layout, kept, warnings)
    held_out, split_source = _split(layout, kept, labels, warnings)
    digests = [check.digest or check.stamp for check in checks if not check.problem]
    return Samples(
        name=name,
        ids=tuple(ids[at] for at in kept),
        labels=labels,
        held_out=held_out,
        source=ImageFiles(folder, [files[at] for at in kept], digests),
        positions=np.arange(len(kept)),
        warnings=tuple(warnings),
        unreadable=tuple(unreadable),
        layout=layout.name,
        split_source=split_source,
        other_columns=other_columns(
            {key: [texts[at] for at in kept] for key, texts in layout.columns.items()}, labels
        ),
    )


def forget_folder(folder: Path, cache_dir: Path) -> None:
    """Remove what `read_folder` keeps in the cache."""
    record_of(folder, cache_dir).unlink(missing_ok=True)


def _describe_checks(unreadable: dict[str, str], checks: Sequence[Check]) -> list[str]:
    warnings = []
    if unreadable:
        named = [
            f"{quoted(sample)} ({problem})" for sample, problem in list(unreadable.items())[:_MOST_NAMED]
        ]
        rest = f"; and {len(unreadable) - len(named):,} more" if len(unreadable) > len(named) else ""
        warnings.append(f"Left out {counted(len(unreadable), 'unreadable image')}: {'; '.join(named)}{rest}.")
    if pending := sum(check.is_pending for check in checks):
        warnings.append(f"The first job will check the last {counted(pending, 'image')}, so counts may fall.")
    return warnings


def _labels(layout: Layout, kept: Sequence[int], warnings: list[str]) -> dict[str, LabelColumn]:
    labels = table_labels(
        {name: [texts[at] for at in kept] for name, texts in layout.columns.items()}, warnings
    )
    if layout.folders is None:
        return labels
    name = "folder" if "class" in labels else "class"
    classes = [layout.folders[at] for at in kept]
    if not labels and (loose := classes.count("")):
        warnings.append(f"No class folder holds {counted(loose, 'image')}, which stay unlabelled.")
    named_labels = {key: column for key, column in labels.items() if key in LABEL_NAMES}
    return named_labels | {name: label_column(name, classes, warnings)} | labels


def _split(
    layout: Layout, kept: Sequence[int], labels: dict[str, LabelColumn], warnings: list[str]
) -> tuple[np.ndarray, str]:
    if layout.held_out is not None:
        if is_usable_split(layout.held_out[kept], labels):
            return layout.held_out[kept], layout.split_source
        warnings.append(f"The dataset's own split has no labelled images on one side, so {SEEDED_SPLIT}.")
    return seeded_split(len(kept), labels), SEEDED_SPLIT
