"""Embeddings in files of arrays: NumPy's, safetensors and PyTorch's."""

import json
import math
import os
import re
import shutil
import zipfile
from collections.abc import Mapping
from itertools import chain
from pathlib import Path
from pkgutil import resolve_name
from typing import IO

import numpy as np
from numpy.lib import format as npy
from safetensors import safe_open

from dcorlab.base.errors import InputError
from dcorlab.data._notes import Notes
from dcorlab.data._wording import quoted, some_of
from dcorlab.data.disk_arrays import BFLOAT16, AnyArray, DiskArray, OpenFile, Scratch, blocks_of
from dcorlab.data.embeddings._columns import VALUE_NAMES, Contents, ambiguous, may_be_dimensions
from dcorlab.data.embeddings._ids import ID_NAMES
from dcorlab.data.labels.classes import LABEL_NAMES
from dcorlab.data.media import has_media_suffix
from dcorlab.data.split_words import split_word
from dcorlab.data.tables.table import column_names, text_of

_MOST_LAYERS = 500
_PART_OF_THE_ROWS = re.compile(r"(arr|batch|chunk|part|shard|sample|img|image)[\W_]*\d+")
_A_PREDICTION = re.compile(r"logit|prob|pred|score")
_NO_LAYER = re.compile(r"y|(.*[\W_])?(mask|labels|targets|one_?hot)")
_SAFETENSORS_TYPES = {"BF16": BFLOAT16, "BOOL": np.dtype(bool)} | {
    f"{kind.upper()}{8 * size}": np.dtype(f"<{kind}{size}")
    for kind in "fiu"
    for size in (1, 2, 4, 8)
    if (kind, size) != ("f", 1)
}


def read_npy(path: Path, notes: Notes, scratch: Scratch) -> Contents:
    """`np.save` to an open file adds an array after the last, as loops over batches do."""
    with path.open("rb") as stream:
        file = OpenFile(stream, notes.name, notes.limits)
        parts = [_next_array(stream, file, notes.name)]
        while stream.peek(1):
            parts.append(_next_array(stream, file, notes.name))
    notes.named("values", [""])  # '*' confirms the array as it is
    if len(parts) == 1:
        return Contents(_oriented(parts[0], notes))
    if parts[0].ndim < 2 or len({part.shape[1:] for part in parts}) > 1:
        shapes = some_of([str(part.shape) for part in parts])
        raise InputError(
            f"{notes.name} holds several arrays, of shapes {shapes}. Save one, or name them in an .npz."
        )
    notes.facts["batches"] = f"{len(parts):,} arrays, one after another"
    joined = scratch.keep(chain.from_iterable(map(blocks_of, parts)), sum(map(len, parts)))
    return Contents(_oriented(joined, notes))


def read_npz(path: Path, notes: Notes, scratch: Scratch) -> Contents:
    with zipfile.ZipFile(path) as archive, scratch.new_file() as stream:
        entries, starts = archive.infolist(), {}
        if len(set(archive.namelist())) < len(entries) or (entries and entries[0].header_offset):
            raise InputError(
                f"{notes.name} was saved to more than once, and holds its arrays twice. Save it anew."
            )
        notes.limits.check("unpacked_bytes", sum(entry.file_size for entry in entries), notes.name)
        for key in notes.without_ignored([entry.filename.removesuffix(".npy") for entry in entries]):
            starts[key] = stream.tell()
            with archive.open(f"{key}.npy") as entry:
                shutil.copyfileobj(entry, stream, 2**22)
        file, arrays = OpenFile(stream, notes.name, notes.limits), {}
        for key, start in starts.items():
            stream.seek(start)
            arrays[key] = _next_array(stream, file, f"{quoted(key)} in {notes.name}")
    return _from_arrays(arrays, notes)


def read_safetensors(path: Path, notes: Notes, scratch: Scratch) -> Contents:
    # The library checks the file, but gives neither scattered rows nor bfloat16 without torch.
    with safe_open(path, "np") as checked, path.open("rb") as stream:
        metadata, keys = checked.metadata() or {}, checked.keys()
        header = json.loads(stream.read(int.from_bytes(stream.read(8), "little")))
        file, start = OpenFile(stream, notes.name, notes.limits), stream.tell()
    # The format keeps no order, and layer2 comes before layer10.
    keys = sorted(keys, key=lambda key: re.sub(r"\d+", lambda number: number[0].zfill(12), key))
    arrays: dict[str, AnyArray] = {}
    for key in notes.without_ignored(keys):
        entry = header[key]
        if (stored := _SAFETENSORS_TYPES.get(entry["dtype"])) is None:
            raise InputError(f"{quoted(key)} in {notes.name} is {entry['dtype']}. Save it in 16 or 32 bits.")
        dtype = np.dtype(np.float32) if stored == BFLOAT16 else stored
        arrays[key] = DiskArray(file, start + entry["data_offsets"][0], tuple(entry["shape"]), dtype, stored)
    if "ids" in metadata:  # the format has no tensors of text
        arrays["ids"] = np.array(json.loads(metadata["ids"]), dtype=object)
    return _from_arrays(arrays, notes)


