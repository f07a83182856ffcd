"""Centred kernel nearest-neighbour alignment (Huh et al. 2024), in the form that its authors compute.

It is unbiased linear CKA of rows scaled to length 1, with each kernel set to zero wherever a row is not among
the k nearest in both samples.
"""

from typing import NamedTuple, Self

import torch
from torch import Tensor

from dcorlab.stats._cells import Cells, cell_by_cell
from dcorlab.stats._groups import Groups
from dcorlab.stats._nearest import check_k, nearest


class _Graph(NamedTuple):
    """Edges i → j from each row to its neighbours, on the CPU."""

    n: int
    starts: Tensor
    ends: Tensor
    cosines: Tensor

    def reordered(self, order: Tensor) -> Self:
        places = order.argsort()
        return self._replace(starts=places[self.starts], ends=places[self.ends])

    def at(self, starts: Tensor, ends: Tensor) -> Tensor:
        """The cosines along these edges, or zero where they are none of its own."""
        keys, order = (self.starts * self.n + self.ends).sort()
        wanted = starts * self.n + ends
        places = torch.searchsorted(keys[:-1], wanted)
        return self.cosines[order[places]] * (keys[places] == wanted)


def cknna(cells: Cells) -> Tensor:
    def graph(points: Tensor, scale: float) -> _Graph:
        n, groups = len(points), Groups(len(points), points.device)
        check_k(cells.k, groups)
        neighbors = nearest(points, groups, cells.k)
        assert neighbors is not None
        distances = torch.stack([(points - points[column]).norm(dim=1) for column in neighbors.T], dim=1)
        cosines = 1 - (distances.double().cpu() * scale).square() / 2
        return _Graph(n, torch.arange(n).repeat_interleave(cells.k), neighbors.flatten(), cosines.flatten())

    def alignment(x: _Graph, y: _Graph) -> Tensor:
        spread = _hsic(x, x).clamp(min=0) * _hsic(y, y).clamp(min=0)
        return torch.where(spread > 0, _hsic(x, y) / spread.sqrt(), 0)

    return cell_by_cell(cells, graph, alignment)


def _hsic(x: _Graph, y: _Graph) -> Tensor:
    """n (n − 3) times the unbiased HSIC (Song et al. 2012) of both kernels, on the edges that they share."""
    n, of_y = x.n, y.at(x.starts, x.ends)
    of_x = x.cosines * (of_y != 0)
    there_and_back = of_x @ x._replace(cosines=of_y).at(x.ends, x.starts)
    paths = x.ends.bincount(of_x, minlength=n) @ x.starts.bincount(of_y, minlength=n)
    return there_and_back + of_x.sum() * of_y.sum() / ((n - 1) * (n - 2)) - 2 * paths / (n - 2)
