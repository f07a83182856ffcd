import json

import numpy as np
import pytest
import torch
from scipy.stats import entropy

from dcorlab.training.health import embedding_health
from tests.stats import oracle


def test_the_figures_are_those_of_plain_formulas_as_python_numbers():
    z = oracle.dependent(40, 6)[0] + 3
    z[:, 0] = 2
    centred = z - z.mean(axis=0)
    expected = {
        "effective_rank": np.exp(entropy(np.linalg.svd(centred, compute_uv=False))),
        "max_rank": 6,
        "spread": np.linalg.norm(centred) / 40**0.5,
        "norm": np.linalg.norm(z) / 40**0.5,
        "dead_dimensions": 1,
        "mean_abs_pearson": (np.abs(np.corrcoef(z[:, 1:].T)).sum() - 5) / 30,
        "mean_dcor_sq": np.sum(oracle.each_dimension(z[:, 1:])) / 6,
    }
    assert json.loads(json.dumps(embedding_health(z))) == pytest.approx(expected)
    with torch.autocast("cpu", torch.bfloat16):
        found = embedding_health(torch.tensor(z, dtype=torch.float32).view(40, 2, 3).requires_grad_())
    assert found == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("z", [torch.full((8, 4), torch.nan), torch.rand(3, 4), torch.empty(0, 4)])
def test_a_diverged_or_short_batch_stops_no_run(z):
    found = embedding_health(z)
    assert found.keys() == embedding_health(torch.eye(4).half()).keys() and np.isnan(found["spread"])
