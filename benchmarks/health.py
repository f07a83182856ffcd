"""What `embedding_health` costs on a batch, beside `dimension_dependence` alone."""

import statistics

import torch

from benchmarks.timing import hardware, seconds
from dcorlab import dimension_dependence, embedding_health

if __name__ == "__main__":
    z = torch.randn(256, 512, device="cuda" if torch.cuda.is_available() else "cpu").relu()
    rounds = [
        (seconds(lambda: embedding_health(z)), seconds(lambda: dimension_dependence(z))) for _ in range(5)
    ]
    health, alone = map(statistics.median, zip(*rounds, strict=True))
    print(hardware())
    print(f"256 × 512: {1000 * health:.0f} ms beside {1000 * alone:.0f} ms, {health / alone:.2f} times")
