"""How often tests reject, intervals cover and verdicts claim: `python -m benchmarks.calibration [WORD ...]`.

Words choose the rows whose names hold them all. Every trial has its own seed, so rows can be run apart.
"""

import argparse
import warnings
from collections import Counter
from collections.abc import Callable
from functools import cache, partial

import torch
from scipy.signal import lfilter
from torch import Tensor

from dcorlab import stats
from dcorlab.base.errors import InputError

TRIALS = 500
GROUPS = 100
_RESAMPLES = 39  # p ≤ 0.05 is then an exact 5% test

Trial = Callable[[int], bool | dict[str, bool]]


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


def in_blocks(sizes: str, rho: float, block: int, whole: bool, seed: int) -> dict[str, bool]:
    """`whole` adds two samples, so that blocks are left out in place of rows."""
    x, y, groups = grouped_pair(640 if sizes == "plain" else 160, sizes, rho)
    others = [normal(len(x), 2), normal(len(x), 2)] if whole else []
    estimate = stats.estimate_similarity([x], [y, *others], groups=groups, block=block, seed=seed)[0, 0]
    low, high = estimate.interval()
    covered = {"coverage": bool(low <= (true_value(rho) if rho else 0) <= high)}
    return (
        covered
        if rho
        else covered | {"false rejections": bool(stats.chi_square_test(estimate).p_value <= 0.05)}
    )


@cache
def mean_overlap() -> float:
    """The overlap of k neighbours depends on n, so its truth is its mean at this n."""
    with torch.random.fork_rng():
        torch.manual_seed(TRIALS)
        pairs = (grouped_pair(400, "plain", 0.8) for _ in range(100))
        return sum(float(stats.similarity_matrix([x], [y], "mutual_knn")) for x, y, _ in pairs) / 100


def queries_cover(queries: int, seed: int) -> bool:
    x, y, groups = grouped_pair(400, "plain", 0.8)
    low, high = stats.estimate_similarity(
        [x], [y], "mutual_knn", groups=groups, block=queries, seed=seed
    ).interval()
    return bool(low <= mean_overlap() <= high)


def with_copies(share: float, noise: float, seed: int) -> dict[str, bool]:
    """Unrelated samples of 16 columns. That share of their 100 rows comes three times, with that noise."""
    rows = torch.cat([torch.arange(GROUPS), torch.arange(round(share * GROUPS)).repeat(2)])
    x, y = normal(2, GROUPS, 16)[:, rows] + noise * normal(2, len(rows), 16)
    with warnings.catch_warnings(action="ignore", category=stats.RepeatedRowsWarning):
        low, high = stats.estimate_correlation(x, y).interval()
        found, ignored = (
            bool(stats.independence_test(x, y, _RESAMPLES, seed, groups=groups).p_value <= 0.05)
            for groups in (None, range(len(rows)))
        )
    return {"coverage": bool(low <= 0 <= high), "false rejections": found, "as independent rows": ignored}


def time_series(stretch: int, seed: int) -> dict[str, bool]:
    """Unrelated series of 1,200 steps, whose correlation falls by 0.8 a step: to 0.1 in 10 steps."""
    x, y = torch.from_numpy(lfilter([0.6], [1, -0.8], normal(2, 1250, 4), axis=1))[:, 50:]
    groups = torch.arange(1200) // stretch
    low, high = stats.estimate_correlation(x, y, groups=groups).interval()
    return {"coverage": bool(low <= 0 <= high)} | {
        f"false rejections, {method}": bool(
            stats.independence_test(x, y, 19, seed, method, groups=groups).p_value <= 0.05
        )
        for method in ("auto", "permutation")
    }


