"""The sweeps' sums on CUDA, from the Triton kernels, and the small trials that admit them."""

from collections.abc import Iterator
from itertools import combinations_with_replacement

import torch
from torch import Tensor
from torch.nn import functional
from triton import cdiv

from dcorlab.stats._clouds import Cloud, CloudTiles, Kernel, accelerator_tile
from dcorlab.stats._columns import ColumnTiles
from dcorlab.stats._covariance import TermWeights, centre
from dcorlab.stats._groups import Groups, slices
from dcorlab.stats._kernels import columns_kernel, pair_kernel, tile_kernel
from dcorlab.stats._pieces import Coefficients
from dcorlab.stats._tiles import Tiles, bar_if, lone_coefficient, lone_shares

PAIR = {"ROWS": 128, "COLUMNS": 128, "DEPTH": 64}
TILE = {"ROWS": 128, "COLUMNS": 256, "DEPTH": 64}
COLUMNS = {"ROWS": 16, "COLUMNS": 64, "CHUNK": 256}
LAUNCH = {"num_warps": 8, "num_stages": 3}

_BAND = 4096  # rows to a launch of the pair kernel
_COLUMN_TILE = 2048
_BAR_FROM_ROWS = 100_000


class FusedTiles(CloudTiles):
    """Samples are rounded to float16, and their Gram products accumulated in float32."""

    def __init__(self, clouds: list[Cloud], groups: Groups, size: int | None) -> None:
        super().__init__(clouds, groups, torch.float32, size)
        side = min(self.n, accelerator_tile(len(clouds), 2**29) if size is None else size)
        self._side = cdiv(side, TILE["COLUMNS"]) * TILE["COLUMNS"]
        self._kernel = clouds[0].kernel
        halves = (cloud.points.half() for cloud in clouds)
        self._halves = [functional.pad(x, (0, -x.shape[1] % TILE["DEPTH"])).contiguous() for x in halves]
        lengths = [torch.linalg.vector_norm(x, dim=1, dtype=torch.float32) for x in self._halves]
        self._norms = torch.stack(lengths).square_()

    def sums(self, table: Coefficients) -> tuple[Tensor, Tensor]:
        row_sums = torch.zeros_like(self._norms)
        if self.samples == 2:
            upper = self._pair(row_sums)
        else:
            upper = self._zeros(self.samples, self.samples)
            for _, products in self._row_products(row_sums, mirror=False):
                upper += products.sum(dim=0)
        return upper[None] * (2 * lone_coefficient(table)), row_sums.double()[None]

    def shares(self, table: Coefficients) -> tuple[Tensor, Tensor]:
        by_row = self._zeros(self.n, self.samples, self.samples)
        for rows, products in self._row_products(torch.zeros_like(self._norms), mirror=True):
            by_row[rows] += products
        return lone_shares(by_row[:, None], table)

    def _terms(self) -> Tensor:
        return torch.stack([self._norms, self.offsets()[0].float()], dim=1)

    def _pair(self, row_sums: Tensor) -> Tensor:
        (x, y), terms, total = self._halves, self._terms(), self._zeros(3)
        with torch.cuda.device_of(x), bar_if(self.n >= _BAR_FROM_ROWS, "Distances") as advance:
            for band in slices(self.n, _BAND):
                grid = cdiv(band.stop - band.start, PAIR["ROWS"]), cdiv(self.n - band.start, PAIR["COLUMNS"])
                parts = terms.new_empty(grid[0] * grid[1], 3)
                sizes = self.n, x.shape[1], y.shape[1], band.start
                pair_kernel[grid](parts, x, y, terms, row_sums, *sizes, self._kernel, **PAIR, **LAUNCH)
                total += parts.sum(dim=0, dtype=torch.float64)
                advance(1 - (1 - band.stop / self.n) ** 2)
        return torch.stack([total[:2], total[1:]])

    def _row_products(self, row_sums: Tensor, mirror: bool) -> Iterator[tuple[slice, Tensor]]:
        """Products along the rows of each tile of the upper triangle; with `mirror`, down its columns too."""
        side, terms = self._side, self._terms()
        stacks = self._halves[0].new_empty(1 + mirror, self.samples, side, side)
        # Each sample's largest possible entry goes to the top of float16's range.
        largest = torch.stack(
            [c.apply_kernel(4 * norms.max()) for c, norms in zip(self.clouds, self._norms, strict=True)]
        )
        gains = 2**13 / largest.double().masked_fill(largest == 0, 1)
        factors = gains.tolist()
        grid = side // TILE["ROWS"], side // TILE["COLUMNS"]
        spans = list(combinations_with_replacement(slices(self.n, side), 2))
        with torch.cuda.device_of(terms), bar_if(self.n >= _BAR_FROM_ROWS, "Distances") as advance:
            for done, (rows, columns) in enumerate(spans, start=1):
                for s, x in enumerate(self._halves):
                    tile_kernel[grid](
                        stacks[0, s], stacks[-1, s], x, terms[s], row_sums[s],
                        factors[s], self.n, x.shape[1], side, rows.start, columns.start,
                        self._kernel, mirror, **TILE, **LAUNCH,
                    )  # fmt: skip
                for stack, span in zip(stacks, (rows, columns), strict=False):
                    by_row = stack.transpose(0, 1)[: span.stop - span.start]
                    yield span, _wide_products(by_row) / (gains[:, None] * gains)
                advance(done / len(spans))


