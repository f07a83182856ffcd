"""Samples of one column each, in O(n log n) (Huo and Székely 2016).

|x_i − x_j| |y_i − y_j| is (x_i − x_j)(y_i − y_j) times the two signs. Multiplied out, it needs only sums
over the rows that are lower in x, in y, and in both. A tie makes the product 0, however it is ordered.
"""

from collections.abc import Iterator, Sequence
from itertools import combinations

import numpy as np
import torch
from torch import Tensor

from dcorlab.stats._clouds import Cloud, CloudTiles, Kernel
from dcorlab.stats._groups import Groups
from dcorlab.stats._pieces import Coefficients
from dcorlab.stats._tiles import bar_if, lone_coefficient, lone_shares

_ROWS_PER_SAMPLE = 256  # with fewer, tiles are quicker than taking the samples pair by pair


def are_long_lines(points: Sequence[Tensor], groups: Groups, kernel: Kernel) -> bool:
    narrow = all(sample.shape[1] == 1 for sample in points)
    return narrow and kernel == "dcor" and groups.codes is None and groups.n >= _ROWS_PER_SAMPLE * len(points)


class LineTiles(CloudTiles):
    """The sums come from sorting, in float64. Only gradients and permutations still make tiles."""

    def __init__(self, points: Sequence[Tensor], groups: Groups, size: int | None) -> None:
        self._lines = [_Line(sample.detach()[:, 0].cpu().double().numpy()) for sample in points]
        clouds = [
            Cloud(sample.detach().double(), offsets=torch.from_numpy(line.excess).to(sample.device))
            for sample, line in zip(points, self._lines, strict=True)
        ]
        super().__init__(clouds, groups, torch.float64, size)

    def sums(self, table: Coefficients) -> tuple[Tensor, Tensor]:
        products = np.diag([line.squared_distances().sum() for line in self._lines])
        for s, t in self._pairs():
            x, y = self._lines[s], self._lines[t]
            signs, (of_y,) = _signed_sums(x, y, y.values[None])
            products[s, t] = products[t, s] = 2 * (x.values * (y.values * signs - of_y)).sum()
        row_sums = np.stack([line.distances() for line in self._lines])
        return self._tensor(products * lone_coefficient(table))[None], self._tensor(row_sums)[None]

    def shares(self, table: Coefficients) -> tuple[Tensor, Tensor]:
        """Of centred tiles only."""
        products = np.empty((self.samples, self.samples, self.n))
        for s, line in enumerate(self._lines):
            products[s, s] = line.squared_distances() + self._from_offsets(s, s)
        for s, t in self._pairs():
            x, y = self._lines[s].values, self._lines[t].values
            signs, (of_x, of_y, of_both) = _signed_sums(
                self._lines[s], self._lines[t], np.stack([x, y, x * y])
            )
            products[s, t] = x * (y * signs - of_y) - y * of_x + of_both + self._from_offsets(s, t)
            products[t, s] = products[s, t]
        return lone_shares(self._tensor(products).permute(2, 0, 1)[:, None], table)

    def _from_offsets(self, s: int, t: int) -> np.ndarray:
        """What centring adds to each row's products. A centred row sums to 0, which spares two terms."""
        x, y = self._lines[s], self._lines[t]
        f, g = (self.clouds[index].offsets.cpu().numpy() - self._lines[index].excess for index in (s, t))
        crossed = f * y.distances() + y.distances(f) + x.distances(g)
        return f * (g.sum() - 2 * g) + (f * g).sum() - crossed

    def _pairs(self) -> Iterator[tuple[int, int]]:
        pairs = list(combinations(range(self.samples), 2))
        with bar_if(self.n * len(pairs) > 10**6, "Distances") as advance:
            for done, pair in enumerate(pairs, start=1):
                yield pair
                advance(done / len(pairs))

    def _tensor(self, values: np.ndarray) -> Tensor:
        return torch.from_numpy(values).to(self.device)


class _Line:
    """The two extremes are moved in to their neighbours: an offset, so a lone outlier costs no digits."""

    def __init__(self, values: np.ndarray) -> None:
        self.order = values.argsort()
        self.ranks = np.empty_like(self.order)
        self.ranks[self.order] = np.arange(len(values))
        low, middle, high = values[self.order[[1, len(values) // 2, -2]]]
        inside = values.clip(low, high)
        self.excess = np.abs(values - inside)
        self.values = inside - middle

    def signed_sums(self, weights: np.ndarray) -> np.ndarray:
        """For each row, the weights [..., n] of the lower rows minus those of the higher ones."""
        reached = weights.take(self.order, axis=-1).cumsum(axis=-1)
        return (2 * reached - reached[..., -1:]).take(self.ranks, axis=-1) - weights

    def distances(self, weights: np.ndarray | None = None) -> np.ndarray:
        """Σ_j w_j |x_i − x_j|."""
        if weights is None:
            return self.values * (2 * self.ranks - (len(self.ranks) - 1)) - self.signed_sums(self.values)
        return self.values * self.signed_sums(weights) - self.signed_sums(weights * self.values)

    def squared_distances(self) -> np.ndarray:
        squares = np.square(self.values - self.values.mean())
        return len(squares) * squares + squares.sum()


def _signed_sums(x: _Line, y: _Line, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Σ_j sign(x_i − x_j) sign(y_i − y_j), and the same with each of `weights` [count, n] in the sum."""
    counts, sums = _lower_in_both(y.ranks.take(x.order), weights.take(y.order, axis=1))
    signs = 4 * counts.take(y.ranks) - 2 * (x.ranks + y.ranks) + (len(counts) - 1)
    others = weights.sum(axis=1, keepdims=True) - weights
    return signs, 4 * sums.take(y.ranks, axis=1) - x.signed_sums(weights) - y.signed_sums(weights) - others


def _lower_in_both(ranks: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each rank, the number and the weights of the lower ranks that stand before it in `ranks`.

    `weights` and the results are in order of rank. This is a radix sort from the highest bit down: within a
    bucket of ranks that agree so far, those with the bit set collect from those without.
    """
    n = len(ranks)
    counts, sums, places = np.zeros_like(ranks), np.zeros_like(weights), np.arange(n)
    reached = np.zeros(n + 1)
    for bit in reversed(range((n - 1).bit_length())):
        half = 1 << bit
        is_high = (ranks & half).astype(bool)
        at = np.flatnonzero(is_high)
        highs, lows = ranks.take(at), ranks.compress(~is_high)
        # Every bucket but the last holds `half` of each kind.
        first = places[: len(lows)] & -half
        start, stop = first[: len(at)], at - places[: len(at)]
        np.add.at(counts, highs, stop - start)
        for weight, total in zip(weights, sums, strict=True):
            weight.take(lows).cumsum(out=reached[1 : len(lows) + 1])
            np.add.at(total, highs, reached.take(stop) - reached.take(start))
        moved = places[: len(lows)] + first
        ranks[moved] = lows
        ranks[half:][moved[: len(at)]] = highs
    return counts, sums
