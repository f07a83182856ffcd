"""Triton kernels. Distances are finished in the matrix product's epilogue, so no Gram tile reaches memory.

`terms` is [2, n]: each row's squared norm and its offset. Points are float16, padded to whole `DEPTH`s.
"""

import triton
import triton.language as tl


@triton.jit
def _upper_entries(
    points: tl.tensor, terms: tl.tensor, row_sums: tl.tensor, i: tl.tensor, j: tl.tensor, n: int, d: int,
    KERNEL: tl.constexpr, DEPTH: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """One block of offset distances, zero unless i < j < n. It is added to the sums of both its rows."""
    # Rows past the end read the last one, which spares the inner loop its masks.
    row, column, k = tl.minimum(i, n - 1), tl.minimum(j, n - 1), tl.arange(0, DEPTH)
    left = points + row.to(tl.int64)[:, None] * d + k[None, :]
    right = points + column.to(tl.int64)[None, :] * d + k[:, None]
    gram = tl.zeros([i.shape[0], j.shape[0]], tl.float32)
    for step in range(d // DEPTH):
        gram = tl.dot(tl.load(left + step * DEPTH), tl.load(right + step * DEPTH), gram)
    entries = tl.maximum(tl.load(terms + row)[:, None] + tl.load(terms + column)[None, :] - 2 * gram, 0.0)
    if KERNEL == "dcor":
        entries = tl.sqrt(entries)
    elif KERNEL == "cka_rbf":
        entries = 1 - tl.exp(-0.5 * entries)
    entries -= tl.load(terms + n + row)[:, None] + tl.load(terms + n + column)[None, :]
    entries = tl.where((i[:, None] < j[None, :]) & (j < n)[None, :], entries, 0.0)
    tl.atomic_add(row_sums + i, tl.sum(entries, axis=1), mask=i < n, sem="relaxed")
    tl.atomic_add(row_sums + j, tl.sum(entries, axis=0), mask=j < n, sem="relaxed")
    return entries


@triton.jit(do_not_specialize=["n", "start"])
def pair_kernel(
    products: tl.tensor, x: tl.tensor, y: tl.tensor, terms: tl.tensor, row_sums: tl.tensor,
    n: int, x_width: int, y_width: int, start: int,
    KERNEL: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr, DEPTH: tl.constexpr,
) -> None:  # fmt: skip
    """Σaa, Σab and Σbb of one block of two samples, whose distances never leave the registers."""
    i = start + tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    j = start + tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)
    a = _upper_entries(x, terms, row_sums, i, j, n, x_width, KERNEL, DEPTH)
    b = _upper_entries(y, terms + 2 * n, row_sums + n, i, j, n, y_width, KERNEL, DEPTH)
    place = products + 3 * (tl.program_id(0) * tl.num_programs(1) + tl.program_id(1))
    tl.store(place, tl.sum(a * a))
    tl.store(place + 1, tl.sum(a * b))
    tl.store(place + 2, tl.sum(b * b))


@triton.jit(do_not_specialize=["n", "row_start", "column_start"])
def tile_kernel(
    tile: tl.tensor, mirrored: tl.tensor, x: tl.tensor, terms: tl.tensor, row_sums: tl.tensor,
    gain: float, n: int, d: int, size: int, row_start: int, column_start: int,
    KERNEL: tl.constexpr, MIRROR: tl.constexpr,
    ROWS: tl.constexpr, COLUMNS: tl.constexpr, DEPTH: tl.constexpr,
) -> None:  # fmt: skip
    """One block of one sample's [size, size] tile, stored in float16 for the tensor cores to multiply."""
    top, left = tl.program_id(0) * ROWS, tl.program_id(1) * COLUMNS
    i, j = top + tl.arange(0, ROWS), left + tl.arange(0, COLUMNS)
    stored = tl.zeros([ROWS, COLUMNS], tl.float16)
    if (row_start + top < column_start + left + COLUMNS) & (column_start + left < n):
        entries = _upper_entries(x, terms, row_sums, row_start + i, column_start + j, n, d, KERNEL, DEPTH)
        stored = (entries * gain).to(tl.float16)
    tl.store(tile + i[:, None] * size + j[None, :], stored)
    if MIRROR:
        tl.store(mirrored + j[None, :] * size + i[:, None], stored)


@triton.jit(do_not_specialize=["row_start", "other_start", "width"])
def columns_kernel(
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
