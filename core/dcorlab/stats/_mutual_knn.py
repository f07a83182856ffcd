"""Mutual k-nearest-neighbour overlap (Huh et al. 2024), with Euclidean neighbours from other groups."""

from collections.abc import Iterable, Sequence
from itertools import product

import torch
from torch import Tensor

from dcorlab.base.errors import InputError
from dcorlab.stats._clouds import Cloud
from dcorlab.stats._groups import Groups, blocks
from dcorlab.stats._tiles import bar_if

_ENTRIES_AT_ONCE = 2**24


def check_k(k: int, groups: Groups) -> None:
    n = groups.n
    most = n - int(groups.sizes.topk(2).values.sum())
    if not 1 <= k <= most:
        rows = f"{n} rows" if groups.codes is None else f"{n} rows in these {groups.count} groups"
        raise InputError(f"k is {k}, but with {rows} it must be between 1 and {most}.")


def nearest(points: Sequence[Tensor], groups: Groups, k: int, spare: bool = False) -> list[Tensor | None]:
    """Each row's k nearest rows of other groups, nearest first; None for a constant sample.

    With `spare`, enough follow them that k are left without any one group.
    """
    check_k(k, groups)
    found: list[Tensor | None] = []
    with torch.autocast(groups.device.type, enabled=False), bar_if(groups.n > 2000, "Neighbours") as advance:
        for sample in points:
            cloud = Cloud(sample.detach(), codes=groups.codes)
            found.append(_nearest(cloud, groups, k, spare) if sample.any() else None)
            if advance:
                advance(len(found) / len(points))
    return found


def overlaps(points: Sequence[Tensor], groups: Groups, left: list[int], right: list[int], k: int) -> Tensor:
    """The mean share of a row's k neighbours that two samples agree on, as float64 [left, right]."""
    neighbors = nearest(points, groups, k)
    values = points[0].new_zeros(len(left), len(right), dtype=torch.float64)
    for (row, x), (column, y) in product(enumerate(left), enumerate(right)):
        if (of_x := neighbors[x]) is not None and (of_y := neighbors[y]) is not None:
            values[row, column] = groups.means(_among(of_x, of_y).double().mean(dim=1)).mean()
    return values


def overlaps_leaving_one_out(
    points: Sequence[Tensor], groups: Groups, left: list[int], right: list[int], k: int
) -> tuple[Tensor, Tensor]:
    """The overlaps [left, right], and the same without each group in turn [groups, left, right]."""
    neighbors, m = nearest(points, groups, k, spare=True), groups.count
    values = points[0].new_zeros(len(left), len(right), dtype=torch.float64)
    left_out = values.new_zeros(m, *values.shape)
    for (row, x), (column, y) in product(enumerate(left), enumerate(right)):
        if (of_x := neighbors[x]) is not None and (of_y := neighbors[y]) is not None:
            shared = groups.means(_among(of_x[:, :k], of_y[:, :k]).sum(dim=1).double())
            change = (
                _row_changes(of_x, of_y) if groups.codes is None else _group_changes(of_x, of_y, groups, k)
            )
            values[row, column] = shared.mean() / k
            left_out[:, row, column] = (shared.sum() - shared + change) / ((m - 1) * k)
    return values, left_out


def permuted_overlaps(
    points: Sequence[Tensor],
    groups: Groups,
    left: list[int],
    right: list[int],
    k: int,
    orders: Iterable[Tensor],
) -> Tensor:
    """The overlaps [orders, left, right] with the rows of the `right` samples in each order."""
    n, neighbors = groups.n, nearest(points, groups, k)
    (x_edges, in_x), (y_edges, in_y) = (
        _edges([neighbors[s] for s in side], groups) for side in (left, right)
    )
    if not len(x_edges) or not len(y_edges):
        return torch.stack([in_x.new_zeros(len(left), len(right)) for _ in orders])
    starts, ends = x_edges // n, x_edges % n
    in_x *= groups.weights[starts, None] / (groups.count * k)
    # With few rows, every search can be done in advance.
    every_edge = torch.arange(n * n, device=groups.device) if n * n <= _ENTRIES_AT_ONCE // 4 else None
    places = None if every_edge is None else torch.searchsorted(y_edges[:-1], every_edge, out_int32=True)
    values = []
    for order in orders:
        moved = (order * n).index_select(0, starts) + order.index_select(0, ends)
        place = torch.searchsorted(y_edges[:-1], moved) if places is None else places.index_select(0, moved)
        hits = (y_edges.index_select(0, place) == moved).nonzero().flatten()
        values.append(in_x.index_select(0, hits).T @ in_y.index_select(0, place[hits]))
    return torch.stack(values)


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
    for rows in blocks(groups.n, max(1, _ENTRIES_AT_ONCE // (64 * k * k))):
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


def _nearest(cloud: Cloud, groups: Groups, k: int, spare: bool) -> Tensor:
    n, largest = groups.n, int(groups.sizes.max())
    found = []
    for rows in blocks(n, max(1, _ENTRIES_AT_ONCE // n)):
        squares = cloud.squared_distances(rows, slice(None))
        if groups.codes is None:
            squares.diagonal(rows.start).fill_(torch.inf)
        else:
            squares.masked_fill_(groups.codes[rows, None] == groups.codes, torch.inf)
        if not spare or largest <= k:
            found.append(squares.topk(k + spare * largest, largest=False).indices)
        else:
            found.append(_with_spares(squares, groups.of_rows, k))
    return torch.cat(found)


def _with_spares(squares: Tensor, codes: Tensor, k: int) -> Tensor:
    """The 2k nearest, but with at most k of a group that crowds them: no removal reaches further into it."""
    near = squares.topk(min(2 * k, squares.shape[1]), largest=False).indices
    crowd = codes[near].mode(dim=1, keepdim=True).values
    crowded = ((codes[near] == crowd).sum(dim=1) > k).nonzero().flatten()
    if len(crowded):
        own, members = near[crowded], codes[near[crowded]] == crowd[crowded]
        kept = own[members & (members.cumsum(dim=1) <= k)].view(-1, k)
        squares = squares[crowded]
        others = squares.masked_fill(codes == crowd[crowded], torch.inf).topk(k, largest=False).indices
        # Ties keep the order that they had, so that the first k stay the same.
        both = torch.cat([own[:, :k], kept, others], dim=1)
        again = (both[:, :, None] == both[:, None, :]).tril(-1).any(dim=2)
        order = squares.gather(1, both).masked_fill_(again, torch.inf).argsort(dim=1, stable=True)
        near[crowded] = both.gather(1, order[:, : near.shape[1]])
    return near
