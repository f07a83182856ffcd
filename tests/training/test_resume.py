import json
import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch import nn
from torch.testing import assert_close

from dcorlab import distance_correlation_sq
from dcorlab.base.errors import InputError
from dcorlab.data.images.pixels import View
from dcorlab.jobs.context import JobContext
from dcorlab.jobs.local import LocalHost, run
from dcorlab.jobs.training import Trainer
from dcorlab.specs.train import TrainSpec
from dcorlab.training.loop import History
from dcorlab.training.objective import Objective, loss_or_nan


class Killed(Exception):
    pass


def kill_at(fraction):
    def on_progress(done, message):
        if done > fraction:
            raise Killed

    return on_progress


def checkpoint(folder, name="training"):
    return torch.load(folder / "checkpoints" / f"{name}.pt")


def metrics(folder):
    return [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]


@pytest.mark.parametrize(
    "settings",
    [
        {"optimizer": "adamw"},
        {
            "optimizer": "lars",
            "task": "self-supervised",
            "game": "standardized",
            "augmentation": "byol",
            "predictor_batches": "fresh",
            "predictor_steps": 2,
            "projection_dim": 6,
        },
    ],
)
@pytest.mark.slow
def test_a_resumed_run_ends_exactly_as_an_undisturbed_one(small_spec, settings, run_job, job_cache, tmp_path):
    spec = {**small_spec, **settings, "batch_size": 4, "checkpoint_seconds": 0}
    undisturbed = run_job(spec)
    for fraction, saved_step in (0.38, 10), (0.6, 16):  # within an epoch of 16 steps, and at its end
        with pytest.raises(Killed):
            run(spec, tmp_path, cache=job_cache, on_progress=kill_at(fraction))
        assert checkpoint(tmp_path)["run"]["step"] == saved_step
    resumed = run_job(spec, tmp_path)

    assert_close(checkpoint(tmp_path)["networks"], checkpoint(undisturbed.folder)["networks"], atol=0, rtol=0)
    assert metrics(tmp_path) == metrics(undisturbed.folder)
    assert resumed.results == undisturbed.results


class Noisy(Objective):
    """Fits a line to noise from torch's generator, and can be made to fail at a step."""

    def __init__(self, trainer, bad_loss_at=None, bad_weights_at=None):
        super().__init__()
        torch.manual_seed(0)
        self.line = nn.Linear(1, 1)
        self.player = self.add_player("line", self.line, trainer.optimization())
        self.bad_loss_at, self.bad_weights_at = bad_loss_at, bad_weights_at

    def step(self, batch, clock):
        loss = self.player(torch.randn(4, 1)).square().mean()
        loss = loss * torch.nan if clock.step + 1 == self.bad_loss_at else loss
        self.player.descend(loss, clock)
        if clock.step + 1 == self.bad_weights_at:
            self.line.bias.data.fill_(torch.inf)
        return {"loss": loss}

    def evaluate(self):
        return {"held-out/loss": self.line(torch.ones(1)).square().item()}


@pytest.fixture
def start(small_spec, job_cache):
    """A trainer in a folder, with batches that make 16 steps an epoch."""

    def start(folder, on_progress=None, **settings):
        folder.mkdir(exist_ok=True)
        spec = TrainSpec(**{**small_spec, "batch_size": 4, "checkpoint_seconds": 0, **settings})
        trainer = Trainer(spec, JobContext(LocalHost(folder, job_cache, on_progress), torch.device("cpu")))
        return trainer, trainer.batches(trainer.split(trainer.context.dataset(spec.dataset))[0], View(8))

    return start


def test_several_runs_in_one_job_resume_with_their_own_curves(start, tmp_path):
    def job(folder, on_progress=None, **settings):
        trainer, batches = start(folder, on_progress, **settings)
        return [
            trainer.fit(Noisy(trainer), batches, name=name, span=span)
            for name, span in (("control", (0, 0.5)), ("real", (0.5, 1)))
        ]

    undisturbed = job(tmp_path / "undisturbed")
    # With rare checkpoints, an attempt reports points that the next must replace.
    for fraction, seconds in (0.2, 1000), (0.3, 0), (0.7, 1000), (0.7, 0), (0.95, 1000):
        with pytest.raises(Killed):
            job(tmp_path / "resumed", kill_at(fraction), checkpoint_seconds=seconds)

    assert job(tmp_path / "resumed") == undisturbed
    rows = metrics(tmp_path / "resumed")
    assert rows == metrics(tmp_path / "undisturbed")
    assert [row["step"] for row in rows] == [0, 10, 16, 26, 32, 33, 43, 49, 59, 65]
    assert set(rows[-1]) == {"step", "real/loss", "real held-out/loss"}
    assert json.loads((tmp_path / "resumed/provenance.json").read_text())["first_steps"] == {"real": 33}


