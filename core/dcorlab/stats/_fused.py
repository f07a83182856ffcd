"""The sweeps on CUDA: Gram tiles from the tensor cores, and all else that a tile needs in Triton kernels."""

from collections.abc import Sequence

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.nn import functional

from dcorlab.stats._tiles import Cloud, Tiles, accelerator_tile, blocks

_BLOCK = 64
_HALF_WIDTH = 32  # narrower samples keep their own type
_COLUMN_TILE, _COLUMN_CHUNK = 2048, 256


class FusedTiles(Tiles):
    """Float32 samples are rounded to float16, and their Gram products accumulated in float32."""

    def __init__(self, clouds: Sequence[Cloud], size: int | None = None) -> None:
        super().__init__(clouds, torch.float32, size or accelerator_tile(len(clouds), 2**29))
        self._halves = [_as_half(cloud.points) for cloud in clouds]
        self._is_gram = torch.tensor(
            [half is not None for half in self._halves], dtype=torch.int32, device=self.device
        )
        self._norms = torch.zeros(len(clouds), self.n, dtype=torch.float32, device=self.device)
        for norms, half in zip(self._norms, self._halves, strict=True):
            if half is not None:
                norms.copy_(half.float().square_().sum(dim=1))
        self._offsets = self.offsets().float()

    def shift(self, change: Tensor) -> None:
        super().shift(change)
        self._offsets = self.offsets().float()

    def sums(self, rows: slice, columns: slice) -> tuple[Tensor, Tensor, Tensor]:
        stack, _, along_rows, along_columns = self._finish(rows, columns, mirror=False)
        return _row_products(stack), along_rows.sum(dim=1), along_columns.sum(dim=1)

    def products(self, rows: slice, columns: slice) -> tuple[Tensor, Tensor | None]:
        stack, mirrored, _, _ = self._finish(rows, columns, mirror=rows != columns)
        return _row_products(stack), None if rows == columns else _row_products(mirrored)

    def _finish(self, rows: slice, columns: slice, mirror: bool) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        stack = self._blank(rows, columns)
        for cloud, half, tile in zip(self.clouds, self._halves, stack, strict=True):
            if half is None:
                cloud.fill(tile, rows, columns)
            else:
                _gram(half[rows], half[columns], tile)
        count, height, width = stack.shape
        across, down = triton.cdiv(width, _BLOCK), triton.cdiv(height, _BLOCK)
        mirrored = stack.new_empty(count, width, height) if mirror else stack
        along_rows, along_columns = (
            stack.new_empty(count, across, height),
            stack.new_empty(count, down, width),
        )
        with torch.cuda.device_of(stack):
            _finish_kernel[across, down, count](
                stack, mirrored, along_rows, along_columns, self._is_gram, self._norms, self._offsets,
                self.n, rows.start, columns.start, height, width,
                KERNEL=self.clouds[0].kernel, MIRROR=mirror, BLOCK=_BLOCK,
            )  # fmt: skip
        return stack, mirrored, along_rows, along_columns


def column_sums(points: Tensor, offsets: Tensor, tile: int | None = None) -> Tensor:
    """Each row's Σab, Σaa, Σbb, Σa and Σb for every column, as float64 [n, 5, d].

    a is a column's own distance and b the rest's, less `offsets` [2, n, d or 1] for both rows of the pair.
    """
    n, d = points.shape
    points = points.contiguous()
    own, rest = offsets.to(points.dtype).expand(2, n, d).contiguous()
    exact = Cloud(points.double())
    sums = points.new_zeros(n, 5, d, dtype=torch.float64)
    spans = blocks(n, tile or _COLUMN_TILE)
    for rows in spans:
        for others in spans:
            full = exact.squared_distances(others, rows).float()
            width, height = full.shape
            chunks = triton.cdiv(width, _COLUMN_CHUNK)
            parts = points.new_empty(chunks, height, 5, d)
            with torch.cuda.device_of(points):
                _columns_kernel[triton.cdiv(height, 16), triton.cdiv(d, 64), chunks](
                    parts, points, own, rest, full, rows.start, others.start, height, width, d,
                    ROWS=16, COLUMNS=64, CHUNK=_COLUMN_CHUNK,
                )  # fmt: skip
            sums[rows] += parts.sum(dim=0)
    return sums


def _as_half(points: Tensor) -> Tensor | None:
    if points.dtype != torch.float32 or points.shape[1] < _HALF_WIDTH:
        return None
    # Tensor cores want rows of whole 16-byte words.
    return functional.pad(points.half(), (0, -points.shape[1] % 8)).contiguous()


def _gram(rows: Tensor, columns: Tensor, out: Tensor) -> None:
    torch.mm(rows, columns.T, out_dtype=torch.float32, out=out)


def _row_products(stack: Tensor) -> Tensor:
    count, height, width = stack.shape
    if count > 64:  # too many for one program's registers, and enough to fill cuBLAS's tiles
        return torch.bmm(stack.transpose(0, 1), stack.permute(1, 2, 0))
    # A matrix product in Triton needs 16 rows; up to four samples are multiplied out directly instead.
    padded = triton.next_power_of_2(count) if count <= 4 else max(16, triton.next_power_of_2(count))
    products = stack.new_empty(height, count, count)
    with torch.cuda.device_of(stack):
        _products_kernel[(height,)](
            products, stack, count, height, width, SAMPLES=padded, BLOCK=512 if count <= 4 else 64
        )
    return products


