"""Mutual k-nearest-neighbour overlap (Huh et al. 2024), with neighbours from other groups.

Only the search runs on the device. The lists are compared on the CPU, which spares a wait for each cell.
"""

from itertools import product

import torch
from torch import Tensor

from dcorlab.base.progress import progress_bar, reporting_to, steps
from dcorlab.stats._cells import Cells
from dcorlab.stats._estimate import Estimate
from dcorlab.stats._groups import Groups, slices
from dcorlab.stats._nearest import ENTRIES_AT_ONCE, check_k, nearest, nearest_to


def overlaps(cells: Cells) -> Tensor:
    """The mean share of a row's k neighbours that two samples agree on."""
    if cells.permutations:
        return _permuted_overlaps(cells)
    return _by_group(cells).mean(dim=0)[None].to(cells.inputs.groups.device)


def overlap_estimate(cells: Cells) -> Estimate:
    """Without a group, the next neighbours take its place. With sampled queries, a query is left out."""
    device, k = cells.inputs.groups.device, cells.k
    if cells.is_shortened:
        shares = _by_group(cells).to(device)
        count, value = len(shares), shares.mean(dim=0)
        # Queries that are near each other share neighbours. With all rows, that up to triples the variance.
        widening = (1 + 2 * count / cells.inputs.groups.count) ** 0.5
        return Estimate(value, value - (shares - value) * (widening / (count - 1)))
    neighbors, groups = _neighbors(cells, spare=True), cells.inputs.groups.on_the_cpu()
    m = groups.count
    values = torch.zeros(len(cells.left), len(cells.right), dtype=torch.float64)
    left_out = values.new_zeros(m, *values.shape)
    for (row, x), (column, y) in product(enumerate(cells.left), enumerate(cells.right)):
        if (of_x := neighbors[x]) is not None and (of_y := neighbors[y]) is not None:
            shared = groups.means(_among(of_x[:, :k], of_y[:, :k]).sum(dim=1).double())
            change = (
                _row_changes(of_x, of_y) if groups.codes is None else _group_changes(of_x, of_y, groups, k)
            )
            values[row, column] = shared.mean() / k
            left_out[:, row, column] = (shared.sum() - shared + change) / ((m - 1) * k)
    return Estimate(values.to(device), left_out.to(device))


def _neighbors(cells: Cells, queries: Tensor | None = None, spare: bool = False) -> list[Tensor | None]:
    """Each sample's lists, of all rows or of `queries`, on the CPU; None for a constant sample."""
    inputs, found = cells.inputs, []
    check_k(cells.k, inputs.groups)
    with progress_bar("Neighbours") as advance:
        for sample, step in zip(inputs.samples, steps(advance, inputs.costs), strict=True):
            with reporting_to(step):
                found.append(
                    nearest(sample.points()[0], inputs.groups, cells.k, spare)
                    if queries is None
                    else nearest_to(queries, sample, inputs.groups, cells.k)
                )
    return found


def _by_group(cells: Cells) -> Tensor:
    """[groups, left, right] on the CPU; with `block`, for one row each of that many random groups."""
    groups, queries = cells.inputs.groups.on_the_cpu(), None
    if cells.is_shortened:
        queries = groups.independent_rows(cells.block, cells.seed)
        groups = groups.of(queries)
    neighbors = _neighbors(cells, queries)
    shares = torch.zeros(groups.count, len(cells.left), len(cells.right), dtype=torch.float64)
    for (row, x), (column, y) in product(enumerate(cells.left), enumerate(cells.right)):
        if (of_x := neighbors[x]) is not None and (of_y := neighbors[y]) is not None:
            shares[:, row, column] = groups.means(_among(of_x, of_y).double().mean(dim=1))
    return shares