def sequences(rho: float, seed: int) -> bool:
    """40 independent texts of 20 steps. Near steps are alike and far ones are not, as with tokens."""
    common, *own = torch.from_numpy(lfilter([0.6], [1, -0.8], normal(3, 40, 70, 8), axis=2))[:, :, 50:]
    x, y = ((rho**0.5 * common + (1 - rho) ** 0.5 * noise).flatten(0, 1) for noise in own)
    low, high = stats.estimate_correlation(x, y, groups=torch.arange(800) // 20).interval()
    return bool(low <= (true_value(rho) if rho else 0) <= high)


def _mixed(z: Tensor, width: int) -> Tensor:
    return z @ normal(z.shape[1], width).sign() / z.shape[1] ** 0.5


CONFOUNDERS: dict[str, Callable[[Tensor, int], Tensor]] = {
    "linear": _mixed,
    "nonlinear": lambda z, width: _mixed(z.square(), width) + _mixed(z.sin(), width),
    "square of a mixture": lambda z, width: _mixed(z, width).square(),
    "sine of a mixture": lambda z, width: 2 * (2 * _mixed(z, width)).sin(),
    "product of two mixtures": lambda z, width: 1.5 * _mixed(z, width) * _mixed(z, width),
    "product of three columns": lambda z, width: 1.5 * z[:, :3].prod(dim=1, keepdim=True),
    "checkerboard": lambda z, width: 1.5 * (3 * z[:, :2]).sin().prod(dim=1, keepdim=True).sign(),
}


def given(
    shape: str, n: int, d: int, effect: float, seed: int, width: int = 1, copies: int = 1
) -> dict[str, bool]:
    """x = f(z) + e and y = f(z) + effect × e + e′. z has d columns, and x and y have `width`."""
    z, (noise, other) = normal(n, d), normal(2, n, width)
    cause, groups = CONFOUNDERS[shape](z, width), torch.arange(n).repeat(copies)
    sides = cause + noise, cause + effect * noise + other
    x, y = (side[groups] + 0.1 * normal(len(groups), width) for side in sides)
    try:
        test = stats.independence_test(x, y, _RESAMPLES, seed, given=z[groups], groups=groups)
    except InputError:
        return {"rejections": False, "refusals": True}
    return {"rejections": bool(test.p_value <= 0.05), "refusals": False}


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
    probes = stats.Probes(labels, seed=seed)
    first, second = probes.probe(x), probes.probe(y)
    both = probes.both(first, second)
    return probes.gain(first, second, both).clear or probes.gain(second, first, both).clear


CONDITIONS = [  # the confounder, the samples, and the columns of z
    ("linear", 300, 1),
    ("nonlinear", 300, 1),
    ("nonlinear", 300, 6),
    ("linear", 300, 64),
    ("nonlinear", 300, 64),
    ("square of a mixture", 300, 64),
    ("square of a mixture", 500, 16),
    ("sine of a mixture", 500, 16),
    ("product of two mixtures", 500, 16),
    ("product of three columns", 500, 16),
    ("checkerboard", 300, 4),
]
SIZES = {"plain": "plain", "equal": "groups of 3", "unequal": "groups of 1 to 6"}
ROWS: dict[str, Trial] = {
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
        f"blocks of {block}, ρ={rho}, {SIZES[sizes]}, leaving out {'blocks' if whole else 'rows'}": partial(
            in_blocks, sizes, rho, block, whole
        )
        for sizes, block, whole in (
            ("plain", 160, False),
            ("plain", 32, False),
            ("plain", 32, True),
            ("unequal", 160, False),
        )
        for rho in (0, 0.5)
    },
    **{f"mutual kNN, coverage, {count} queries": partial(queries_cover, count) for count in (40, 300)},
    **{
        f"copies of {share:.0%} of the rows, noise {noise}": partial(with_copies, share, noise)
        for share, noise in ((1, 0), (0.1, 0), (1, 0.1), (0.1, 0.01))
    },
    **{f"time series, stretches of {stretch}": partial(time_series, stretch) for stretch in (1, 10, 50, 100)},
    **{f"sequences as groups, coverage, ρ={rho}": partial(sequences, rho) for rho in (0, 0.3, 0.8)},
    **{
        f"conditional {'power' if effect else 'level'}, {shape}, n={n}, d={d}": partial(
            given, shape, n, d, effect
        )
        for shape, n, d in CONDITIONS
        for effect in (0, 0.5)
    },
    "conditional level, nonlinear, d=1, groups of 3": partial(given, "nonlinear", 300, 1, 0, copies=3),
    "conditional level, nonlinear, all 64 wide": partial(given, "nonlinear", 300, 64, 0, width=64),
    **{f"knows more, any copy, d={d}": partial(says_knows, d) for d in (16, 200)},
}


def shares(trial: Trial, trials: int) -> str:
    """How often each of a trial's outcomes came about."""
    counts: Counter[str] = Counter()
    for seed in range(trials):
        torch.manual_seed(seed)
        outcome = trial(seed)
        counts.update(outcome if isinstance(outcome, dict) else {"": outcome})
    return ", ".join(f"{name} {count / trials:.1%}".strip() for name, count in counts.items())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--trials", type=int, default=TRIALS)
    arguments = parser.parse_args()
    for name, trial in ROWS.items():
        if all(word in name for word in arguments.words):
            print(f"| {name} | {shares(trial, arguments.trials)} |", flush=True)
