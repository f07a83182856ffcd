"""The walk over the upper triangle: tiles, and their means over the groups of their rows and columns.

Entries are [samples, rows, columns, channels]. Pairs within one group count as zero.
"""

from collections.abc import Callable, Iterator
from itertools import combinations_with_replacement, product
from typing import NamedTuple, TypeAlias

from torch import Tensor

from dcorlab.base.progress import Progress, silent
from dcorlab.stats._groups import GROUP, ROW, Side, Span, Strip

Stack: TypeAlias = Callable[[slice | Tensor, slice | Tensor], Tensor]
# A coefficient for each level of the rows and of the columns.
Coefficients: TypeAlias = tuple[tuple[float, float], tuple[float, float]]


class Piece(NamedTuple):
    entries: Tensor  # valid until the next piece
    rows: Side
    columns: Side
    mirrored: bool  # whether it also stands for its image below the diagonal

    def coefficient(self, table: Coefficients) -> float:
        total = sum(table[row][column] for row, column in product(self.rows.levels, self.columns.levels))
        return total * self.rows.scale * self.columns.scale


def pieces(stack: Stack, spans: list[Span], advance: Progress = silent) -> Iterator[Piece]:
    for first, second in _span_pairs(spans, advance):
        yield from _pieces_between(stack, first, second)


def smoothed_tiles(
    stack: Stack, spans: list[Span], table: Coefficients
) -> Iterator[tuple[Tensor, Strip, Strip]]:
    """Each entry plus the group means that it is part of, weighted by `table`. Overwrites `stack`'s tiles."""
    for first, second in _span_pairs(spans, silent):
        ahead = {}  # a split group's means are needed before its last tile is reached
        if len(second) > 1:
            split = [span[0].averaged for span in (first, second) if len(span) > 1]
            found = _pieces_between(stack, first, second)
            ahead = {(p.rows, p.columns): p.entries for p in found if p.rows in split or p.columns in split}
        for rows, columns in product(first, second):
            tile = _tile(stack, rows, columns)
            if rows.averaged is None and columns.averaged is None:
                yield tile.mul_(sum(map(sum, table))), rows, columns
                continue
            f, g = rows.averaged or rows, columns.averaged or columns
            across = ahead[rows, g] if len(second) > 1 else columns.average(tile, 2)
            down = ahead[f, columns] if len(first) > 1 else rows.average(tile, 1)
            corner = ahead[f, g] if len(second) > 1 else rows.average(across, 1)
            across = rows.add_to_members(across * table[ROW][GROUP], corner * table[GROUP][GROUP], 1)
            down = down * table[GROUP][ROW]
            columns.add_to_members(tile.mul_(table[ROW][ROW]), across, 2)
            yield rows.add_to_members(tile, down, 1), rows, columns


def zero_within_groups(tile: Tensor, rows: Strip, columns: Strip) -> Tensor:
    """In place."""
    return rows.zero_own_pairs(tile) if rows is columns else tile


def weighted(entries: Tensor, side: Side, dim: int) -> Tensor:
    """Times the side's `weights` along `dim`. Its `scale` is left to the caller."""
    if side.weights is None:
        return entries
    return entries * side.weights.to(entries.dtype).view(-1, *[1] * (entries.ndim - dim - 1))


def _span_pairs(spans: list[Span], advance: Progress) -> Iterator[tuple[Span, Span]]:
    done, total = 0.0, sum(map(len, spans)) ** 2
    for first, second in combinations_with_replacement(spans, 2):
        if first is not second or len(first) == 1:
            yield first, second
        done += len(first) * len(second) * (1 if first is second else 2)
        advance(done / total)


def _pieces_between(stack: Stack, first: Span, second: Span) -> Iterator[Piece]:
    mirrored = first is not second
    down: dict[Strip, Tensor] = {}
    corner = None
    for rows in first:
        across = None
        for columns in second:
            tile = _tile(stack, rows, columns)
            yield Piece(tile, rows, columns, mirrored)
            if columns.averaged:
                across = _plus(across, columns.average(tile, 2))
            if rows.averaged:
                down[columns] = _plus(down.get(columns), rows.average(tile, 1))
                if rows is first[-1]:
                    yield Piece(down.pop(columns), rows.averaged, columns, mirrored)
        if across is not None and (groups := second[0].averaged):
            yield Piece(across, rows, groups, mirrored)
            if rows.averaged:
                corner = _plus(corner, rows.average(across, 1))
                if rows is first[-1]:
                    yield Piece(corner, rows.averaged, groups, mirrored)


def _tile(stack: Stack, rows: Strip, columns: Strip) -> Tensor:
    return zero_within_groups(stack(rows.rows, columns.rows), rows, columns)


def _plus(total: Tensor | None, part: Tensor) -> Tensor:
    return part if total is None else total.add_(part)
