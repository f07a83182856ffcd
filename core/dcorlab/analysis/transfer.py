"""How far attacks that are crafted on one classifier carry over to others."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from dcorlab.analysis.attacks import fgm, pgd

Classifier = Callable[[Tensor], Tensor]  # pixels to logits


@dataclass(frozen=True)
class Attack:
    """`epsilon` and `step_size` are in units of `scale`: 1 for pixels, or each channel's normalising std."""

    method: Literal["FGM", "PGD"]
    epsilon: float
    scale: tuple[float, ...] = (1.0,)
    steps: int = 40
    step_size: float | None = None
    clip: bool = True

    def __str__(self) -> str:
        return f"{self.method} {self.epsilon:g}"

    def __call__(self, classifier: Classifier, images: Tensor, labels: Tensor, seed: int = 0) -> Tensor:
        scale = torch.tensor(self.scale)
        if self.method == "FGM":
            return fgm(classifier, images, labels, self.epsilon * scale, self.clip)
        # Madry et al.'s rule: enough to cross the whole ball from any start.
        step_size = self.step_size or 2.5 * self.epsilon / self.steps
        start = torch.Generator().manual_seed(seed)
        radius = self.epsilon * scale
        return pgd(
            classifier, images, labels, radius, step_size * scale, self.steps, self.clip, generator=start
        )


@dataclass(frozen=True)
class AttackHits:
    """By model, whether it still classifies each image rightly."""

    transferred: dict[str, Tensor]
    direct: dict[str, Tensor]


@torch.no_grad()
def score_attacks(
    models: Mapping[str, Classifier],
    sources: Mapping[str, str],
    attacks: Sequence[Attack],
    batches: Iterable[tuple[Tensor, Tensor]],
    seed: int = 0,
    on_attack: Callable[[], None] | None = None,
) -> dict[Attack, AttackHits]:
    """Attack each model directly, and show it the images that were crafted on the model `sources[name]`."""
    found: dict[Attack, list[Tensor]] = {attack: [] for attack in attacks}
    for number, (images, labels) in enumerate(batches):
        for attack in found:
            crafted = {name: attack(model, images, labels, seed + number) for name, model in models.items()}
            guesses = [
                torch.stack([model(crafted[sources[name]]), model(crafted[name])]).argmax(dim=2)
                for name, model in models.items()
            ]
            found[attack].append((torch.stack(guesses, dim=1) == labels).cpu())
            if on_attack:
                on_attack()
    return {
        attack: AttackHits(*(dict(zip(models, hits, strict=True)) for hits in torch.cat(parts, dim=2)))
        for attack, parts in found.items()
    }
