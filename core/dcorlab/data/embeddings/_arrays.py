"""Embeddings in binary files. Nothing here unpickles."""

import json
import math
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy
from safetensors import deserialize, safe_open

from dcorlab.base.errors import InputError
from dcorlab.data._wording import quoted, some_of
from dcorlab.data.embeddings._columns import (
    ID_NAMES,
    Contents,
    from_numeric_columns,
    is_never_a_dimension,
    text_of,
)
from dcorlab.data.limits import Limits
from dcorlab.data.tables import clean_text, column_names

_VALUE_NAMES = ("embeddings", "embedding", "features", "values", "x")
_SAFETENSORS_TYPES = {
    **{"F64": "<f8", "F32": "<f4", "F16": "<f2", "BF16": "<u2", "BOOL": "?"},
    **{
        "I64": "<i8",
        "I32": "<i4",
        "I16": "<i2",
        "I8": "i1",
        "U64": "<u8",
        "U32": "<u4",
        "U16": "<u2",
        "U8": "u1",
    },
}


def read_npy(path: Path, name: str, limits: Limits) -> Contents:
    with path.open("rb") as stream:
        return Contents(_read_array(stream, name, limits))


def read_npz(path: Path, name: str, limits: Limits) -> Contents:
    arrays = {}
    with zipfile.ZipFile(path) as archive:
        limits.check("embedding_values", sum(entry.file_size for entry in archive.infolist()) // 16, name)
        for entry in archive.infolist():
            key = entry.filename.removesuffix(".npy")
            with archive.open(entry) as stream:
                arrays[key] = _read_array(stream, f"{quoted(key)} in {name}", limits)
    return _from_arrays(arrays, name)


def read_safetensors(path: Path, name: str, limits: Limits) -> Contents:
    with safe_open(path, "np") as file:
        metadata = file.metadata() or {}
        keys = file.keys()
        limits.check(
            "embedding_values", sum(math.prod(file.get_slice(key).get_shape()) for key in keys), name
        )
    arrays = {}
    for key, tensor in sorted(deserialize(path.read_bytes())):
        if tensor["dtype"] not in _SAFETENSORS_TYPES:
            raise InputError(f"{name} holds {tensor['dtype']} numbers. Save them as 16 or 32 bits.")
        values = np.frombuffer(tensor["data"], _SAFETENSORS_TYPES[tensor["dtype"]]).reshape(tensor["shape"])
        # NumPy has no bfloat16, which is the upper half of a float32.
        arrays[key] = (
            (values.astype(np.uint32) << 16).view(np.float32) if tensor["dtype"] == "BF16" else values
        )
    if "ids" in metadata:  # the format has no tensors of text
        arrays["ids"] = np.array(json.loads(metadata["ids"]), dtype=str)
    return _from_arrays(arrays, name)


def read_parquet(path: Path, name: str, limits: Limits) -> Contents:
    import pyarrow as pa
    import pyarrow.parquet as pq

    with pq.ParquetFile(path) as file:
        groups = [file.metadata.row_group(at) for at in range(file.num_row_groups)]
        count = sum(group.column(at).num_values for group in groups for at in range(group.num_columns))
        limits.check("embedding_values", count, name)
        table = file.read()
    columns = dict(zip(column_names(table.column_names, name), table.columns, strict=True))

    def is_numeric(kind: pa.DataType) -> bool:
        return bool(pa.types.is_floating(kind) or pa.types.is_integer(kind))

    def is_vector(kind: pa.DataType) -> bool:
        return pa.types.is_nested(kind) and hasattr(kind, "value_type") and is_numeric(kind.value_type)

    vectors = [title for title, column in columns.items() if is_vector(column.type)]
    numeric = [
        title for title in columns if is_numeric(columns[title].type) and not is_never_a_dimension(title)
    ]
    dimensions = [_choose(vectors, name)] if vectors or not numeric else numeric
    skipped = set(dimensions)
    texts = {
        title: [clean_text(text_of(value)) for value in column.to_pylist()]
        for title, column in columns.items()
        if title not in skipped and not pa.types.is_nested(column.type)
    }
    if not vectors:
        return from_numeric_columns(
            numeric, np.stack([columns[key].to_numpy() for key in numeric], axis=1), texts
        )
    rows = columns[dimensions[0]].combine_chunks()
    lengths = rows.value_lengths().fill_null(0).to_numpy()
    if len(odd := np.flatnonzero(lengths != lengths[:1])):
        raise InputError(
            f"In {name}, row {odd[0] + 1} has {lengths[odd[0]]} numbers, but row 1 has {lengths[0]}."
        )
    values = rows.flatten().to_numpy(zero_copy_only=False)
    return Contents(values.reshape(len(rows), lengths.max(initial=0)), texts)


def _read_array(stream: IO[bytes], name: str, limits: Limits) -> np.ndarray:
    read_header = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
    shape, _, dtype = read_header(stream)
    if dtype.hasobject:
        raise InputError(
            f"{name} holds pickled Python objects, which are never loaded. "
            "Save plain arrays; for text, use np.array(texts, dtype=str)."
        )
    limits.check("embedding_values", math.prod(shape) * math.ceil(dtype.itemsize / 8), name)
    stream.seek(0)
    return npy.read_array(stream, allow_pickle=False)


def _from_arrays(given: Mapping[str, np.ndarray], name: str) -> Contents:
    arrays = dict(zip(column_names(list(given), name), given.values(), strict=True))
    numeric = [
        key for key, array in arrays.items() if array.dtype.kind in "fiub" and not is_never_a_dimension(key)
    ]
    matrices = [key for key in numeric if arrays[key].ndim > 1 or key in _VALUE_NAMES]
    contents = Contents(np.atleast_1d(arrays.pop(_choose(matrices or numeric, name))))
    rows = len(contents.values)
    for key, array in arrays.items():
        if array.shape in ((rows,), (rows, 1)):
            contents.columns[key] = [clean_text(text_of(value)) for value in array.ravel().tolist()]
        elif key in ID_NAMES:
            raise InputError(f"{name} has {rows:,} rows, but {array.size:,} entries in {quoted(key)}.")
        elif array.ndim:
            contents.warnings.append(f"The array {quoted(key)} is not used.")
    return contents


def _choose(keys: list[str], name: str) -> str:
    candidates = [key for key in _VALUE_NAMES if key in keys][:1] or keys
    if not candidates:
        raise InputError(f"{name} holds no numbers besides ids and labels.")
    if len(candidates) > 1:
        raise InputError(f"In {name}, any of {some_of(keys)} could be the embeddings. Call one 'embeddings'.")
    return candidates[0]
