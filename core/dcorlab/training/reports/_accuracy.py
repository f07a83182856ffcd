"""Held-out accuracy of several networks' features on every label column."""

from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from dcorlab.analysis.neighbors.search import knn_predict
from dcorlab.analysis.probe import linear_probe
from dcorlab.analysis.shares import commonest_share, share, share_difference
from dcorlab.data.samples import Samples
from dcorlab.results import Bars, Cell, Measurement, Table
from dcorlab.training.reports.common import TRAINED, UNTRAINED
from dcorlab.training.reports.wording import ONE_SEED

# By network, then by label: whether each labelled held-out image was read rightly.
_Hits = dict[str, dict[str, Tensor]]


@dataclass
class Accuracies:
    k: int
    held_out: Samples
    references: Samples
    _knn: _Hits = field(default_factory=dict)
    _probe: _Hits = field(default_factory=dict)

    def add(self, network: str, queries: Tensor, bank: Tensor) -> dict[str, dict[str, float]]:
        """Score a network's features of the held-out images and the references. Returns its summary."""
        knn, probe = self._knn.setdefault(network, {}), self._probe.setdefault(network, {})
        for name, column in self.held_out.labels.items():
            known = torch.tensor(self.references.labels[name].codes, device=bank.device)
            if (column.codes >= 0).any() and (known >= 0).any():
                knn[name] = self.hits(knn_predict(queries, bank, known, self.k), name)
                classifier = linear_probe(bank[known >= 0], known[known >= 0], len(column.classes))
                probe[name] = self.hits(classifier(queries).argmax(dim=1), name)
        return {
            key: {name: each.double().mean().item() for name, each in hits.items()}
            for key, hits in (("knn", knn), ("linear_probe", probe))
        }

    def hits(self, predictions: Tensor, label: str) -> Tensor:
        truth = torch.tensor(self.held_out.labels[label].codes)
        return (predictions.cpu() == truth)[truth >= 0]

    def gains(self, rival: str) -> dict[str, Measurement]:
        """By label, the trained network's kNN accuracy minus the rival's."""
        return {
            name: share_difference(hits, self._knn[rival][name], self._groups(name))
            for name, hits in self._knn[TRAINED].items()
        }

    def table(self, trained_on: str | None) -> Table:
        rows: list[list[Cell]] = []
        for name in self._knn[TRAINED]:
            truth, scores = self.held_out.labels[name].codes, (self._knn, self._probe)
            trained = [self._share(hits, TRAINED, name) for hits in scores]
            untrained = [self._share(hits, UNTRAINED, name).value for hits in scores]
            rows.append([name, name == trained_on, *trained, commonest_share(truth[truth >= 0]), *untrained])
        return Table(
            title="Accuracy on each label",
            caption="High accuracy on a label that was not trained on means that the backbone kept it. "
            + ONE_SEED,
            method=self._method,
            section="Accuracy",
            columns=[
                *("label", "trained on", "kNN", "linear probe"),
                *("largest class", "untrained kNN", "untrained probe"),
            ],
            rows=rows,
            bars=Bars(label="label", value="kNN"),
            named_ends=True,
        )

    def gain_table(self) -> Table:
        gains = {rival: self.gains(rival) for rival in self._knn if rival != TRAINED}
        return Table(
            title="What training gained and lost",
            caption="The gain is the trained network's kNN accuracy minus this one's, on the same images. "
            "The untrained network has the weights that training began from.",
            method=self._method,
            columns=["label", "network", "kNN", "gain"],
            rows=[
                [name, network, self._share(self._knn, network, name), gains.get(network, {}).get(name)]
                for name in self._knn[TRAINED]
                for network in self._knn
            ],
            bars=Bars(label="label", value="kNN", group="network"),
        )

    @property
    def _method(self) -> dict[str, Cell]:
        knn = f"weighted cosine, k={self.k}"
        return {"held out": len(self.held_out), "references": len(self.references), "kNN": knn}

    def _share(self, hits: _Hits, network: str, label: str) -> Measurement:
        return share(hits[network][label], self._groups(label))

    def _groups(self, label: str) -> np.ndarray | None:
        groups = self.held_out.groups
        return None if groups is None else groups[self.held_out.labels[label].codes >= 0]
