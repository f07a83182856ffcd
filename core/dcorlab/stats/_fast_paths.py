"""Each fast way to a statistic beside the plain float64 formula, for checking a machine."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from dcorlab.stats import _gpu
from dcorlab.stats._clouds import Cloud
from dcorlab.stats._correlation import distance_correlation_sq
from dcorlab.stats._covariance import sweep
from dcorlab.stats._dimensions import dimension_dependence
from dcorlab.stats._groups import Groups
from dcorlab.stats._independence import similarity_test
from dcorlab.stats._similarity import similarity_matrix
from dcorlab.stats._sweep import correlations
from dcorlab.stats._tiles import u_centring
from dcorlab.stats.batch import batch_covariances


class FastPath(NamedTuple):
    name: str
    run: Callable[[], Tensor]  # raises if a kernel does not compile
    oracle: Callable[[], Tensor]
    tolerance: float = 1e-5
    default: bool = True  # whether it is taken without being switched on


def fast_paths(device: torch.device | str = "cpu") -> list[FastPath]:
    """Small cases. `run` and `oracle` give float64 tensors of one shape on the CPU."""
    device = torch.device(device)
    noise = torch.randn(4, 600, 64, generator=torch.Generator().manual_seed(0), dtype=torch.float32)
    exact = list(((noise[1:] + noise[0]).relu() / 4).double())
    xs = [sample.float().to(device) for sample in exact]
    (x, y, _), twice = xs, torch.arange(1200, device=device) % 600

    def gradient(loss: Callable[[Tensor, Tensor], Tensor], x: Tensor, y: Tensor) -> Tensor:
        with torch.enable_grad():
            x = x.clone().requires_grad_()
            return torch.autograd.grad(loss(x, y), x)[0] * len(x)

    def all_pairs() -> Tensor:
        return _plain(*exact)

    def pair() -> Tensor:
        return _plain(*exact[:2])[0, 1]

    def plain_gradient() -> Tensor:
        return gradient(lambda x, y: _plain(x, y)[0, 1], *exact[:2])

    def each_column() -> Tensor:
        z = exact[0][:100]
        return torch.stack([_plain(z[:, [c]], z[:, torch.arange(64) != c])[0, 1] for c in range(64)])

    def fused(samples: list[Tensor]) -> Tensor:
        tiles = _gpu.fused().FusedTiles([Cloud(sample) for sample in samples], Groups(600, device), None)
        return correlations(sweep(tiles).covariance[0])

    def fused_columns() -> Tensor:
        tiles = _gpu.fused().FusedColumnTiles(x[:100], Groups(100, device), None)
        return correlations(sweep(tiles).covariance)[:, 0, 1]

    paths = [
        FastPath("tiled sweep", lambda: similarity_matrix(xs), all_pairs),
        FastPath("grouped sweep", lambda: distance_correlation_sq(x[twice], y[twice], groups=twice), pair),
        FastPath("tiled gradient", lambda: gradient(distance_correlation_sq, x, y), plain_gradient),
        FastPath(
            "batch loss",
            lambda: gradient(lambda *both: correlations(batch_covariances(both, True, None))[0, 1], x, y),
            plain_gradient,
            1e-4,
        ),
        FastPath(
            "one column against one",
            lambda: distance_correlation_sq(x[:, 0], y[:, 0]),
            lambda: _plain(exact[0][:, :1], exact[1][:, :1])[0, 1],
        ),
        FastPath("each dimension", lambda: dimension_dependence(x[:100]), each_column),
        FastPath("permutations", lambda: similarity_test(xs, permutations=99).statistic, all_pairs),
    ]
    if _gpu.is_on_a_gpu(x):
        paths += [
            FastPath("fused pair", lambda: fused(xs[:2])[0, 1], pair, 1e-4, default=False),
            FastPath("fused heatmap", lambda: fused(xs), all_pairs, 1e-4, default=False),
            FastPath("fused dimensions", fused_columns, each_column, default=False),
        ]
    return [path._replace(run=_on_the_cpu(path.run)) for path in paths]


def _plain(*samples: Tensor) -> Tensor:
    """All pairs' unbiased dCor², from whole matrices."""
    n = len(samples[0])
    distances = torch.stack([torch.cdist(x, x, compute_mode="donot_use_mm_for_euclid_dist") for x in samples])
    offsets = u_centring(distances.sum(dim=2))
    centred = ((distances - offsets[:, None] - offsets[:, :, None]) * (1 - torch.eye(n))).flatten(1)
    units = centred / centred.norm(dim=1, keepdim=True)
    return units @ units.T


def _on_the_cpu(run: Callable[[], Tensor]) -> Callable[[], Tensor]:
    return lambda: run().cpu().double()
