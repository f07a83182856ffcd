"""Which rows belong together, and strips of rows whose group means a tile can take by reshaping."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from dcorlab.base.errors import InputError

ROW, GROUP = 0, 1  # the levels: what one position along a side of a tile stands for


@dataclass(frozen=True, eq=False)
class Side:
    """The positions along one side of a tile. Each weighs `scale`, times its entry of `weights` if any."""

    levels: tuple[int, ...]  # both, for rows that are alone in their groups
    groups: Tensor
    scale: float = 1.0
    weights: Tensor | None = None


@dataclass(frozen=True, eq=False, kw_only=True)
class Strip(Side):
    """Rows in runs of `(members, groups)`: each group's first member, then each one's second, and so on."""

    rows: slice | Tensor
    runs: list[tuple[int, int]]
    averaged: Side | None = None  # its groups, unless they are its rows
    share: float = 1.0  # of a group that is too large for one strip

    def average(self, entries: Tensor, dim: int) -> Tensor:
        """Its groups' means along `dim`; of a split group, this strip's part of the mean."""
        if self.averaged is None:
            return entries
        if entries.shape[3] == 1 and self._averaging is not None:
            matrix, flat = self._averaging.to(entries.dtype), entries[..., 0]
            return (matrix @ flat if dim == 1 else flat @ matrix.T)[..., None]
        means = [_sum(run, dim).mul_(self.share / run.shape[dim]) for run in self._runs_of(entries, dim)]
        return means[0] if len(means) == 1 else torch.cat(means, dim)

    def add_to_members(self, entries: Tensor, of_groups: Tensor, dim: int) -> Tensor:
        """In place."""
        parts = of_groups.split([count for _, count in self.runs], dim)
        for run, part in zip(self._runs_of(entries, dim), parts, strict=True):
            run.add_(part.unsqueeze(dim))
        return entries

    def zero_own_pairs(self, tile: Tensor) -> Tensor:
        """In place, in the tile of this strip against itself."""
        start = 0
        for run, (members, count) in zip(self._runs_of(tile, 1), self.runs, strict=True):
            square = run.narrow(3, start, members * count).unflatten(3, (members, count))
            square.diagonal(dim1=2, dim2=4).zero_()
            start += members * count
        return tile

    @cached_property
    def _averaging(self) -> Tensor | None:
        """[groups, rows], if they are too few for a sum across them to be vectorized."""
        if self.averaged is None or not 1 < len(self.averaged.groups) <= 24:
            return None
        members = (self.averaged.groups[:, None] == self.groups).double()
        return members / members.sum(dim=1, keepdim=True)

    def _runs_of(self, entries: Tensor, dim: int) -> Iterator[Tensor]:
        parts = entries.split([members * count for members, count in self.runs], dim)
        return (part.unflatten(dim, run) for part, run in zip(parts, self.runs, strict=True))


Span = list[Strip]  # one strip of whole groups, or the strips of one large group


class Groups:
    """Each row's group, numbered by first appearance. Without `codes`, every row is its own."""

    def __init__(self, n: int, device: torch.device, codes: Tensor | None = None) -> None:
        self.n, self.device = n, device
        self.count = n if codes is None or not n else int(codes.max()) + 1
        self.codes = None if codes is None or self.count == n else codes.to(device)

    @classmethod
    def read(cls, labels: Any, n: int, device: torch.device) -> Self:
        """From the caller's `groups` argument."""
        if labels is None or (isinstance(labels, range) and len(labels) == n):
            return cls(n, device)
        import pandas as pd

        if isinstance(labels, Tensor):
            labels = labels.detach().cpu().numpy()
        values = np.asarray(labels, dtype=None if hasattr(labels, "dtype") else object)
        if values.shape not in ((n,), (n, 1)):
            found = f"the single value {labels!r}" if values.ndim == 0 else f"of shape {list(values.shape)}"
            raise InputError(f"groups is {found}; it needs one label for each of the {n} rows.")
        codes, _ = pd.factorize(values.ravel())
        if missing := int((codes < 0).sum()):
            raise InputError(f"groups has no label for {missing} rows; give each a label of its own.")
        return cls(n, device, torch.from_numpy(codes))

    @cached_property
    def of_rows(self) -> Tensor:
        return torch.arange(self.n, device=self.device) if self.codes is None else self.codes

    @cached_property
    def sizes(self) -> Tensor:
        return self.of_rows.bincount()

    @cached_property
    def weights(self) -> Tensor:
        """[n] float64: one over the size of each row's group."""
        if self.codes is None:
            return torch.ones(self.n, dtype=torch.float64, device=self.device)
        return self.sizes.double().reciprocal()[self.codes]

    def means(self, values: Tensor) -> Tensor:
        """From [..., n] to [..., groups]."""
        if self.codes is None:
            return values
        zeros = values.new_zeros(*values.shape[:-1], self.count)
        return zeros.index_add(-1, self.codes, values * self.weights)

    def draw(self, each: int, seed: int = 0) -> Tensor:
        """At most `each` random rows of every group, in order, on the CPU."""
        codes, sizes = self.of_rows.cpu(), self.sizes.cpu()
        shuffled = torch.randperm(self.n, generator=torch.Generator().manual_seed(seed))
        by_group = shuffled[codes[shuffled].argsort(stable=True)]
        from_the_end = sizes.cumsum(dim=0).repeat_interleave(sizes) - torch.arange(self.n)
        return by_group[from_the_end <= each].sort().values

    def independent_rows(self, most: int | None = None, seed: int = 0) -> Tensor:
        """One random row of every group, or of `most` random groups; in order, on the CPU."""
        rows = self.draw(1, seed)
        chosen = torch.randperm(len(rows), generator=torch.Generator().manual_seed(seed + 1))[:most]
        return rows[chosen.sort().values]

    def on_the_cpu(self) -> Self:
        return type(self)(self.n, torch.device("cpu"), self.codes)

    def of(self, rows: Tensor) -> Self:
        """The groups of some rows, renumbered in the order that they have here."""
        codes = None if self.codes is None else self.codes[rows].unique(return_inverse=True)[1]
        return type(self)(len(rows), self.device, codes)

    def shuffles(self, count: int, generator: torch.Generator) -> Iterator[Tensor]:
        """On the CPU: the rows as they are, then `count` orders in which groups of one size trade places."""
        yield torch.arange(self.n)
        strata = [] if self.codes is None else self.by_size()
        for _ in range(count):
            order = (
                torch.empty(self.n, dtype=torch.int64)
                if strata
                else torch.randperm(self.n, generator=generator)
            )
            for members in strata:
                order[members] = members[torch.randperm(len(members), generator=generator)]
            yield order

    def by_size(self) -> list[Tensor]:
        """For each size of group, smallest first, the rows of those groups as [groups, size] on the CPU."""
        codes, sizes = self.of_rows.cpu(), self.sizes.cpu()
        order = (sizes[codes] * self.count + codes).argsort(stable=True)
        distinct, counts = sizes.unique(return_counts=True)
        parts = order.split((distinct * counts).tolist())
        return [part.view(count, -1) for part, count in zip(parts, counts.tolist(), strict=True)]

    def spans(self, tile: int) -> list[Span]:
        """All rows in strips of about `tile`. Groups that are split come last."""
        if self.codes is None:
            return [[self._lone(rows)] for rows in slices(self.n, tile)]
        spans: list[Span] = []
        packed: list[tuple[int, Tensor]] = []  # a strip's number, and one of its runs
        number, room = 0, tile
        large: list[Span] = []
        for members in self.by_size():
            size = members.shape[1]
            if size == 1:
                spans += [[self._lone(rows)] for rows in members.flatten().to(self.device).split(tile)]
            elif size >= 1.5 * tile:
                large += [self._split(rows, round(size / tile)) for rows in members]
            else:
                if room < tile / 2 and members.numel() > tile / 2:  # strips of one size are quicker
                    room = 0
                while len(members):
                    if room <= size / 2:
                        number, room = number + 1, tile
                    count = max(1, round(room / size))
                    packed.append((number, members[:count]))
                    members, room = members[count:], room - size * len(members[:count])
        whole = groupby(packed, key=lambda entry: entry[0])
        return [*spans, *([self._whole([run for _, run in runs])] for _, runs in whole), *large]

    def _lone(self, rows: slice | Tensor) -> Strip:
        groups = self.of_rows[rows]
        return Strip((ROW, GROUP), groups, rows=rows, runs=[(1, len(groups))])

    def _whole(self, runs: list[Tensor]) -> Strip:
        rows = torch.cat([run.T.flatten() for run in runs]).to(self.device)
        averaged = Side((GROUP,), self.of_rows[torch.cat([run[:, 0] for run in runs])])
        scale, weights = (1 / runs[0].shape[1], None) if len(runs) == 1 else (1.0, self.weights[rows])
        shapes = [(run.shape[1], len(run)) for run in runs]
        return Strip((ROW,), self.of_rows[rows], scale, weights, rows=rows, runs=shapes, averaged=averaged)

    def _split(self, members: Tensor, parts: int) -> Span:
        averaged, weight = Side((GROUP,), self.of_rows[members[:1]]), 1 / len(members)
        return [
            Strip(
                (ROW,),
                self.of_rows[rows],
                weight,
                rows=rows,
                runs=[(len(rows), 1)],
                averaged=averaged,
                share=len(rows) * weight,
            )
            for rows in members.to(self.device).tensor_split(parts)
        ]


def _sum(run: Tensor, dim: int) -> Tensor:
    return torch.add(*run.unbind(dim)) if run.shape[dim] == 2 else run.sum(dim)


def slices(n: int, size: int) -> list[slice]:
    return [slice(start, min(start + size, n)) for start in range(0, n, size)]
