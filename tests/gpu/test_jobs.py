"""Every kind of job runs on the simulated GPU, and seldom waits for it."""

import json

import pytest

from dcorlab.jobs.local import run
from dcorlab.specs.kinds import KINDS

TWO = ["convnet4:random"] * 2
MOST_WAITS = 1000


@pytest.fixture
def specs(small_spec, robustness, disentangle):
    on_pictures = {"dataset": small_spec["dataset"], "models": TWO, "samples": 24}
    one = {**on_pictures, "models": TWO[:1]}
    return {
        "compare": on_pictures,
        "information": {**on_pictures, "targets": "onehot", "other_targets": [], "other_poolings": ["max"]},
        "gradcam": {**on_pictures, "targets": "onehot", "images": 2},
        "neighbors": {**on_pictures, "k": 3},
        "dependence": {**one, "layer": "layer1", "hidden": 1, "samples": 30},
        "diff": {**on_pictures, "k": 3},
        "components": {**one, "samples": None, "n_components": 2, "max_epochs": 1},
        "train": {**small_spec, "epochs": 1, "image_size": 16},
        "finetune": {
            "dataset": small_spec["dataset"],
            "models": TWO,
            "targets": "onehot",
            "epochs": 1,
            "images": 1,
            "batch_size": 16,
        },
        "robustness": robustness,
        "disentangle": disentangle,
    }


@pytest.mark.filterwarnings("ignore:.*pin_memory")
@pytest.mark.parametrize(
    "kind", [kind for kind in KINDS if kind != "extract"]
)  # that is a part of the others
def test_a_job_runs_with_few_waits(gpu, specs, kind, tmp_path):
    report = run({**specs[kind], "kind": kind, "device": "gpu"}, tmp_path / "out", cache=tmp_path / "cache")
    assert json.loads((report.folder / "provenance.json").read_text())["device"] == "simulated GPU"
    assert 0 < gpu.waits.total() <= MOST_WAITS, gpu.waits.most_common(5)
