import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

from dcorlab.analysis.probe import linear_probe


@pytest.mark.parametrize("noise", [0, 0.1, 3], ids=["separable", "correlated", "overlapping"])
def test_the_probe_is_logistic_regression(noise):
    random, labels = np.random.default_rng(0), np.arange(100) % 4
    hidden = np.eye(4)[labels] + noise * random.normal(size=(100, 4))
    features = 50 + hidden @ random.normal(size=(4, 64)) + noise * random.normal(size=(100, 64))
    scaled = StandardScaler().fit_transform(features)
    expected = LogisticRegression(tol=1e-10, max_iter=1000).fit(scaled, labels).predict_proba(scaled)
    inputs = torch.tensor(features, dtype=torch.float32)
    found = linear_probe(inputs, torch.tensor(labels), 4)(inputs).softmax(dim=1)
    np.testing.assert_allclose(found, expected, atol=2e-3)
