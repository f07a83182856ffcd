"""(cos t, sin t) is fully dependent, yet neither coordinate says anything of the other's mean.

So predictors of the mean report an error of 1, as if the two were independent. Predictors of the
magnitudes reconstruct them exactly, which halves the error.
"""

import torch
from torch import Tensor

from dcorlab import DependenceGame, dimension_dependence


def circle(count: int) -> Tensor:
    angle = torch.rand(count) * 2 * torch.pi
    return torch.stack([angle.cos(), angle.sin()], dim=1)


def fitted_error(magnitudes: bool, steps: int = 300) -> float:
    torch.manual_seed(0)
    game = DependenceGame(dim=2, magnitudes=magnitudes)
    optimizer = torch.optim.Adam(game.parameters(), lr=0.01)
    for _ in range(steps):
        optimizer.zero_grad()
        game(circle(256)).backward()
        optimizer.step()
    return game(circle(4096)).item()


if __name__ == "__main__":
    print(f"mean dCor² of the circle: {dimension_dependence(circle(4096)).mean():.3f}")
    print(f"error, values only: {fitted_error(magnitudes=False):.3f}")
    print(f"error, values and magnitudes: {fitted_error(magnitudes=True):.3f}")
