"""What the dependence penalty adds to a training step, beside the same step on cross-entropy alone."""

import statistics
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from benchmarks.timing import hardware, seconds
from dcorlab.models.backbones import load_backbone
from dcorlab.nn.pixel_classifier import PixelClassifier
from dcorlab.training.objective import Clock, Player
from dcorlab.training.optimizers import Optimization
from dcorlab.training.recipes.ensemble import dependence_loss

BATCH = 128
ROUNDS = {"convnet4": 60, "resnet18_cifar": 3}


def measure(architecture: str, rounds: int, device: torch.device) -> None:
    first, second = (
        PixelClassifier(load_backbone(f"{architecture}:random", num_classes=10, seed=seed)) for seed in (0, 1)
    )
    for model in (first, second):
        model.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    frozen, player = (Player(model, Optimization("sgd", 1e-3)) for model in (first.eval(), second.train()))
    images = torch.rand(BATCH, 3, 32, 32, device=device).contiguous(memory_format=torch.channels_last)
    labels = torch.randint(10, (BATCH,), device=device)

    @torch.no_grad()
    def first_features() -> Tensor:
        return frozen(images).features

    def step(earlier: Tensor | None) -> None:
        features, _, logits = player(images)
        loss = F.cross_entropy(logits, labels)
        if earlier is not None:
            loss = loss + 0.05 * dependence_loss(features, [earlier])
        player.descend(loss, Clock(0, 1, 1))

    at_hand = first_features()
    own = at_hand.clone().requires_grad_()
    works = [
        partial(step, None),
        partial(step, at_hand),
        lambda: step(first_features()),
        lambda: dependence_loss(own, [at_hand]).backward(),
    ]
    # Interleaved, so that a drift in the machine's speed reaches all of them alike.
    times = [[seconds(work, 1, warm_up=not number) for work in works] for number in range(rounds)]
    plain, with_term, with_first, alone = (statistics.median(each) for each in zip(*times, strict=True))
    print(
        f"| {architecture} | {1000 * plain:.1f} ms | {with_term / plain - 1:+.1%} "
        f"| {with_first / plain - 1:+.1%} | {1000 * alone:.2f} ms |"
    )


def main() -> None:
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    print(f"{hardware()}; batch {BATCH}, 32 px, medians\n")
    print("| Network | Plain step | With the term | With the first model's pass too | The term alone |")
    print("|---|---|---|---|---|")
    for architecture, rounds in ROUNDS.items():
        measure(architecture, rounds if device.type == "cpu" else 200, device)


if __name__ == "__main__":
    main()
