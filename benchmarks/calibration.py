"""How often tests reject, intervals cover and verdicts claim: `python -m benchmarks.calibration [WORD ...]`.

Words choose the rows whose names hold them all. Every trial has its own seed, so rows can be run apart.
"""

import sys
from collections.abc import Callable
from functools import cache, partial

import torch
from torch import Tensor

from dcorlab import stats
from dcorlab.stats._probes import Probes

TRIALS = 500
GROUPS = 100
_RESAMPLES = 39  # p ≤ 0.05 is then an exact 5% test


def normal(*shape: int) -> Tensor:
    return torch.randn(*shape, dtype=torch.float64)


def grouped_pair(groups: int, sizes: str, rho: float) -> tuple[Tensor, Tensor, Tensor]:
    """x and y, correlated by rho in each of 8 dimensions. A group's rows share 80% of their variance."""
    counts = {"plain": torch.ones(groups), "equal": torch.full((groups,), 3)}.get(sizes)
    codes = torch.repeat_interleave(torch.randint(1, 7, (groups,)) if counts is None else counts.long())
    common, *own = 0.8**0.5 * normal(3, groups, 8)[:, codes] + 0.2**0.5 * normal(3, len(codes), 8)
    x, y = (rho**0.5 * common + (1 - rho) ** 0.5 * noise for noise in own)
    return x, y, codes


def rejects(sizes: str, method: str, seed: int) -> bool:
    x, y, groups = grouped_pair(GROUPS, sizes, rho=0)
    return bool(stats.independence_test(x, y, _RESAMPLES, seed, method, groups=groups).p_value <= 0.05)


@cache
def true_value(rho: float) -> float:
    """Any one row of a group has the same distribution, whatever the sizes."""
    with torch.random.fork_rng():
        torch.manual_seed(TRIALS)
        return (
            sum(
                float(stats.distance_correlation_sq(*grouped_pair(2000, "plain", rho)[:2])) for _ in range(40)
            )
            / 40
        )


def covers(sizes: str, rho: float, seed: int) -> bool:
    x, y, groups = grouped_pair(GROUPS, sizes, rho)
    low, high = stats.estimate_correlation(x, y, groups=groups).interval()
    return bool(low <= (true_value(rho) if rho else 0) <= high)


def rejects_given(shape: str, d: int, effect: float, seed: int, width: int = 1, copies: int = 1) -> bool:
    """x = f(z) + e and y = f(z) + effect × e + e′. 300 samples; z has d columns, and x and y have `width`."""
    z, (noise, other) = normal(300, d), normal(2, 300, width)
    first, second = normal(2, d, width).sign() / d**0.5
    cause = z @ first if shape == "linear" else z.square() @ first + z.sin() @ second
    groups = torch.arange(300).repeat(copies)
    sides = cause + noise, cause + effect * noise + other
    x, y = (side[groups] + 0.1 * normal(len(groups), width) for side in sides)
    test = stats.independence_test(x, y, _RESAMPLES, seed, given=z[groups], groups=groups)
    return bool(test.p_value <= 0.05)


def invertible_copy(x: Tensor, kind: int) -> Tensor:
    d = x.shape[1]
    first, second = torch.linalg.qr(normal(2, d, d)).Q
    scales = torch.logspace(0, -4 * torch.rand(()).item(), d).double()
    axes, singular, _ = torch.linalg.svd(x - x.mean(dim=0), full_matrices=False)
    return [
        lambda: x @ first * scales @ second,  # badly conditioned, up to 10,000
        lambda: x * scales,
        lambda: x @ first,
        lambda: (axes * singular.sqrt())[:, : len(x) - 1],
        lambda: axes[:, : len(x) - 1],
    ][kind]().float()


def says_knows(d: int, seed: int) -> bool:
    """100 samples of four classes, which stand apart in four of the d dimensions."""
    labels = torch.randint(4, (100,))
    x = normal(100, d)
    x[:, :4] += (3 if d < 100 else 5) * torch.eye(4)[labels]
    x = x @ torch.linalg.qr(normal(d, d)).Q
    y = invertible_copy(x, seed % 5)
    probes = Probes(labels, seed=seed)
    first, second = probes.probe(x), probes.probe(y)
    both = probes.both(first, second)
    return probes.gain(first, second, both).clear or probes.gain(second, first, both).clear


EFFECTS = {1: 0.4, 64: 0.5}  # by the columns of z
SIZES = {"plain": "plain", "equal": "groups of 3", "unequal": "groups of 1 to 6"}
ROWS: dict[str, Callable[[int], bool]] = {
    **{
        f"false rejections, {method}, {words}": partial(rejects, sizes, method)
        for method in ("permutation", "chi2")
        for sizes, words in SIZES.items()
    },
    **{
        f"coverage, ρ={rho}, {words}": partial(covers, sizes, rho)
        for rho in (0, 0.3, 0.8)
        for sizes, words in SIZES.items()
    },
    **{
        f"conditional {'power' if effect else 'level'}, {shape}, d={d}": partial(
            rejects_given, shape, d, effect
        )
        for d in EFFECTS
        for shape in ("linear", "nonlinear")
        for effect in (0, EFFECTS[d])
    },
    "conditional level, nonlinear, d=1, groups of 3": partial(rejects_given, "nonlinear", 1, 0, copies=3),
    "conditional level, nonlinear, all 64 wide": partial(rejects_given, "nonlinear", 64, 0, width=64),
    **{f"knows more, any copy, d={d}": partial(says_knows, d) for d in (16, 200)},
}


def share(trial: Callable[[int], bool], trials: int = TRIALS) -> float:
    def seeded(seed: int) -> bool:
        torch.manual_seed(seed)
        return trial(seed)

    return sum(map(seeded, range(trials))) / trials


if __name__ == "__main__":
    for name, trial in ROWS.items():
        if all(word in name for word in sys.argv[1:]):
            print(f"| {name} | {share(trial):.1%} |", flush=True)
