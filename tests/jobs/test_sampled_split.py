"""A job's sample keeps both queries and voters of every class."""

import numpy as np
import pytest

import dcorlab
from dcorlab.analysis.neighbors import find_neighbors


@pytest.mark.parametrize("samples", [45, 150])
def test_neighbors_at_the_seed_of_the_split(tmp_path, samples):
    labels = np.repeat([0, 1, 2], [350, 75, 75])
    features = np.random.default_rng(0).normal(size=(500, 8)) + 9 * np.eye(8)[labels]
    np.savez(tmp_path / "a.npz", x=features, label=labels)
    spec = {"kind": "neighbors", "models": [str(tmp_path / "a.npz")], "samples": samples, "k": 3}
    job = dcorlab.run(spec, tmp_path / "out", cache=tmp_path / "cache")
    for report in (job, find_neighbors(features, labels, samples=samples, k=3)):
        assert list(report.summary["knn"].values()) == [{"label": 1.0}]
        assert report.results["accuracy"].method["queries"].startswith("held-out")
