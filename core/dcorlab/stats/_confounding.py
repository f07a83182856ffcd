"""Whether what x and y still share could be an effect of z that the regressions missed.

`shared` [n] is the mixture of x's and y's columns along which they are most related.
"""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from dcorlab.stats._groups import Groups, slices

_HIDDEN, _STEPS, _BATCH = 24, 200, 1024
_CHECKED_ROWS, _FLIPS, _DEVIATIONS = 8000, 48, 4.0
_SCANNED_COLUMNS, _FREQUENCIES, _FALSE_ALARMS = 64, 6, 0.005


def learned_functions(z: Tensor, shared: Tensor, codes: Tensor, random: torch.Generator) -> Tensor | None:
    """[n, functions] of a whitened z, from a network on three mixtures, if it predicts held-out rows.

    They are its hidden units and its slopes along each mixture's weights. Projecting those out also removes,
    to first order, the error in the weights.
    """
    held_out = (torch.randperm(int(codes.max()) + 1, generator=random) % 5 == 0)[codes]
    with torch.inference_mode(False), torch.enable_grad():
        points, targets, seen = z.float(), shared.float(), (~held_out).nonzero().flatten()
        mixtures = _promising_mixtures(points[seen], targets[seen])
        first, second = (torch.randn(rows, _HIDDEN, generator=random, dtype=torch.float32) for rows in (4, 1))
        weights = [
            w.requires_grad_() for w in (mixtures, first[:3] * 0.7, first[3].clone(), second[0] * 0.02)
        ]
        optimizer = torch.optim.Adam(
            [{"params": weights[:1], "lr": 0.05 / z.shape[1] ** 0.5}, {"params": weights[1:]}], 0.05
        )
        least, best = 0.9 * float(targets[held_out].square().mean()), None
        for step in range(1, _STEPS + 1):
            rows = (
                seen if len(seen) <= _BATCH else seen[torch.randint(len(seen), (_BATCH,), generator=random)]
            )
            optimizer.zero_grad()
            functional.smooth_l1_loss(
                _hidden(points[rows], weights) @ weights[3], targets[rows], beta=2
            ).backward()
            optimizer.step()
            if step % 10 == 0:
                kept = [w.detach().clone() for w in weights]
                error = float((_hidden(points[held_out], kept) @ kept[3] - targets[held_out]).square().mean())
                least, best = (error, kept) if error < least else (least, best)
    if best is None:
        return None
    best = [w.double() for w in best]
    hidden = _hidden(z, best)
    slopes = ((1 - hidden.square()) * best[3]) @ best[1].T
    return torch.cat([hidden, (slopes[:, :, None] * z[:, None]).flatten(1)], dim=1)


def has_interaction(z: Tensor, shared: Tensor, project: Callable[[Tensor], Tensor], codes: Tensor) -> bool:
    """Whether `shared` goes with a product of waves in two of z's own columns, or of three of its columns."""
    rows = Groups(len(z), z.device, codes).independent_rows(_CHECKED_ROWS)
    points, values = z[rows].float(), project((shared / 2).tanh())[rows, None].float()
    promise = ((points.square() - 1) * values.square()).sum(dim=0).abs()
    points = points[:, promise.argsort(descending=True)[:_SCANNED_COLUMNS]]
    phases = (points[:, :, None] * torch.arange(1, _FREQUENCIES + 1)).flatten(1)
    waves, bounded = torch.cat([phases.sin(), phases.cos(), torch.ones_like(values)], dim=1), points.tanh()

    def scores(features: Tensor, weights: Tensor) -> Tensor:
        """Of every product of two features; standard normal by chance."""
        weighted = features * weights
        return (
            (weighted.T @ features) / (weighted.square().T @ features.square()).sqrt().clamp(min=1e-6)
        ).flatten()

    triples = torch.cat([scores(bounded, values * column[:, None]) for column in bounded.T])
    # Each product is there in every order of its factors, and may stand out on either side.
    return any(
        torch.special.ndtr(-found.abs().max().double()) * len(found) / orders < _FALSE_ALARMS / 2
        for found, orders in ((scores(waves, values), 2), (triples, 6))
    )


def predicts(
    z: Tensor, residuals: Tensor, project: Callable[[Tensor], Tensor], codes: Tensor, random: torch.Generator
) -> bool:
    """Whether a row's residual goes with those of other groups' rows that are like it in z, under a kernel.

    That takes far fewer rows to see than to learn. Flipped signs, projected again, give the chance level.
    """
    signs = torch.randint(2, (int(codes.max()) + 1, 1 + _FLIPS), generator=random) * 2 - 1
    signs[:, 0] = 1
    flipped = project(residuals[:, None] * signs[codes])
    rows = torch.randperm(len(z), generator=random)[:_CHECKED_ROWS]
    points, values, codes = z[rows].float(), (flipped / flipped.norm(dim=0))[rows].float(), codes[rows]
    width, nearest, totals = z.shape[1], None, torch.zeros(4, 1 + _FLIPS, dtype=torch.float32)
    for some in slices(len(rows), 256):
        same = codes[some, None] == codes
        products = (points[some] @ points.T / width).masked_fill_(same, 0)
        squares = torch.cdist(points[some], points).square_().masked_fill_(same, torch.inf)
        nearest = nearest or max(float(squares.amin(dim=1).median()), 1e-4)
        near, nearby = ((-squares / scale).exp_() for scale in (nearest, (nearest * width) ** 0.5 / 4))
        kernels = torch.stack([products**2, products**3, near, nearby])
        totals += ((kernels @ values) * values[some]).sum(dim=1)
    return bool((totals[:, 0] > totals[:, 1:].mean(dim=1) + _DEVIATIONS * totals[:, 1:].std(dim=1)).any())


def _hidden(z: Tensor, weights: list[Tensor]) -> Tensor:
    return torch.addmm(weights[2], z @ weights[0], weights[1]).tanh()


def _promising_mixtures(z: Tensor, targets: Tensor) -> Tensor:
    """[d, 3]: the linear regression, and the two directions in which the targets curve most (Li 1992)."""
    slope = z.T @ targets / len(z)
    bounded = (targets - z @ slope).tanh()
    curvatures, directions = torch.linalg.eigh(z.T @ (z * (bounded - bounded.mean())[:, None]))
    curved = directions[:, curvatures.abs().argsort(descending=True).repeat(2)[:2]]
    return torch.cat([functional.normalize(slope[:, None], dim=0), curved], dim=1)