@triton.jit(do_not_specialize=["n", "row_start", "column_start"])
def _finish_kernel(
    stack: tl.tensor, mirrored: tl.tensor, along_rows: tl.tensor, along_columns: tl.tensor,
    is_gram: tl.tensor, norms: tl.tensor, offsets: tl.tensor,
    n: int, row_start: int, column_start: int, height: int, width: int,
    KERNEL: tl.constexpr, MIRROR: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    """Turn one block of one Gram tile into offset distances, in place, and sum it both ways."""
    across, down, sample = tl.program_id(0), tl.program_id(1), tl.program_id(2).to(tl.int64)
    i, j = down * BLOCK + tl.arange(0, BLOCK), across * BLOCK + tl.arange(0, BLOCK)
    inside = (i < height)[:, None] & (j < width)[None, :]
    tile = sample * height * width
    places = stack + tile + (i[:, None] * width + j[None, :])
    given = tl.load(places, mask=inside, other=0.0)

    of_i, of_j = sample * n + row_start + i, sample * n + column_start + j
    norm_i = tl.load(norms + of_i, mask=i < height, other=0.0)
    norm_j = tl.load(norms + of_j, mask=j < width, other=0.0)
    entries = tl.maximum(norm_i[:, None] + norm_j[None, :] - 2 * given, 0.0)
    if KERNEL == "dcor":
        entries = tl.sqrt(entries)
    elif KERNEL == "cka_rbf":
        entries = 1 - tl.exp(-0.5 * entries)
    entries -= tl.load(offsets + of_i, mask=i < height, other=0.0)[:, None]
    entries -= tl.load(offsets + of_j, mask=j < width, other=0.0)[None, :]
    entries = tl.where(tl.load(is_gram + sample) != 0, entries, given)
    entries = tl.where(inside & ((row_start + i)[:, None] != (column_start + j)[None, :]), entries, 0.0)

    tl.store(places, entries, mask=inside)
    if MIRROR:
        tl.store(mirrored + tile + (j[None, :] * height + i[:, None]), entries, mask=inside)
    row_part, column_part = sample * tl.num_programs(0) + across, sample * tl.num_programs(1) + down
    tl.store(along_rows + row_part * height + i, tl.sum(entries, axis=1), mask=i < height)
    tl.store(along_columns + column_part * width + j, tl.sum(entries, axis=0), mask=j < width)


@triton.jit
def _products_kernel(
    products: tl.tensor, stack: tl.tensor, count: int, height: int, width: int,
    SAMPLES: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    """Σ_j a_ij b_ij of one row i, for every pair of samples."""
    row = tl.program_id(0).to(tl.int64)
    samples = tl.arange(0, SAMPLES)
    real = samples < count
    starts = stack + (samples * height + row) * width
    total = tl.zeros([SAMPLES, SAMPLES], dtype=tl.float64)
    for start in range(0, width, BLOCK):
        j = start + tl.arange(0, BLOCK)
        entries = tl.load(starts[:, None] + j[None, :], mask=real[:, None] & (j < width)[None, :], other=0.0)
        if SAMPLES < 16:
            part = tl.sum(entries[:, None, :] * entries[None, :, :], axis=2)
        else:
            part = tl.dot(entries, tl.trans(entries), input_precision="tf32x3")
        total += part.to(tl.float64)
    places = products + (row * count + samples[:, None]) * count + samples[None, :]
    tl.store(places, total.to(tl.float32), mask=real[:, None] & real[None, :])


@triton.jit(do_not_specialize=["row_start", "other_start", "width"])
def _columns_kernel(
    parts: tl.tensor, points: tl.tensor, own: tl.tensor, rest: tl.tensor, full: tl.tensor,
    row_start: int, other_start: int, height: int, width: int, d: int,
    ROWS: tl.constexpr, COLUMNS: tl.constexpr, CHUNK: tl.constexpr,
) -> None:  # fmt: skip
    """The five sums of a block of rows and columns, over one chunk of the other rows."""
    i = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    c = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)
    chunk = tl.program_id(2)
    inside = (i < height)[:, None] & (c < d)[None, :]
    of_i = (row_start + i).to(tl.int64)[:, None] * d + c[None, :]
    z_i = tl.load(points + of_i, mask=inside, other=0.0)
    own_i = tl.load(own + of_i, mask=inside, other=0.0)
    rest_i = tl.load(rest + of_i, mask=inside, other=0.0)

    zero = tl.zeros([ROWS, COLUMNS], dtype=tl.float32)
    sum_ab, sum_aa, sum_bb, sum_a, sum_b = zero, zero, zero, zero, zero
    for j in range(chunk * CHUNK, tl.minimum((chunk + 1) * CHUNK, width)):
        of_j = tl.cast(other_start + j, tl.int64) * d + c
        difference = z_i - tl.load(points + of_j, mask=c < d, other=0.0)[None, :]
        whole = tl.load(full + j * height + i, mask=i < height, other=0.0)
        without = tl.sqrt(tl.maximum(whole[:, None] - difference * difference, 0.0))
        a = tl.abs(difference) - own_i - tl.load(own + of_j, mask=c < d, other=0.0)[None, :]
        b = without - rest_i - tl.load(rest + of_j, mask=c < d, other=0.0)[None, :]
        apart = (row_start + i != other_start + j)[:, None]
        a, b = tl.where(apart, a, 0.0), tl.where(apart, b, 0.0)
        sum_ab += a * b
        sum_aa += a * a
        sum_bb += b * b
        sum_a += a
        sum_b += b

    places = parts + (chunk * height + i).to(tl.int64)[:, None] * 5 * d + c[None, :]
    tl.store(places, sum_ab, mask=inside)
    tl.store(places + d, sum_aa, mask=inside)
    tl.store(places + 2 * d, sum_bb, mask=inside)
    tl.store(places + 3 * d, sum_a, mask=inside)
    tl.store(places + 4 * d, sum_b, mask=inside)
