"""Each row's nearest rows among those of other groups."""

import torch
from torch import Tensor

from dcorlab.base.errors import InputError
from dcorlab.base.progress import progress_bar
from dcorlab.stats._clouds import cloud_of
from dcorlab.stats._groups import Groups, slices
from dcorlab.stats._inputs import LazySample

ENTRIES_AT_ONCE = 2**24
_CANDIDATES_AT_ONCE = 8192


def check_k(k: int, groups: Groups) -> None:
    n = groups.n
    most = n - int(groups.sizes.topk(2).values.sum())
    if not 1 <= k <= most:
        rows = f"{n} rows" if groups.codes is None else f"{n} rows in these {groups.count} groups"
        raise InputError(f"k is {k}, but with {rows} it must be between 1 and {most}.")


def nearest(points: Tensor, groups: Groups, k: int, spare: bool = False) -> Tensor | None:
    """[n, k] on the CPU, nearest first; None for a constant sample.

    With `spare`, enough follow them that k are left without any one group.
    """
    if not points.any():
        return None
    n, largest, found = groups.n, 1 if groups.codes is None else int(groups.sizes.max()), []
    with torch.autocast(groups.device.type, enabled=False), progress_bar("Neighbours") as advance:
        cloud = cloud_of(points, codes=groups.codes)
        for rows in slices(n, max(1, ENTRIES_AT_ONCE // n)):
            squares = cloud.squared_distances(rows, slice(None))
            if groups.codes is None:
                squares.diagonal(rows.start).fill_(torch.inf)
            else:
                squares.masked_fill_(groups.codes[rows, None] == groups.codes, torch.inf)
            if not spare or largest <= k:
                found.append(squares.topk(k + spare * largest, largest=False).indices)
            else:
                found.append(_with_spares(squares, groups.of_rows, k))
            advance(rows.stop / n)
    return torch.cat(found).cpu()


def nearest_to(queries: Tensor, sample: LazySample, groups: Groups, k: int) -> Tensor | None:
    """`nearest` for the rows `queries` only, from a sample that is read a part at a time."""
    count, codes, varies = len(queries), groups.of_rows, False
    best = torch.full((count, k), torch.inf, dtype=torch.float64, device=groups.device)
    found = torch.zeros_like(best, dtype=torch.int64)
    with torch.autocast(groups.device.type, enabled=False), progress_bar("Neighbours") as advance:
        for part in slices(groups.n, max(count, _CANDIDATES_AT_ONCE)):
            rows = torch.cat([queries, torch.arange(part.start, part.stop)])
            points, scale = sample.points(rows)
            varies = varies or bool(points.any())
            cloud, width = cloud_of(points, codes=codes[rows]), part.stop - part.start
            for some in slices(count, max(1, ENTRIES_AT_ONCE // 4 // width)):
                squares = cloud.squared_distances(some, slice(count, None))
                squares.masked_fill_(codes[queries[some], None] == codes[part], torch.inf)
                near, places = squares.topk(min(k, width), largest=False)
                best[some], kept = torch.cat([best[some], near.double().sqrt() * scale], dim=1).topk(
                    k, largest=False
                )
                found[some] = torch.cat([found[some], places + part.start], dim=1).gather(1, kept)
            advance(part.stop / groups.n)
    return found.cpu() if varies else None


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