class FusedColumnTiles(ColumnTiles):
    """Each column's two distances are made and summed in registers, from one tile of full distances."""

    def sums(self, table: Coefficients) -> tuple[Tensor, Tensor]:
        products, row_sums = self._by_row()
        return products.sum(dim=0) * lone_coefficient(table), row_sums

    def shares(self, table: Coefficients) -> tuple[Tensor, Tensor]:
        return lone_shares(self._by_row()[0], table)

    def _by_row(self) -> tuple[Tensor, Tensor]:
        """The products [n, d, 2, 2] and the row sums [d, 2, n]."""
        points, n, d = self.points.contiguous(), self.n, self.channels
        own, rest = self._offsets.expand(2, n, d).contiguous()
        exact, sums = Cloud(points.double()), self._zeros(n, 5, d)
        for rows in slices(n, _COLUMN_TILE):
            for others in slices(n, _COLUMN_TILE):
                full = exact.squared_distances(others, rows).float()
                width, height = full.shape
                grid = (
                    cdiv(height, COLUMNS["ROWS"]),
                    cdiv(d, COLUMNS["COLUMNS"]),
                    cdiv(width, COLUMNS["CHUNK"]),
                )
                parts = points.new_empty(grid[2], height, 5, d)
                with torch.cuda.device_of(points):
                    sizes = rows.start, others.start, height, width, d
                    columns_kernel[grid](parts, points, own, rest, full, *sizes, **COLUMNS)
                sums[rows] += parts.sum(dim=0)
        return sums[:, [1, 0, 0, 2]].mT.unflatten(2, (2, 2)), sums[:, 3:].permute(2, 1, 0)


def cloud_trial(device: torch.device, count: int, kernel: Kernel) -> tuple[list[Tensor], list[Tensor]]:
    samples = _trial_samples(count, 300, device)
    groups = Groups(300, device)
    fused, plain = ([Cloud(sample, kernel) for sample in samples] for _ in range(2))
    return _both_sweeps(FusedTiles(fused, groups, 256)), _both_sweeps(
        CloudTiles(plain, groups, torch.float64, 256)
    )


def column_trial(device: torch.device) -> tuple[list[Tensor], list[Tensor]]:
    (points,), groups = _trial_samples(1, 35, device), Groups(35, device)
    return _both_sweeps(FusedColumnTiles(points, groups, None)), _both_sweeps(
        ColumnTiles(points, groups, None)
    )


def _both_sweeps(tiles: Tiles) -> list[Tensor]:
    table = TermWeights.unbiased(tiles.n).table
    products, row_sums = tiles.sums(table)
    centre(tiles, row_sums)
    return [products, tiles.offsets(), tiles.shares(table)[0]]


def _trial_samples(count: int, n: int, device: torch.device) -> list[Tensor]:
    """Dependent samples that float16 holds exactly."""
    noise = torch.randn(count + 1, n, 80, generator=torch.Generator().manual_seed(0), dtype=torch.float32)
    return list(((noise[1:] + noise[0]) / 16).half().float().to(device))


def _wide_products(by_row: Tensor) -> Tensor:
    """Float16 [rows, samples, columns] times its transpose, in float32. Only CUDA has this in one step."""
    if by_row.is_cuda:
        return torch.bmm(by_row, by_row.mT, out_dtype=torch.float32)
    return by_row.float() @ by_row.mT.float()
