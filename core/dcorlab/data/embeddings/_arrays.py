"""Embeddings in NumPy's files and in safetensors. Nothing here unpickles."""

import json
import math
import re
import zipfile
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy
from safetensors import deserialize, safe_open

from dcorlab.base.errors import InputError
from dcorlab.data._notes import Notes
from dcorlab.data._wording import quoted, some_of
from dcorlab.data.delimited import column_names
from dcorlab.data.embeddings._columns import ID_NAMES, VALUE_NAMES, Contents, ambiguous, may_be_dimensions
from dcorlab.data.labels.classes import LABEL_NAMES
from dcorlab.data.labels.layouts import split_word
from dcorlab.data.limits import Limits
from dcorlab.data.media import has_media_suffix
from dcorlab.data.tables import text_of

_MOST_LAYERS = 500
_PART_OF_THE_ROWS = re.compile(r"(arr|batch|chunk|part|shard|sample|img|image)[\W_]*\d+")
_A_LAYER = re.compile(r"layer|block|stage|hidden|conv|fc|pool|coder|early|late|^[lh]?[\W_]?\d+$")
_A_PREDICTION = re.compile(r"logit|prob|pred|score")
_NO_LAYER = re.compile(r"y|(.*[\W_])?(mask|labels|targets|one_?hot)")


def read_npy(path: Path, name: str, notes: Notes) -> Contents:
    """`np.save` to an open file adds an array after the last, as loops over batches do."""
    parts: list[np.ndarray] = []
    values = 0
    with path.open("rb") as stream:
        while not parts or stream.peek(1):
            parts.append(_read_array(stream, name, notes.limits))
            notes.limits.check("embedding_values", values := values + parts[-1].size, name)
    notes.named("values", [""])  # '*' confirms the array as it is
    if len(parts) == 1:
        return Contents(parts[0])
    if parts[0].ndim < 2 or len({part.shape[1:] for part in parts}) > 1:
        shapes = some_of([str(part.shape) for part in parts])
        raise InputError(
            f"{name} holds several arrays, of shapes {shapes}. Save one, or name them in an .npz."
        )
    notes.warnings.append(f"Its {len(parts):,} arrays are taken as batches of rows, one after another.")
    return Contents(np.concatenate(parts))


def read_npz(path: Path, name: str, notes: Notes) -> Contents:
    arrays = {}
    with zipfile.ZipFile(path) as archive:
        entries = archive.infolist()
        notes.limits.check("embedding_values", sum(entry.file_size for entry in entries) // 16, name)
        if len(set(archive.namelist())) < len(entries) or (entries and entries[0].header_offset):
            raise InputError(f"{name} was saved to more than once, and holds its arrays twice. Save it anew.")
        for key in notes.without_ignored([entry.filename.removesuffix(".npy") for entry in entries]):
            with archive.open(f"{key}.npy") as stream:
                arrays[key] = _read_array(stream, f"{quoted(key)} in {name}", notes.limits)
    return _from_arrays(arrays, name, notes)


def read_safetensors(path: Path, name: str, notes: Notes) -> Contents:
    with safe_open(path, "np") as file:
        # The format keeps no order, and layer2 comes before layer10.
        keys = sorted(file.keys(), key=lambda key: re.sub(r"\d+", lambda number: number[0].zfill(12), key))
        keys = notes.without_ignored(keys)
        notes.limits.check(
            "embedding_values", sum(math.prod(file.get_slice(key).get_shape()) for key in keys), name
        )
        halves = {key for key in keys if file.get_slice(key).get_dtype() == "BF16"}
        raw = dict(deserialize(path.read_bytes())) if halves else {}
        arrays = {key: _bfloat16(**raw.pop(key)) if key in halves else file.get_tensor(key) for key in keys}
        if "ids" in (metadata := file.metadata() or {}):  # the format has no tensors of text
            arrays["ids"] = np.array(json.loads(metadata["ids"]), dtype=object)
    return _from_arrays(arrays, name, notes)


def _bfloat16(data: bytes, shape: list[int], dtype: str) -> np.ndarray:
    """NumPy has no bfloat16, which is the upper half of a float32."""
    return (np.frombuffer(data, "<u2").astype(np.uint32) << 16).view(np.float32).reshape(shape)


def _read_array(stream: IO[bytes], name: str, limits: Limits) -> np.ndarray:
    start = stream.tell()
    read_header = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
    shape, _, dtype = read_header(stream)
    if dtype.hasobject:
        raise InputError(
            f"{name} holds pickled Python objects, which are never loaded. "
            "Save plain arrays; for text, use np.array(texts, dtype=str)."
        )
    limits.check("embedding_values", math.prod(shape) * math.ceil(dtype.itemsize / 8), name)
    stream.seek(start)
    return npy.read_array(stream, allow_pickle=False)


def _from_arrays(given: dict[str, np.ndarray], name: str, notes: Notes) -> Contents:
    spelled = dict(zip(column_names(list(given), name), given, strict=True))
    arrays = {key: given[spelling] for key, spelling in spelled.items()}
    keys = _choose_layers(arrays, notes)
    layers = {key: np.atleast_1d(arrays.pop(key)) for key in keys}
    last = next((key for key in reversed(keys) if not _A_PREDICTION.search(key)), keys[-1])
    main = next((key for key in VALUE_NAMES if key in layers), last)
    contents, rows = Contents(layers[main]), len(layers[main])
    if len({len(values) for values in layers.values()}) > 1:
        raise ambiguous(keys, notes)
    if len(layers) > 1:
        contents.layers = {spelled[key]: values for key, values in layers.items()}
    notes.facts["values"] = f"the array {spelled[main]!r}"
    is_wide = contents.values.size > rows**2
    for key, array in arrays.items():
        if array.shape in ((rows,), (rows, 1)):
            contents.columns[key] = list(map(text_of, array.ravel().tolist()))
        elif key in ID_NAMES or (key in LABEL_NAMES and array.shape == contents.values.shape[1:] and is_wide):
            raise InputError(
                f"{name} has {rows:,} rows, but {array.size:,} entries in {quoted(key)}. Each needs a row, "
                "so the array may be transposed."
            )
        else:
            is_doubtful = array.ndim > 0 and not notes.options.values
            notes.leave_out([key], "neither a layer nor a label for each row", warn=is_doubtful)
    return contents


def _choose_layers(arrays: dict[str, np.ndarray], notes: Notes) -> list[str]:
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
    layers = [
        key
        for key in floats
        if not (_NO_LAYER.fullmatch(key) or (main and arrays[key].shape[1:] in ((), (1,))))
    ]
    layers = [key for key in matrices if key in main or key in layers]
    # Arrays of one shape may as well be batches, splits or single samples.
    are_parts = len({arrays[key].shape[1:] for key in layers}) == 1 and any(
        map(_PART_OF_THE_ROWS.fullmatch, layers)
    )
    are_parts |= len(layers) > _MOST_LAYERS or any(split_word(key) or has_media_suffix(key) for key in layers)
    if main:
        return (
            main
            if are_parts
            else [key for key in layers if arrays[key].shape[:1] == arrays[main[0]].shape[:1]]
        )
    if are_parts or not layers:
        raise ambiguous(matrices or numeric, notes)
    if len(layers) > 1 == len({arrays[key].shape for key in layers}) and not any(
        map(_A_LAYER.search, layers)
    ):
        notes.warnings.append(
            f"{some_of(layers)} are taken as layers of the same samples. The option 'values' confirms it."
        )
    return layers
