"""What the loop trains: squared error plus the adversarial loss, until validation rows stop improving."""

import itertools
from collections.abc import Iterator, Mapping
from copy import deepcopy
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from dcorlab.components.network import Autoencoder
from dcorlab.nn.dependence_game import DependenceGame, standardize
from dcorlab.stats import dimension_dependence
from dcorlab.training.objective import Clock, Objective
from dcorlab.training.optimizers import Optimization

FEWEST_FOR_DCOR = 5

_BATCH_SIZE, _MOST_NOISE = 128, 0.3
_AUTOENCODER = Optimization("adamw", 1e-3, weight_decay=0.01, momentum=0.5, mixed_precision=False)
_PREDICTORS = Optimization("adamw", 2e-2, weight_decay=0.1, momentum=0.5, mixed_precision=False)
_PREDICTOR_HIDDEN = 16
# In the score that training stops on, this much of the variance is worth a mean dCor² of 1.
_DCOR_WORTH = 10.0
_LEAST_GAIN, _PATIENCE, _COOLING = 0.002, 4, 5  # the last two in epochs


@dataclass
class RowBatches:
    """Random batches of rows that are on the device. An epoch is about 16 passes, and at most 100 steps.

    Some of each column's variance is replaced by noise, more for few rows: the predictors would otherwise
    learn the rows by heart, and the encoder would make only those independent.
    """

    rows: Tensor
    seed: int
    fingerprint: str = ""

    def __post_init__(self) -> None:
        self.device = self.rows.device

    def __len__(self) -> int:
        return min(max(len(self.rows) // 8, 2), 100)

    def from_step(self, step: int) -> Iterator[Tensor]:
        noise = min((self.rows.shape[1] / len(self.rows)) ** 0.5, _MOST_NOISE)
        deviations = noise * self.rows.std(dim=0)
        for number in itertools.count(step):
            random = np.random.default_rng([self.seed, number])
            chosen = random.choice(len(self.rows), min(_BATCH_SIZE, len(self.rows)), replace=False)
            batch = self.rows[torch.from_numpy(chosen).to(self.device, non_blocking=True)]
            yield (1 - noise**2) ** 0.5 * batch + deviations * torch.randn_like(batch)


class ValidationRows(NamedTuple):
    """Rows that are not trained on. `beyond` is their mean square outside the principal axes."""

    coordinates: Tensor
    groups: np.ndarray
    beyond: float


class ComponentsObjective(Objective):
    """The rate is constant while the validation score falls, and then cools to zero, so that it settles.

    `best` ends as the autoencoder with the lowest score. With a `weight` of 0 there is no adversarial loss.
    """

    best_score: Tensor
    epochs_done: Tensor
    last_gain: Tensor  # the epoch after which the score last fell clearly
    cools_from: Tensor

    def __init__(
        self, autoencoder: Autoencoder, scales: Tensor, validation: ValidationRows, weight: float, epochs: int
    ) -> None:
        super().__init__()
        count = autoencoder.encoder.linear.out_features
        self.autoencoder, self.best = autoencoder, deepcopy(autoencoder)
        self._player = self.add_player("autoencoder", autoencoder, _AUTOENCODER)
        self._validation, self._weight = validation, weight if count > 1 else 0.0
        self._scales = scales.float()  # in units of the features' total spread
        if self._weight:
            self.game = DependenceGame(count, hidden=_PREDICTOR_HIDDEN, magnitudes=True).to(scales.device)
            self._predictors = self.add_player("predictors", self.game, _PREDICTORS)
        self._cooling = min(_COOLING, epochs)
        # On the CPU, since every step reads them.
        self.register_buffer("best_score", torch.tensor(torch.inf))
        self.register_buffer("epochs_done", torch.tensor(-1))
        self.register_buffer("last_gain", torch.tensor(0))
        self.register_buffer("cools_from", torch.tensor(epochs - self._cooling))

    @property
    def has_converged(self) -> bool:
        return int(self.cools_from - self.last_gain) >= _PATIENCE

    def stops_early(self) -> bool:
        return int(self.epochs_done - self.cools_from) >= self._cooling

    def step(self, batch: Tensor, clock: Clock) -> Mapping[str, Tensor]:
        cooled = max(clock.step - int(self.cools_from) * clock.steps_per_epoch, 0)
        clock = Clock(cooled, clock.steps_per_epoch, self._cooling)
        codes, rebuilt = self._player(batch)
        scalars = {"squared_error": (loss := self._squared(rebuilt - batch))}
        if self._weight:
            self._predictors.descend(self._predictors(codes), clock)
            adversarial, scalars["reconstruction_error"] = self.game.encoder_loss(codes)
            loss = loss + self._weight * adversarial
        self._player.descend(loss, clock)
        return scalars

    def evaluate(self) -> Mapping[str, float]:
        rows, groups, beyond = self._validation
        codes, rebuilt = self.autoencoder(rows)
        score = self._squared(rebuilt - rows).item() + beyond
        figures = {"variance_kept": 1 - score / max(self._squared(rows).item() + beyond, 1e-30)}
        if codes.shape[1] > 1 and len(np.unique(groups)) >= FEWEST_FOR_DCOR:
            figures["mean_dcor_sq"] = dimension_dependence(standardize(codes), groups=groups).mean().item()
            score += _DCOR_WORTH * max(figures["mean_dcor_sq"], 0) * bool(self._weight)
        self._take_stock(score)
        return figures

    def _take_stock(self, score: float) -> None:
        self.epochs_done += 1
        if self.epochs_done <= self.cools_from:
            if score < self.best_score - _LEAST_GAIN:
                self.last_gain.copy_(self.epochs_done)
            elif self.epochs_done - self.last_gain >= _PATIENCE:
                self.cools_from.copy_(self.epochs_done)
        if score < self.best_score:
            self.best_score.fill_(score)
            self.best.load_state_dict(self.autoencoder.state_dict())

    def _squared(self, coordinates: Tensor) -> Tensor:
        return (coordinates * self._scales).square().sum(dim=1).mean()