def read_tensors(path: Path, notes: Notes, scratch: Scratch) -> Contents:
    arrays = load_tensors(path)
    return _from_arrays({key: arrays[key] for key in notes.without_ignored(list(arrays))}, notes)


def load_tensors(path: Path) -> dict[str, np.ndarray]:
    # By name, since the server shares this module and must not import torch.
    return resolve_name("dcorlab.data.embeddings._tensors:load_tensors")(path)


def _next_array(stream: IO[bytes], file: OpenFile, subject: str) -> DiskArray:
    """The array at the stream's place, which moves past it."""
    read_header = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
    shape, is_by_column, dtype = read_header(stream)
    if dtype.hasobject:
        raise InputError(
            f"{subject} holds pickled Python objects, which are never loaded. "
            "Save plain arrays; for text, use np.array(texts, dtype=str)."
        )
    start = stream.tell()
    end = start + math.prod(shape) * dtype.itemsize
    if min(shape, default=0) < 0 or end > os.fstat(stream.fileno()).st_size:
        raise ValueError("it was cut short")
    stream.seek(end)
    return DiskArray(file, start, shape, dtype, dtype, is_by_column)


def _oriented(array: AnyArray, notes: Notes) -> AnyArray:
    return array.T if notes.options.numbers == "transposed" else array


def _cells(array: AnyArray, notes: Notes) -> list[str]:
    notes.limits.check("embedding_values", array.size * math.ceil(array.dtype.itemsize / 8), notes.name)
    return [text_of(value) for block in blocks_of(array) for value in block.ravel().tolist()]


def _from_arrays(given: Mapping[str, AnyArray], notes: Notes) -> Contents:
    spelled = dict(zip(column_names(list(given), notes.name), given, strict=True))
    arrays = {key: given[spelling] for key, spelling in spelled.items()}
    keys = _choose_layers(arrays, notes)
    layers = {key: _oriented(arrays.pop(key), notes) for key in keys}
    last = next((key for key in reversed(keys) if not _A_PREDICTION.search(key)), keys[-1])
    main = next((key for key in VALUE_NAMES if key in layers), last)
    contents, shape = Contents(layers[main]), layers[main].shape
    if len({values.shape[:1] for values in layers.values()}) > 1:
        raise ambiguous(keys, notes)
    if len(layers) > 1:
        contents.layers = {spelled[key]: values for key, values in layers.items()}
    notes.facts["values"] = f"the array {spelled[main]!r}"
    for key, array in arrays.items() if shape else ():
        if array.shape in (shape[:1], (shape[0], 1)):
            contents.columns[key] = _cells(array, notes)
        elif key in ID_NAMES or (key in LABEL_NAMES and array.shape == shape[1:] and array.size > shape[0]):
            advice = " The reading option 'numbers=transposed' turns it." * (array.shape == shape[1:])
            raise InputError(
                f"{notes.name} has {shape[0]:,} rows, but {array.size:,} entries in {quoted(key)}.{advice}"
            )
        else:
            notes.leave_out([key], "neither a layer nor a label for each row")
    return contents


def _choose_layers(arrays: dict[str, AnyArray], notes: Notes) -> list[str]:
    if named := notes.named("values", arrays):
        return named
    notes.require("values")
    numeric = [key for key in may_be_dimensions(arrays, notes) if arrays[key].dtype.kind in "fiub"]
    matrices = [key for key in numeric if arrays[key].ndim > 1 or key in VALUE_NAMES]
    main = [key for key in VALUE_NAMES if key in matrices][:1]
    if not numeric:
        raise InputError(f"{notes.name} holds no numbers besides ids and labels.")
    if len(matrices or numeric) == 1:
        return matrices or numeric
    floats = [key for key in matrices if arrays[key].dtype.kind == "f"] or matrices
    # Beside the embeddings, an array of one column is a measurement.
    floats = [key for key in floats if not (main and arrays[key].shape[1:] in ((), (1,)))]
    layers = [key for key in matrices if key in main or (key in floats and not _NO_LAYER.fullmatch(key))]
    # Arrays of one shape may as well be batches, splits or single samples.
    are_alike = len({arrays[key].shape[1:] for key in layers}) == 1
    are_parts = are_alike and any(map(_PART_OF_THE_ROWS.fullmatch, layers))
    are_parts |= len(layers) > _MOST_LAYERS or any(split_word(key) or has_media_suffix(key) for key in layers)
    if main:
        rows = arrays[main[0]].shape[:1]
        return main if are_parts else [key for key in layers if arrays[key].shape[:1] == rows]
    if are_parts or not layers:
        raise ambiguous(matrices or numeric, notes)
    return layers
