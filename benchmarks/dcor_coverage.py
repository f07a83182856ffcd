"""How often the 95% intervals cover, and how null p-values fall: `python -m benchmarks.dcor_coverage`."""

import math

import torch
from scipy.stats import kstest
from torch import Tensor

from dcorlab import stats

TRIALS = 1000
_AT_ONCE = 10  # independent trials that share one sweep
CASES = [(1, 0.0), (1, 0.3), (1, 0.5), (1, 0.9), (8, 0.5), (8, 0.8), (64, 0.0), (64, 0.5)]


def gaussians(n: int, d: int, rho: float) -> list[Tensor]:
    """x and y, correlated by rho in every dimension, and z, the common cause of that."""
    z, *noises = torch.randn(3, n, d, dtype=torch.float64)
    return [*(math.sqrt(rho) * z + math.sqrt(1 - rho) * noise for noise in noises), z]


def three_statistics(r: stats.Estimate, first: int = 0) -> list[stats.Estimate]:
    x, y, z = first, first + 1, first + 2
    return [r[x, y], r.partial(x, y, z), r[x, y] - r[z, y]]


def population(d: int, rho: float) -> Tensor:
    """The three statistics' mean over 40 samples of 2,000 rows."""
    if rho == 0:
        return torch.zeros(3)
    draws = (three_statistics(stats.estimate_similarity(gaussians(2000, d, rho))) for _ in range(40))
    return torch.tensor([[estimate.value for estimate in draw] for draw in draws]).mean(dim=0)


def coverage(n: int, d: int, rho: float, truths: Tensor) -> str:
    covered = torch.zeros(3)
    for _ in range(TRIALS // _AT_ONCE):
        r = stats.estimate_similarity([sample for _ in range(_AT_ONCE) for sample in gaussians(n, d, rho)])
        for trial in range(_AT_ONCE):
            ends = torch.tensor([estimate.interval() for estimate in three_statistics(r, 3 * trial)])
            covered += (ends[:, 0] <= truths) & (truths <= ends[:, 1])
    return " / ".join(f"{100 * count / TRIALS:.1f}" for count in covered)


def other_measure(measure: stats.Measure, n: int = 100, d: int = 8, rho: float = 0.8) -> str:
    """Against the measure's own mean at this n, since the overlap of k neighbours has no limit but 0."""
    estimates = [
        stats.estimate_similarity(gaussians(n, d, rho)[:2], measure=measure)[0, 1] for _ in range(TRIALS)
    ]
    truth = torch.tensor([estimate.value for estimate in estimates]).mean()
    ends = torch.tensor([estimate.interval() for estimate in estimates])
    covered = (ends[:, 0] <= truth) & (truth <= ends[:, 1])
    return f"{measure}, n={n}, d={d}, ρ={rho}: {covered.double().mean():.1%}"


def null_p_values(method: str, n: int, d: int) -> str:
    tests = (stats.independence_test(*gaussians(n, d, 0)[:2], 199, seed, method) for seed in range(TRIALS))
    p = torch.tensor([test.p_value for test in tests])
    small, uniformity = (p <= 0.05).double().mean(), kstest(p, "uniform").pvalue
    return f"{method}, n={n}, d={d}: {small:.1%} at or below 0.05; Kolmogorov–Smirnov p = {uniformity:.2f}"


if __name__ == "__main__":
    torch.manual_seed(0)
    print(f"Coverage in % of {TRIALS} trials: dCor² / partial / paired difference")
    print("| d | ρ | dCor² | n=20 | n=50 | n=200 |")
    for d, rho in CASES:
        truths = population(d, rho)
        cells = " | ".join(coverage(n, d, rho, truths) for n in (20, 50, 200))
        print(f"| {d} | {rho} | {truths[0]:.2f} | {cells} |", flush=True)
    for measure in ("cka_linear", "cka_rbf", "mutual_knn"):
        print(other_measure(measure))
    for case in (("permutation", 30, 1), ("permutation", 30, 64), ("chi2", 200, 1), ("chi2", 200, 64)):
        print(null_p_values(*case))
