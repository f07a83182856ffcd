"""Pictures and sounds inside other files: Hugging Face's Parquet and Arrow, and WebDataset's shards.

They are written out once, into the cache, and from there are checked and read like any other files.
"""

import hashlib
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path, PurePosixPath

import numpy as np
import pandas as pd

from dcorlab.base.errors import InputError
from dcorlab.base.home import default_home
from dcorlab.data._notes import Notes
from dcorlab.data._wording import quoted, some_of
from dcorlab.data.archives import made_once, unpack_several
from dcorlab.data.files import as_text, key_of, list_files, refusing_damage, version_of
from dcorlab.data.labels.layouts import FileLayout, folder_layout
from dcorlab.data.labels.sidecars import add_sidecars
from dcorlab.data.labels.tables import caption_titles
from dcorlab.data.media import Listing, has_media_suffix, sort_files
from dcorlab.data.split_words import HELD_OUT_WORDS, split_word
from dcorlab.data.tables import split_of, stacked, table_files
from dcorlab.data.tables.arrow_files import ARROW_SUFFIXES, arrow_rows, open_arrow
from dcorlab.data.tables.table import FileTable

_SHARD = re.compile(r"\.(tar|tar\.gz|tgz)$", re.IGNORECASE)
_NUMBERED_SHARD = re.compile(rf"(?<![a-z])\d+{_SHARD.pattern}", re.IGNORECASE)
_USUAL_COLUMNS = ("image", "img", "audio", "jpg", "png")
_SOUND_START = re.compile(rb"RIFF....WAVE|FORM....AIF|fLaC|OggS|ID3|\xff[\xe0-\xff]", re.DOTALL)
_ROWS_AT_A_TIME = 16


def extract(listing: Listing, home: Path, notes: Notes) -> tuple[Listing, FileLayout] | None:
    """The pictures or sounds inside the listing's other files, if there are any. They go under `home`."""
    tables = table_files(listing.others, notes)
    columns = {file: column for file in tables if (column := _media_column(listing.folder, file, notes))}
    # Beside a table, any other archive is more likely a copy of it.
    shards = [file for file in listing.others if (_NUMBERED_SHARD if tables else _SHARD).search(file)]
    if columns:
        found = _from_tables(listing.folder, columns, home, notes)
    elif shards:
        found = _from_shards(listing.folder, shards, home, notes)
    else:
        return None
    notes.facts["read from"] = some_of(list(map(as_text, columns or shards)), 10)
    unused = [file for file in (*listing.files, *listing.others) if file not in (*columns, *shards)]
    notes.leave_out(unused, "not needed")
    return found


def extracted_folder(dataset: Path, cache_dir: Path | None) -> Path:
    """Where the cache keeps each version of what was extracted from a dataset's files."""
    return (cache_dir or default_home() / "cache") / "extracted" / key_of(dataset)


def _from_shards(folder: Path, shards: Sequence[str], home: Path, notes: Notes) -> tuple[Listing, FileLayout]:
    archives = {_SHARD.sub("", shard): folder / shard for shard in shards}
    target = home / version_of(list(archives.values()))
    made_once(target, lambda draft: unpack_several(archives, draft, notes.limits))
    listing = sort_files(target, notes.without_ignored(list_files(target, notes.limits)))
    if not listing.files:
        raise InputError(f"{some_of(list(map(as_text, shards)))} in {notes.name} holds no images or sounds.")
    add_sidecars(layout := FileLayout(""), listing, notes)
    if not (layout.columns or all(map(_NUMBERED_SHARD.search, shards))):  # plain archives of folders
        return listing, folder_layout(listing.ids(), notes)
    layout.name = "WebDataset shards"
    named = notes.named("held_out", shards)
    held_out = [shard for shard in shards if (shard in named if named else split_of(shard) in HELD_OUT_WORDS)]
    if prefixes := tuple(f"{_SHARD.sub('', shard)}/" for shard in held_out):
        layout.held_out = np.array([file.startswith(prefixes) for file in listing.files])
        layout.split_source = f"held out: {some_of(held_out)}"
    return listing, layout


