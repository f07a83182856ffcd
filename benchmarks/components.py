"""IndependentComponents with its defaults beside scikit-learn's PCA and FastICA, on a test fifth of the rows.

python -m benchmarks.components --cifar10 cifar10.tar.gz   # the table
python -m benchmarks.components --time                     # 10,000 × 512
"""

import argparse
import sys
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
from sklearn.base import TransformerMixin
from sklearn.decomposition import PCA, FastICA
from sklearn.feature_selection import VarianceThreshold
from sklearn.model_selection import train_test_split
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import scale

from benchmarks import components_data, timing
from dcorlab.base.home import default_home
from dcorlab.components.estimator import IndependentComponents
from dcorlab.stats import dimension_dependence

COMPONENTS = 16


def methods(seed: int) -> dict[str, TransformerMixin]:
    return {
        "PCA": PCA(COMPONENTS, random_state=seed),
        # FastICA loses components if the first column is constant, as the digits' first pixel is.
        "FastICA": make_pipeline(VarianceThreshold(), FastICA(COMPONENTS, random_state=seed, max_iter=1000)),
        "IndependentComponents": IndependentComponents(COMPONENTS, random_state=seed),
    }


def figures(
    method: TransformerMixin,
    known: components_data.Labelled,
    asked: components_data.Labelled,
) -> list[float]:
    """Mean dCor², variance kept and kNN accuracy of a fitted method, on the rows `asked`."""
    (rows, labels), components = asked, method.transform(asked[0])
    lost = np.square(method.inverse_transform(components) - rows).sum()
    knn = KNeighborsClassifier(20, metric="cosine", weights=lambda distance: np.exp((1 - distance) / 0.07))
    return [
        dimension_dependence(scale(components.astype(float)).astype("f4")).mean().item(),
        1 - lost / np.square(rows - known[0].mean(axis=0)).sum(),
        knn.fit(method.transform(known[0]), known[1]).score(components, labels),
    ]


def print_rows(name: str, features: np.ndarray, labels: np.ndarray, seeds: list[int]) -> None:
    training, test, training_labels, test_labels = train_test_split(
        features, labels, test_size=0.2, random_state=0
    )
    found = defaultdict(list)
    for seed in seeds:
        for label, method in methods(seed).items():
            found[label].append(
                figures(method.fit(training), (training, training_labels), (test, test_labels))
            )
            print(name, seed, label, found[label][-1], file=sys.stderr, flush=True)
    for method, of_seeds in found.items():
        cells = [
            f"{np.mean(values):.{digits}f} [{min(values):.{digits}f}–{max(values):.{digits}f}]"
            for values, digits in zip(np.transpose(of_seeds), (4, 3, 3), strict=True)
        ]
        print(
            f"| {name}, {len(features):,} × {features.shape[1]} | {method} | {' | '.join(cells)} |",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cifar10", type=Path, help="an archive that holds train/CLASS/NUMBER.jpg")
    parser.add_argument("--cache", type=Path, default=default_home() / "cache" / "benchmarks")
    parser.add_argument("--data", nargs="+", default=["pictures", "sentences", "table"])
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--time", action="store_true", help="time one fit of the pictures' features instead")
    given = parser.parse_args()
    sources = {
        "pictures": lambda: components_data.pictures(given.cifar10),
        "sentences": components_data.sentences,
        "table": components_data.table,
    }
    print(timing.hardware())
    if given.time:
        features, labels = components_data.cached(given.cache / "pictures.npz", sources["pictures"])
        rows, start = np.random.default_rng(0).permutation(len(features))[:10_000], time.perf_counter()
        fitted = IndependentComponents(COMPONENTS, random_state=0).fit(features[rows], labels[rows])
        print(f"10,000 × 512 to {COMPONENTS}, with its report: {time.perf_counter() - start:.1f} s")
        print(fitted.report_)
        return
    print("| features | method | mean dCor² | variance kept | kNN accuracy |\n|---|---|---|---|---|")
    for name in given.data:
        print_rows(name, *components_data.cached(given.cache / f"{name}.npz", sources[name]), given.seeds)


if __name__ == "__main__":
    main()
