"""Log `embedding_health` from a plain loop, and catch a collapse that the loss hides.

Two noisy views of an input must get the same embedding. The cheapest way is to give every input the same
one, and the loss then falls just as it does in a healthy run. A batch norm at the end closes that way.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import cosine_similarity

from dcorlab import embedding_health

WATCHED = torch.randn(256, 20, generator=torch.Generator().manual_seed(0))


def new_encoder(healthy: bool) -> nn.Module:
    torch.manual_seed(0)
    layers = [nn.Linear(20, 64), nn.GELU(), nn.Linear(64, 16)]
    return nn.Sequential(*layers, *[nn.BatchNorm1d(16, affine=False)] * healthy)


def disagreement(encoder: nn.Module, inputs: Tensor) -> Tensor:
    first, second = (encoder(inputs + 0.5 * torch.randn_like(inputs)) for _ in range(2))
    return 1 - cosine_similarity(first, second).mean()


def is_collapsing(health: dict[str, float]) -> bool:
    return health["spread"] < 0.5 * health["norm"]


def train(healthy: bool) -> int | None:
    """The step at which a collapse was caught, if any."""
    encoder = new_encoder(healthy)
    optimizer = torch.optim.Adam(encoder.parameters(), lr=1e-3)
    for step in range(60):
        loss = disagreement(encoder, torch.randn(128, 20))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % 10 == 0:
            health = embedding_health(encoder(WATCHED))  # a flat dict, as wandb.log takes it
            print(f"step {step}: loss {loss:.3f}, spread {health['spread']:.2f}, norm {health['norm']:.2f}")
            if is_collapsing(health):
                return step
    return None


if __name__ == "__main__":
    for name, healthy in ("With a batch norm", True), ("Without", False):
        print(name)
        caught = train(healthy)
        print("No collapse." if caught is None else f"Collapsing at step {caught}.")
