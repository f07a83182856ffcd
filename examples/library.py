"""The statistics alone, with no service: a dependence that Pearson's correlation misses."""

import torch

import dcorlab
from dcorlab import stats


def main() -> dict[str, float]:
    torch.manual_seed(0)
    x = torch.rand(1000) * 2 - 1
    y = x**2

    estimate = stats.estimate_correlation(x, y)
    low, high = estimate.interval()
    return {
        "Pearson": torch.corrcoef(torch.stack([x, y]))[0, 1].item(),
        "unbiased dCor²": estimate.value.item(),
        "95% low": low.item(),
        "95% high": high.item(),
        "p": float(dcorlab.independence_test(x, y).p_value),
    }


if __name__ == "__main__":
    for name, value in main().items():
        print(f"{name:12} {value:7.3f}")
