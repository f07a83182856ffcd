import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

from dcorlab.jobs.local import run
from tests.training import ranks
from tests.training.test_resume import Killed, kill_at, metrics

CASES = {
    "classifier": {"game": "none"},
    "margin": {"game": "margin", "margin": 1.0},
    "pure-game": {"task": "none", "game": "standardized", "projection_dim": 6, "predict_magnitudes": True},
    "self-supervised": {
        "task": "self-supervised",
        "game": "standardized",
        "augmentation": "byol",
        "predictor_batches": "fresh",
        "predictor_steps": 2,
    },
    "simclr": {"task": "simclr", "game": "none", "projection_dim": 6},
    "vicreg": {"task": "vicreg", "game": "none"},
}


def torchrun(*arguments, home):
    command = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    environment = {**os.environ, "DCORLAB_HOME": str(home), "OMP_NUM_THREADS": "1"}
    done = subprocess.run(
        [*command, "--nproc-per-node=2", *map(str, arguments)],
        env=environment,
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stderr


def final(folder):
    return torch.load(folder / "checkpoints" / "training.pt")


@pytest.fixture(scope="module")
def two_ranks(small_folder, tmp_path_factory):
    """Each case's spec, and a folder of what two gloo ranks made of it in a single step of SGD."""
    shared = {"kind": "train", "dataset": str(small_folder), "model": "convnet4:random", "device": "cpu"}
    one_step = {"epochs": 1, "samples": 16, "batch_size": 16, "optimizer": "sgd", "weight_decay": 0}
    specs = {name: {**shared, **one_step, "projection_hidden": 16, **case} for name, case in CASES.items()}
    folder = tmp_path_factory.mktemp("ranks")
    (folder / "specs.json").write_text(json.dumps(specs))
    torchrun(ranks.__file__, folder, home=folder)
    return specs, folder


@pytest.fixture
def float64():
    """In float32, rounding flips a ReLU here and there, which would hide a small true difference."""
    torch.set_default_dtype(torch.float64)
    yield
    torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize("case", CASES)
@pytest.mark.slow
def test_two_ranks_have_the_losses_and_gradients_of_one(two_ranks, run_job, float64, case):
    specs, folder = two_ranks
    together, alone = final(folder / case), final(run_job(specs[case]).folder)
    assert json.loads((folder / case / "provenance.json").read_text())["processes"] == 2
    assert together["run"]["history"][-1][1] == pytest.approx(alone["run"]["history"][-1][1], rel=1e-6)
    assert_close(together["networks"], alone["networks"], atol=1e-10, rtol=1e-9)

    for player in alone["optimizers"]:
        # After one step, SGD's momentum is the gradient.
        ours, expected = (
            torch.cat(
                [state["momentum_buffer"].flatten() for state in run["optimizers"][player]["state"].values()]
            )
            for run in (together, alone)
        )
        assert (ours - expected).norm() < 1e-9 * expected.norm()


@pytest.mark.slow
def test_gradients_averaged_by_hand_equal_those_of_one_process(two_ranks, float64):
    for rank in 0, 1:
        assert_close(torch.load(two_ranks[1] / f"gradient-{rank}.pt"), ranks.gradient_by_hand())


@pytest.mark.slow
def test_torchrun_resumes_through_the_command_line_what_one_process_began(small_spec, run_job, tmp_path):
    spec = {**small_spec, "optimizer": "sgd", "learning_rate": 0.01, "checkpoint_seconds": 0}
    out = tmp_path / "out"
    with pytest.raises(Killed):
        run(spec, out, cache=tmp_path / "cache", on_progress=kill_at(0.6))
    (tmp_path / "spec.json").write_text(json.dumps({**spec, "processes": 2}))
    program = Path(sys.executable).with_name("dcorlab")
    torchrun("--no-python", program, "run", tmp_path / "spec.json", "--out", out, home=tmp_path)

    alone = run_job(spec)
    assert_close(final(out)["networks"], final(alone.folder)["networks"], atol=1e-3, rtol=1e-3)
    assert [row["step"] for row in metrics(out)] == [0, 4, 8]
    assert json.loads((out / "results.json").read_text()).keys() == alone.results.keys()
