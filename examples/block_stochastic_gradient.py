"""Make two small networks' outputs independent, by block stochastic gradient and by plain SGD.

    python examples/block_stochastic_gradient.py [PICTURE.png]

Each network sees one noisy view of a shared signal, and a private signal of its own. Needs matplotlib.
"""

import sys
from collections.abc import Callable, Iterator
from copy import deepcopy
from functools import partial
from itertools import islice

import torch
from matplotlib.figure import Figure
from torch import Tensor, nn

from dcorlab import distance_correlation_sq
from dcorlab.training.block_sgd import BlockStochasticGradient, constrained_covariance

STEPS, BATCH, SEEDS = 400, 64, 3
EVERY = 20  # steps between measurements

Networks = list[nn.Module]


def draw_views(n: int) -> list[Tensor]:
    shared = 2 * torch.randn(n, 3)
    return [torch.cat([shared + 0.2 * torch.randn(n, 3), torch.randn(n, 3)], dim=1) for _ in range(2)]


def train_sgd(networks: Networks, eta: float) -> Iterator[Networks]:
    """Both networks step at once down the biased dCor²."""
    optimizer = torch.optim.SGD(nn.ModuleList(networks).parameters(), lr=eta / STEPS**0.5)
    while True:
        yield networks
        x, y = (network(view) for network, view in zip(networks, draw_views(BATCH), strict=True))
        optimizer.zero_grad()
        distance_correlation_sq(x, y, unbiased=False).backward()
        optimizer.step()


def train_blocks(networks: Networks, eta: float, total_steps: int | None) -> Iterator[Networks]:
    """One network steps, then the other, down the constrained covariance. Yields the averaged iterates."""
    optimizer = BlockStochasticGradient([network.parameters() for network in networks], eta, total_steps)

    def backward(views: list[Tensor], block: int) -> None:
        other = networks[1 - block](views[1 - block])
        constrained_covariance(networks[block](views[block]), [other]).backward()

    while True:
        averaged, its_optimizer = deepcopy((networks, optimizer))
        its_optimizer.load_average()
        yield averaged
        optimizer.step(partial(backward, draw_views(BATCH)))


@torch.no_grad()
def measure(networks: Networks, views: list[Tensor]) -> tuple[float, float]:
    """Held-out dCor², and the outputs' spread, which tells independence from collapse."""
    x, y = (network(view) for network, view in zip(networks, views, strict=True))
    return distance_correlation_sq(x, y).item(), torch.cat([x, y], dim=1).std(dim=0).mean().item()


def curve(train: Callable[[Networks], Iterator[Networks]], seed: int) -> Tensor:
    torch.manual_seed(seed)
    networks: Networks = [nn.Sequential(nn.Linear(6, 16), nn.Tanh(), nn.Linear(16, 4)) for _ in range(2)]
    held_out = draw_views(500)
    iterates = islice(train(networks), 0, STEPS + 1, EVERY)
    return torch.tensor([measure(each, held_out) for each in iterates])


def main(picture: str = "block_stochastic_gradient.png") -> None:
    # The covariance is not scale-free as dCor² is, so it needs a smaller η: 0.03/√t diverges.
    methods: dict[str, Callable[[Networks], Iterator[Networks]]] = {
        "SGD on dCor², step 1/√T": partial(train_sgd, eta=1.0),
        "Block, step 0.1/√T": partial(train_blocks, eta=0.1, total_steps=STEPS),
        "Block, step 0.01/√t": partial(train_blocks, eta=0.01, total_steps=None),
    }
    figure = Figure(figsize=(9, 3.4), layout="constrained")
    panels, steps = figure.subplots(1, 2), range(0, STEPS + 1, EVERY)
    for name, train in methods.items():
        runs = torch.stack([curve(train, seed) for seed in range(SEEDS)])
        for panel, values in zip(panels, runs.unbind(dim=2), strict=True):
            panel.plot(steps, values.mean(dim=0), label=name)
            panel.fill_between(steps, values.amin(dim=0), values.amax(dim=0), alpha=0.2)
        (start, first_spread), (end, spread) = runs.mean(dim=0)[[0, -1]]
        print(f"{name}: dCor² {start:.3f} to {end:.3f}, spread {first_spread:.3f} to {spread:.3f}")
    for panel, title in zip(panels, ("Held-out unbiased dCor²", "Deviation of the outputs"), strict=True):
        panel.set(title=title, xlabel="step", ylim=(0, None))
    panels[0].legend(title=f"Mean and range of {SEEDS} seeds", frameon=False)
    figure.savefig(picture, dpi=110)


if __name__ == "__main__":
    main(*sys.argv[1:])
