"""Each model's most useful partner, from the probes' held-out predictions. No pair needs a fit of its own."""

from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from dcorlab.results import Measurement
from dcorlab.stats.probes import Probes
from dcorlab.stats.ridge import Fit

_SKETCH = 16


@dataclass(frozen=True)
class Partner:
    name: str
    gain: Measurement  # of blending the two models' predictions, over the model's own


class Partners:
    """Keeps each model's predictions in `folder`, and in memory only a sketch of them."""

    def __init__(self, probes: Probes, folder: Path) -> None:
        self._probes, self._folder = probes, folder
        self._mean, width = probes.wanted.mean(dim=0), probes.wanted.shape[1]
        random = torch.Generator().manual_seed(0)
        self._axes = torch.linalg.qr(torch.randn(width, min(width, _SKETCH), generator=random).double()).Q
        self._sketches: dict[str, Tensor] = {}

    def add(self, name: str, fit: Fit) -> None:
        self._sketches[name] = self._sketch(fit.predictions)
        torch.save([fit.predictions, fit.errors], self._file(name))

    def fit(self, name: str) -> Fit:
        return Fit(*torch.load(self._file(name), weights_only=True))

    def most_useful(self) -> dict[str, Partner]:
        """By the squared error of the best blend. Each interval allows for the choice among the others."""
        names, probes = list(self._sketches), self._probes
        sketches = torch.stack(list(self._sketches.values()))
        products, agreement = (
            (sketches @ sketches.T).double(),
            (sketches @ self._sketch(probes.wanted)).double(),
        )
        products += 1e-5 * products.diagonal().mean().clamp(min=1e-30) * torch.eye(len(names))
        pairs = torch.cartesian_prod(*[torch.arange(len(names))] * 2).view(len(names), len(names), 2)
        found = {}
        for at, name in enumerate(names):
            others = pairs[at, torch.arange(len(names)) != at]
            weights = torch.linalg.solve(products[others[:, :, None], others[:, None]], agreement[others])
            best = int((weights * agreement[others]).sum(dim=1).argmax())
            partner = names[others[best, 1]]
            own, other = self.fit(name), self.fit(partner)
            blend = weights[best, 0] * (own.predictions - self._mean)
            blend += weights[best, 1] * (other.predictions - self._mean) + self._mean
            change = probes.merits(Fit(blend, own.errors)) - probes.merits(own)
            found[name] = Partner(partner, Measurement(*probes.difference(change, 1 - 0.05 / len(others))))
        return found

    def _sketch(self, predictions: Tensor) -> Tensor:
        return ((predictions - self._mean) @ self._axes).flatten().float()

    def _file(self, name: str) -> Path:
        return self._folder / f"{list(self._sketches).index(name)}.pt"
