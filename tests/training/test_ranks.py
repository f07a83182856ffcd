"""Two processes must make the same update as one: the DC terms see the whole batch, not a rank's half."""

import json

import pytest
import torch
from torch.testing import assert_close

from dcorlab.jobs.local import run
from tests.training import ranks
from tests.training.test_distributed import torchrun

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def two_ranks(robustness, disentangle, tmp_path_factory):
    step = {"batch_size": 48, "optimizer": "sgd", "learning_rate": 0.1, "dcor_weight": 5.0}
    specs = {
        "alternating": {**robustness, **step},
        "responses": {**robustness, **step, "dcor_on": "responses", "adversarial_control": True},
        "block": {**robustness, **step, "optimizer": "bsg", "learning_rate": 0.01},
        "disentangle": {**disentangle, **step, "residual_noise": 0.0, "attributes": ["Shape"]},
        "invariance": {
            **{name: robustness[name] for name in ("dataset", "label", "device", "epochs", "model")},
            **{"kind": "train", "game": "log", "augmentation": "spin", "invariance_weight": 2},
            **{"batch_size": 48, "optimizer": "sgd", "learning_rate": 0.1},
        },
        "finetune": {
            **{name: robustness[name] for name in ("dataset", "label", "device", "epochs")},
            "kind": "finetune",
            "models": ["convnet4:random"] * 2,
            "targets": "onehot",
            "batch_size": 48,
            "learning_rate": 0.001,
            "images": 1,
        },
    }
    folder = tmp_path_factory.mktemp("ranks")
    (folder / "specs.json").write_text(json.dumps({name: {**s, "processes": 2} for name, s in specs.items()}))
    torchrun(ranks.__file__, folder, home=folder)
    return specs, folder


@pytest.fixture
def float64():
    torch.set_default_dtype(torch.float64)
    yield
    torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize(
    ("case", "fit"),
    [
        ("alternating", "training"),
        ("responses", "training"),
        ("block", "training"),
        ("disentangle", "with-DC"),
        ("invariance", "training"),
        ("finetune", "finetuned"),
    ],
)
def test_two_ranks_train_as_one(two_ranks, float64, tmp_path, case, fit):
    specs, folder = two_ranks
    run(specs[case], tmp_path, cache=folder / "cache")
    one, two = (
        torch.load(each / "checkpoints" / f"{fit}.pt")["networks"] for each in (tmp_path, folder / case)
    )
    assert_close(two, one, rtol=1e-5, atol=1e-6)
