"""Attack an ensemble's held-out images, and keep what each model makes of them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import count

import numpy as np
import torch
from torch import Tensor

from dcorlab.analysis.shares import share, share_difference
from dcorlab.analysis.transfer import Attack, AttackHits, score_attacks
from dcorlab.base.progress import Progress
from dcorlab.data.samples import LabelColumn
from dcorlab.data.splits import balanced_order
from dcorlab.models.class_names import in_words
from dcorlab.nn.pixel_classifier import PixelClassifier
from dcorlab.results import Gallery, GalleryRow, Measurement
from dcorlab.specs.robustness import RobustnessSpec
from dcorlab.training.batches import Batches, ImageBatch
from dcorlab.training.encoder import encode
from dcorlab.training.reports.common import CONTROL, UNTRAINED, picture

CLEAN, PENALIZED = "clean", "with the penalty"
_SHOWN_IMAGES = 8


@dataclass(frozen=True)
class Lineup:
    """The models by name, and the names in each arm. Attacks on an arm are crafted on its first model."""

    models: dict[str, PixelClassifier]
    members: list[str]
    controls: list[str]  # empty for existing models
    adversarial: list[str]

    @property
    def arms(self) -> dict[str, list[str]]:
        return {PENALIZED: self.members, CONTROL: self.controls} if self.controls else {"": self.members}

    @property
    def sources(self) -> dict[str, str]:
        return {name: (self.controls if name in self.controls else self.members)[0] for name in self.models}


@dataclass(frozen=True)
class AttackFindings:
    lineup: Lineup
    labels: LabelColumn
    features: dict[str, Tensor]
    clean: dict[str, Tensor]
    attacked: dict[Attack, AttackHits]
    groups: np.ndarray | None
    attacked_rows: np.ndarray
    examples: Gallery
    files: dict[str, bytes]

    def hits(self, attack: Attack | None, direct: bool = False) -> Mapping[str, Tensor]:
        """By model, on clean images if there is no attack."""
        if attack is None:
            return self.clean
        return self.attacked[attack].direct if direct else self.attacked[attack].transferred

    def mean(self, attack: Attack | None, names: Sequence[str], direct: bool = False) -> float:
        return torch.stack([self.hits(attack, direct)[name] for name in names]).double().mean().item()

    def accuracy(self, attack: Attack | None, name: str, direct: bool = False) -> Measurement:
        return share(self.hits(attack, direct)[name], self._groups(attack))

    def gain(self, attack: Attack | None, name: str, rival: str) -> Measurement:
        return share_difference(self.hits(attack)[name], self.hits(attack)[rival], self._groups(attack))

    def attack_effect(self, attack: Attack, name: str) -> Measurement:
        clean = self.clean[name][self.attacked_rows]
        return share_difference(self.hits(attack)[name], clean, self._groups(attack))

    def _groups(self, attack: Attack | None) -> np.ndarray | None:
        return self.groups if self.groups is None or attack is None else self.groups[self.attacked_rows]


def epsilon_scale(spec: RobustnessSpec, first: PixelClassifier) -> Tensor:
    """The pixels in one unit of ε, for all channels or for each."""
    return first.std if spec.epsilon_units == "normalized" else torch.ones_like(first.std[:1])


@torch.no_grad()
def attack_all(
    spec: RobustnessSpec, lineup: Lineup, batches: Batches, column: str, progress: Progress
) -> AttackFindings:
    labels, features, clean = batches.images.column(column), {}, {}
    for name, model in lineup.models.items():
        features[name], _, logits = encode(model.requires_grad_(False), batches.in_order())
        assert logits is not None
        clean[name] = logits.argmax(dim=1).cpu() == torch.tensor(labels.codes)

    scale = tuple(epsilon_scale(spec, lineup.models[lineup.members[0]]).flatten().tolist())
    attacks = [
        Attack(method, epsilon, scale, spec.pgd_steps, spec.pgd_step_size, spec.clip)
        for method in ("FGM", "PGD")
        for epsilon in sorted(set(spec.epsilons))
    ]
    # A plain random draw keeps the class shares of the clean row, so that the rows compare.
    chosen = np.random.default_rng(spec.seed).permutation(len(labels.codes))[: spec.attack_samples]
    rounds, done = len(attacks) * -(-len(chosen) * spec.processes // spec.batch_size), count(1)
    hits = score_attacks(
        {name: model.classify for name, model in lineup.models.items()},
        lineup.sources,
        attacks,
        ((batch.images, batch.labels[column]) for batch in batches.in_order(chosen)),
        spec.seed,
        lambda: progress(min(next(done) / rounds, 1)),
    )
    shown = next(batches.in_order(balanced_order(labels.codes, spec.seed)[:_SHOWN_IMAGES]))
    files: dict[str, bytes] = {}
    examples = _examples(lineup, attacks[-1], shown, column, labels.classes, files)
    return AttackFindings(
        lineup, labels, features, clean, hits, batches.images.groups, chosen, examples, files
    )


def _examples(
    lineup: Lineup,
    attack: Attack,
    batch: ImageBatch,
    column: str,
    classes: Sequence[str],
    files: dict[str, bytes],
) -> Gallery:
    """Each image, its perturbation, and each trained model's answer."""
    images, labels, models = batch.images, batch.labels[column], lineup.models
    crafted = {name: attack(models[name].classify, images, labels) for name in set(lineup.sources.values())}
    seen = {name: crafted[source] for name, source in lineup.sources.items() if name != UNTRAINED}
    guesses = {
        name: models[name].classify(attacked).argmax(dim=1).tolist() for name, attacked in seen.items()
    }
    magnified = 0.5 + (crafted[lineup.members[0]] - images) / (2 * attack.epsilon * max(attack.scale))
    rows = []
    for row, label in enumerate(labels.tolist()):
        pictures = [
            picture(files, f"attacks/{row}_clean.png", images[row]),
            picture(files, f"attacks/{row}_change.png", magnified[row]),
        ]
        for number, (name, attacked) in enumerate(seen.items()):
            guess, path = guesses[name][row], f"attacks/{row}_{number}.png"
            pictures.append(
                picture(
                    files,
                    path,
                    attacked[row],
                    in_words(classes[guess]),
                    "right" if guess == label else "wrong",
                )
            )
        rows.append(GalleryRow(label=in_words(classes[label]), pictures=pictures, category=classes[label]))
    return Gallery(
        title=f"Images under {attack}",
        caption="The attack is crafted on the first model; captions are the models' answers. The change is "
        "magnified to the full range.",
        columns=["original", "change", *seen],
        rows=rows,
        section="Examples",
    )