def _media_column(folder: Path, file: str, notes: Notes) -> str | None:
    """`datasets` stores a picture or a sound as its `bytes` and its `path`."""
    if not file.lower().endswith(ARROW_SUFFIXES):
        return None
    with refusing_damage(path := folder / file, as_text(file)):
        fields = [field for field in open_arrow(path).schema if str(field.type).startswith("struct")]
    found = [field.name for field in fields if field.type.get_field_index("bytes") >= 0]
    if found and notes.options.id and (named := notes.named("id", found)):
        return named[0]
    found = [name for name in _USUAL_COLUMNS if name in found][:1] or found
    if len(found) > 1:
        raise InputError(
            f"In {notes.name}, any of {some_of(found)} could hold the samples. "
            f"Name one in the reading option 'id', as in 'id={found[0]}'."
        )
    return next(iter(found), None)


def _from_tables(
    folder: Path, columns: Mapping[str, str], home: Path, notes: Notes
) -> tuple[Listing, FileLayout]:
    """A sample is called by its split and its row in it, as in `train/0042.png`."""
    _refuse_subsets(list(columns), notes)
    places = {file: f"{split_of(file) or 'other'}/" for file in columns}
    files = sorted(columns, key=places.__getitem__)
    frames = {
        as_text(file): _other_columns(folder / file, as_text(file), columns[file], notes) for file in files
    }
    count = sum(map(len, frames.values()))
    notes.limits.check("files", count, notes.name)

    def write(draft: Path) -> None:
        rows: Counter[str] = Counter()
        size = 0
        draft.mkdir()
        for file in files:
            (draft / places[file]).mkdir(exist_ok=True)
            for content, suffix in _contents(folder, file, columns[file]):
                notes.limits.check("unpacked_bytes", size := size + len(content), notes.name)
                name = f"{rows[places[file]]:0{len(str(count))}}{suffix}"
                (draft / places[file] / name).write_bytes(content)
                rows[places[file]] += 1

    choice = hashlib.sha256(ascii(list(columns.values())).encode()).hexdigest()[:8]
    target = made_once(home / f"{version_of([folder / file for file in files])}-{choice}", write)
    listed = list_files(target, notes.limits)
    if len(listed) != count or not count:
        raise InputError(
            f"{notes.name} has {count:,} rows, and {target} holds {len(listed):,} files for them."
        )
    cells = stacked(frames, notes).drop(columns="", errors="ignore").to_dict("list")
    layout = FileLayout("Hugging Face dataset", cells)
    return Listing(target, sort_files(target, listed).noun, listed, []), layout


def _refuse_subsets(files: Sequence[str], notes: Notes) -> None:
    """A repository may hold several versions of a dataset, each with its own splits."""
    homes = defaultdict(set)
    for file in filter(split_of, files):
        homes[split_of(file)].add(
            "/".join(part for part in PurePosixPath(file).parent.parts if not split_word(part))
        )
    if len(subsets := sorted(max(homes.values(), key=len, default=()))) > 1:
        raise InputError(
            f"{notes.name} holds the subsets {some_of(subsets, 10)}. "
            f"Name one in the reading option 'table', as in 'table={subsets[-1]}'."
        )


def _other_columns(path: Path, name: str, media: str, notes: Notes) -> pd.DataFrame:
    with refusing_damage(path, name):
        table = FileTable(
            name, arrow_rows(path, name, notes, captions := caption_titles(notes), used=[media])
        )
        titles = table.titles(next(table.rows))
        return table.frame(table.rows, titles, captions)


def _contents(folder: Path, file: str, column: str) -> Iterator[tuple[bytes, str]]:
    """Each row's bytes, and a suffix that tells pictures from sounds. A missing one has no bytes."""
    with refusing_damage(folder / file, as_text(file)):
        for batch in open_arrow(folder / file).batches([column], _ROWS_AT_A_TIME):
            for cell in batch[0].to_pylist():
                content, path = (cell or {}).get("bytes"), (cell or {}).get("path") or ""
                if content is None and path:
                    raise InputError(
                        f"{as_text(file)} holds only the path {quoted(path)}, and not the file. "
                        "Save the dataset with save_to_disk, which puts the files inside."
                    )
                if not has_media_suffix(path):
                    path = ".wav" if _SOUND_START.match(content or b"") else ".png"
                yield content or b"", f".{path.rpartition('.')[2].lower()}"