def _permuted_overlaps(cells: Cells) -> Tensor:
    groups, device = cells.inputs.groups.on_the_cpu(), cells.inputs.groups.device
    n, count = groups.n, cells.permutations + 1
    with progress_bar("Permutations") as advance:
        searching, permuting = steps(advance, [n, 10 * count])
        with reporting_to(searching):
            neighbors = _neighbors(cells)
        (x_edges, in_x), (y_edges, in_y) = (
            _edges([neighbors[s] for s in side], groups) for side in (cells.left, cells.right)
        )
        values = in_x.new_zeros(count, len(cells.left), len(cells.right))
        if not len(x_edges) or not len(y_edges):
            return values.to(device)
        starts, ends = x_edges // n, x_edges % n
        in_x *= groups.weights[starts, None] / (groups.count * cells.k)
        # With few rows, every search can be done in advance.
        few = n * n <= ENTRIES_AT_ONCE // 4
        places = torch.searchsorted(y_edges[:-1], torch.arange(n * n), out_int32=True) if few else None
        orders = groups.shuffles(cells.permutations, torch.Generator().manual_seed(cells.seed))
        for index, order in enumerate(orders):
            moved = (order * n).index_select(0, starts) + order.index_select(0, ends)
            place = (
                torch.searchsorted(y_edges[:-1], moved) if places is None else places.index_select(0, moved)
            )
            hits = (y_edges.index_select(0, place) == moved).nonzero().flatten()
            values[index] = in_x.index_select(0, hits).T @ in_y.index_select(0, place[hits])
            permuting((index + 1) / count)
    return values.to(device)


def _edges(neighbors: list[Tensor | None], groups: Groups) -> tuple[Tensor, Tensor]:
    """Every i·n + j where j is a neighbour of i in some sample, in order, and in which [edges, samples]."""
    starts = torch.arange(groups.n, device=groups.device)[:, None] * groups.n
    each = [starts[:0, 0] if found is None else (starts + found).flatten() for found in neighbors]
    edges = torch.cat(each).unique()
    members = edges.new_zeros(len(edges), len(each), dtype=torch.float64)
    for sample, own in enumerate(each):
        members[torch.searchsorted(edges, own), sample] = 1
    return edges, members


def _row_changes(of_x: Tensor, of_y: Tensor) -> Tensor:
    """What the other rows' shared neighbours gain without each row, whose place the spare one takes."""
    k = of_x.shape[1] - 1
    x_near, x_spare, y_near, y_spare = of_x[:, :k], of_x[:, k:], of_y[:, :k], of_y[:, k:]
    x_shared, y_shared = _among(x_near, y_near).double(), _among(y_near, x_near).double()
    x_gain, y_gain = _among(x_spare, y_near).double(), _among(y_spare, x_near).double()
    change = x_shared.new_zeros(len(of_x))
    change.index_add_(
        0, x_near.flatten(), (x_gain + x_shared * (y_gain - 1 + (x_spare == y_spare))).flatten()
    )
    return change.index_add_(0, y_near.flatten(), (y_gain * (1 - y_shared)).flatten())


def _group_changes(of_x: Tensor, of_y: Tensor, groups: Groups, k: int) -> Tensor:
    """The same without each group. Only a group with a row among the first k of either list matters."""
    change = groups.weights.new_zeros(groups.count)
    for rows in slices(groups.n, max(1, ENTRIES_AT_ONCE // (64 * k * k))):
        x, y = of_x[rows], of_y[rows]
        x_groups, y_groups = groups.of_rows[x], groups.of_rows[y]
        removed = torch.cat([x_groups[:, :k], y_groups[:, :k]], dim=1).sort(dim=1).values
        is_new = removed.diff(dim=1, prepend=removed[:, :1] - 1) != 0
        # Only neighbours that are in both lists can be shared, and they are usually few.
        row, in_x, in_y = (x[:, :, None] == y[:, None, :]).nonzero(as_tuple=True)
        candidates = removed[row]
        stays = candidates != x_groups[row, in_x, None]
        for codes, place in ((x_groups, in_x), (y_groups, in_y)):
            gone = (codes[:, :, None] == removed[:, None, :]).cumsum(dim=1, dtype=torch.int16)
            stays &= place[:, None] - gone[row, place] < k
        gain = (stays.double() - ((in_x < k) & (in_y < k))[:, None].double()) * is_new[row]
        change.index_add_(0, candidates.flatten(), (gain * groups.weights[rows][row, None]).flatten())
    return change


def _among(candidates: Tensor, neighbors: Tensor) -> Tensor:
    """Whether each candidate is in its row of `neighbors`."""
    ordered = neighbors.sort(dim=1).values
    place = torch.searchsorted(ordered, candidates.contiguous()).clamp_max(ordered.shape[1] - 1)
    return ordered.gather(1, place) == candidates