@pytest.mark.parametrize(
    ("fault", "message"),
    [({"bad_loss_at": 19}, "loss became nan at step 19"), ({"bad_weights_at": 26}, "finite by step 26")],
)
def test_divergence_names_the_step_and_keeps_the_last_good_checkpoint(start, tmp_path, fault, message):
    trainer, batches = start(tmp_path)
    with pytest.raises(InputError, match=f"{message}.*'learning_rate'"):
        trainer.fit(Noisy(trainer, **fault), batches)
    kept = checkpoint(tmp_path)
    assert kept["run"]["step"] == 16
    assert all(tensor.isfinite().all() for tensor in kept["networks"].values())


def test_a_checkpoint_that_cannot_be_trusted_is_refused(start, small_folder, tmp_path):
    images = shutil.copytree(small_folder, tmp_path / "images")

    def train():
        trainer, batches = start(tmp_path, dataset=str(images))
        trainer.fit(Noisy(trainer), batches)

    train()
    file = tmp_path / "checkpoints" / "training.pt"
    Image.new("RGB", (40, 40)).save(next((images / "train").rglob("*.png")))
    with pytest.raises(InputError, match="dataset has changed"):
        train()
    torch.save({**checkpoint(tmp_path), "format": 4}, file)
    with pytest.raises(InputError, match="newer dcorlab"):
        train()
    file.write_bytes(file.read_bytes()[:500])
    with pytest.raises(InputError, match="damaged"):
        train()


def test_a_checkpoint_is_refused_under_other_settings_but_not_under_another_name(start, tmp_path):
    def train(**settings):
        trainer, batches = start(tmp_path, **settings)
        return trainer.fit(Noisy(trainer), batches)

    first = train()
    with pytest.raises(InputError, match="'margin' has changed"):
        train(margin=0.1)
    assert train(name="again", loader_workers=0) == first


def test_a_checkpoint_of_the_second_format_resumes_and_gains_an_origin(start, tmp_path):
    def train(folder, on_progress=None):
        trainer, batches = start(folder, on_progress)
        return trainer.fit(Noisy(trainer), batches)

    with pytest.raises(Killed):
        train(tmp_path, kill_at(0.6))
    old = checkpoint(tmp_path)
    del old["run"]["origin"]
    old["run"]["history"].append((16, {"stamp": 1.0}))
    torch.save({**old, "format": 2}, tmp_path / "checkpoints" / "training.pt")
    resumed = train(tmp_path)
    assert "stamp" in resumed.names and resumed.curve("loss") == train(tmp_path / "whole").curve("loss")
    assert checkpoint(tmp_path)["run"]["origin"]


def test_changed_starting_weights_or_targets_never_resume(small_spec, run_job, tmp_path):
    weights = run_job({**small_spec, "epochs": 1, "samples": 16}).folder / "encoder.safetensors"
    vectors = np.random.default_rng(0).normal(size=(6, 4))
    classes = ["bar", "circle", "cross", "ring", "square", "triangle"]
    np.savez(tmp_path / "targets.npz", embeddings=vectors, ids=classes)
    spec = {key: small_spec[key] for key in ("dataset", "device", "batch_size")}
    spec |= {"kind": "finetune", "models": [str(weights), "convnet4:random"], "checkpoint_seconds": 0}
    spec |= {"targets": str(tmp_path / "targets.npz"), "samples": 16, "epochs": 2}

    def attempt():
        run(spec, tmp_path / "out", cache=tmp_path / "cache", on_progress=kill_at(0.6))

    with pytest.raises(Killed):
        attempt()
    np.savez(tmp_path / "targets.npz", embeddings=vectors[::-1], ids=classes)
    with pytest.raises(InputError, match=r"targets\.npz"):
        attempt()
    np.savez(tmp_path / "targets.npz", embeddings=vectors, ids=classes)
    with safe_open(weights, "pt") as opened:
        metadata = opened.metadata()
    save_file({name: 2 * each for name, each in load_file(weights).items()}, weights, metadata)
    with pytest.raises(InputError, match=r"encoder\.safetensors"):
        attempt()


def test_the_last_epochs_mean_weighs_each_point_by_its_steps():
    points = [(10, {"loss": 9.0}), (12, {"loss": 9.0}), (22, {"loss": 2.0}), (24, {"loss": 8.0})]
    assert History(points, steps_per_epoch=12).last_epoch_mean("loss") == pytest.approx((10 * 2 + 2 * 8) / 12)


def test_a_statistic_of_diverged_features_becomes_a_nan_loss_but_other_errors_stay():
    finite = torch.arange(5.0)
    assert loss_or_nan(distance_correlation_sq, finite, finite) == pytest.approx(1)
    assert loss_or_nan(distance_correlation_sq, finite / 0, finite).isnan()
    with pytest.raises(InputError):
        loss_or_nan(distance_correlation_sq, finite[:4], finite)
