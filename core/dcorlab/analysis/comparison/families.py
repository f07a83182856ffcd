"""The families that many models fall into, and their picture."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.cluster import hierarchy
from scipy.spatial.distance import squareform
from torch import Tensor

from dcorlab.results import Cell, Curves, Series

_MOST_CLUSTERS = 8


@dataclass(frozen=True)
class Families:
    """Average-linkage clusters of a model-by-model map."""

    distances: np.ndarray
    order: list[int]  # similar models stand side by side
    clusters: list[list[int]]  # in that order

    @classmethod
    def of(cls, similarities: Tensor) -> "Families":
        # For a cosine, such as dCor² or CKA, this is the distance between two normalized geometries.
        distances = (
            (2 - (similarities + similarities.T)).clamp(min=0).sqrt().fill_diagonal_(0).double().numpy()
        )
        tree = hierarchy.linkage(squareform(distances), "average", optimal_ordering=True)
        order = hierarchy.leaves_list(tree).tolist()
        gaps = np.diff(tree[-_MOST_CLUSTERS:, 2])[::-1]  # the first is the one that leaves two clusters
        numbers = hierarchy.fcluster(tree, 2 + gaps.argmax() if len(gaps) else 1, "maxclust")
        clusters = [[row for row in order if numbers[row] == each] for each in dict.fromkeys(numbers[order])]
        return cls(distances, order, clusters)

    def picture(self, names: Sequence[str], method: dict[str, Cell]) -> Curves:
        """Classical multidimensional scaling: the plane that keeps the distances best."""
        centring = np.eye(len(names)) - 1 / len(names)
        spreads, axes = np.linalg.eigh(-centring @ self.distances**2 @ centring / 2)
        spreads, axes = spreads[::-1].clip(min=0), axes[:, :-3:-1]
        points = axes * np.sign(axes[np.abs(axes).argmax(axis=0), [0, 1]]) * np.sqrt(spreads[:2])
        shares = spreads[:2] / max(spreads.sum(), 1e-300)
        return Curves(
            title="The models in two dimensions",
            caption=f"Near models are alike. The plane holds {shares.sum():.0%} of their spread, so "
            "check a pair in the map. Colours are clusters, which describe the map and are not a test.",
            method=method | {"scaling": "classical, of √(2 − 2 · similarity)", "clusters": "average linkage"},
            style="points",
            x_title=f"First axis ({shares[0]:.0%})",
            y_title=f"Second axis ({shares[1]:.0%})",
            series=[
                Series(
                    name=f"cluster {number}",
                    x=points[rows, 0].tolist(),
                    y=points[rows, 1].tolist(),
                    labels=[names[row] for row in rows],
                )
                for number, rows in enumerate(self.clusters, start=1)
            ],
        )
