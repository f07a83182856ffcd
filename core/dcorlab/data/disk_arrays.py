"""Arrays that stay in a file, and are read some rows at a time."""

import math
import os
import weakref
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from io import FileIO
from itertools import chain
from pathlib import Path
from tempfile import TemporaryFile
from threading import Lock
from typing import IO, Any, TypeAlias

import numpy as np

from dcorlab.base.errors import InputError
from dcorlab.data.limits import Limits

BLOCK_VALUES = 2**20  # read at a time; a smaller array is simply held in memory
BFLOAT16 = np.dtype("V2")  # NumPy has no such type


class OpenFile:
    """Stays readable if the file is renamed or deleted, and notices if it is written to."""

    def __init__(self, stream: IO[bytes], name: str, limits: Limits) -> None:
        stream.flush()
        self.name = name
        self.limits = limits
        self._file, self._lock = FileIO(os.dup(stream.fileno())), Lock()
        weakref.finalize(self, self._file.close)
        self._version = self._current_version()

    def read(self, starts: np.ndarray, size: int) -> memoryview:
        """`size` bytes from each of `starts`. A memory map would keep megabytes around each row."""
        content, end = np.empty(len(starts) * size, np.uint8).data, 0
        with self._lock:
            for start in starts.tolist():
                self._file.seek(start)
                end += self._file.readinto(content[end : end + size])
        if end < len(content) or self._current_version() != self._version:
            raise InputError(f"{self.name} changed while it was in use. Run the job again.")
        return content

    def _current_version(self) -> tuple[int, int]:
        status = os.fstat(self._file.fileno())
        return status.st_size, status.st_mtime_ns


@dataclass(frozen=True, eq=False)
class DiskArray:
    """Indexing by a slice or by row numbers gives those rows as a NumPy array."""

    file: OpenFile
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype  # of the rows that it gives
    stored: np.dtype
    is_by_column: bool = False  # Fortran's order, in which only neighbouring rows are quick to read

    def __len__(self) -> int:
        return self.shape[0]

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def T(self) -> "DiskArray":
        return replace(self, shape=self.shape[::-1], is_by_column=not self.is_by_column)

    def __getitem__(self, index: Any) -> np.ndarray:
        rows = np.arange(*index.indices(len(self))) if isinstance(index, slice) else np.asarray(index)
        rows = np.flatnonzero(rows) if rows.dtype == bool else rows.astype(np.int64)
        if rows.size and not -len(self) <= rows.min() <= rows.max() < len(self):
            raise IndexError(f"{self.file.name} has only {len(self):,} rows.")
        width, wanted = math.prod(self.shape[1:]), rows.ravel() % max(1, len(self))
        self.file.limits.check("embedding_values", rows.size * width, f"Loading {self.file.name}")
        found = np.empty((rows.size, *self.shape[1:]), self.dtype)
        for block in _block_slices(found.shape):
            found[block] = self.read(wanted[block])
        return found.reshape(*rows.shape, *self.shape[1:])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[:], dtype)

    def read(self, rows: np.ndarray) -> np.ndarray:
        """A few rows, whatever the limit on memory."""
        width, size = math.prod(self.shape[1:]), self.stored.itemsize
        if np.any(np.diff(rows) != 1):
            if self.is_by_column:
                return np.concatenate([self.read(row) for row in rows[:, None]])
            starts, length = rows * width, width
        elif self.is_by_column:
            starts, length = np.arange(width) * len(self) + rows[0], len(rows)
        else:
            starts, length = rows[:1] * width, len(rows) * width
        values = np.frombuffer(self.file.read(self.offset + starts * size, length * size), self.stored)
        if self.stored == BFLOAT16:  # the upper half of a float32
            values = (values.view("<u2").astype(np.uint32) << 16).view(np.float32)
        values = values.reshape(len(rows), *self.shape[1:], order="F" if self.is_by_column else "C")
        return values.astype(self.dtype, copy=False)


AnyArray: TypeAlias = np.ndarray | DiskArray


def blocks_of(array: AnyArray) -> Iterator[np.ndarray]:
    """All the rows in order, a few megabytes at a time."""
    for block in _block_slices(array.shape):
        yield rows_of(array, np.arange(*block.indices(len(array))))


def rows_of(array: AnyArray, rows: np.ndarray) -> np.ndarray:
    """A few rows, whatever the limit on memory."""
    return array.read(rows) if isinstance(array, DiskArray) else array[rows]


@dataclass(frozen=True)
class Scratch:
    """Decodes what a file does not hold as plain rows, once, into a temporary file that has no name."""

    name: str
    limits: Limits
    folder: Path | None = None
    on_rows: Callable[[int, int], None] | None = None  # is told how many have been read, of about how many

    def new_file(self) -> IO[bytes]:
        if self.folder:
            self.folder.mkdir(parents=True, exist_ok=True)
        return TemporaryFile(dir=self.folder)

    def counting(self, blocks: Iterable[np.ndarray], expected: int) -> Iterator[np.ndarray]:
        rows = 0
        for block in blocks:
            if rows and self.on_rows:
                self.on_rows(rows, max(rows, expected))
            yield block
            rows += len(block)

    def keep(self, blocks: Iterable[np.ndarray], expected: int) -> AnyArray:
        """The blocks as one array of floats, of about `expected` rows."""
        blocks, held, size = self.counting(blocks, expected), [], 0
        for block in blocks:
            held.append(block)
            if (size := size + block.size) > BLOCK_VALUES:
                return self._written(chain(held, blocks), block.shape[1:], float_type(block.dtype))
        values = np.concatenate(held) if held else np.empty((0, 0))
        return np.ascontiguousarray(values, float_type(values.dtype))

    def _written(self, blocks: Iterable[np.ndarray], shape: tuple[int, ...], dtype: np.dtype) -> DiskArray:
        rows = 0
        with self.new_file() as stream:
            for block in blocks:
                stream.write(np.ascontiguousarray(block, dtype).data)
                self.limits.check("unpacked_bytes", stream.tell(), f"{self.name}, once decoded,")
                rows += len(block)
            return DiskArray(OpenFile(stream, self.name, self.limits), 0, (rows, *shape), dtype, dtype)


def float_type(dtype: np.dtype) -> np.dtype:
    """float32 if that loses nothing, and else float64."""
    return np.dtype(np.float32 if np.can_cast(dtype, np.float32) else np.float64)


def _block_slices(shape: tuple[int, ...]) -> Iterator[slice]:
    step = max(1, BLOCK_VALUES // max(1, math.prod(shape[1:])))
    return (slice(start, start + step) for start in range(0, shape[0], step))
