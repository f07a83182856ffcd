import json
import shutil

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from safetensors import safe_open
from safetensors.torch import load_file
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from timm.data import create_transform

from dcorlab.base.errors import InputError
from dcorlab.jobs.kinds.train._results import dependence_warnings
from dcorlab.models.backbones import load_backbone
from dcorlab.specs.kinds import parse_spec
from dcorlab.specs.train import TrainSpec
from dcorlab.training.encoder import Encoder
from tests.stats import oracle


def rebuilt_with_timm(folder):
    """The trained model and its transform, from the downloaded file alone."""
    file = folder / "encoder.safetensors"
    with safe_open(file, "pt") as opened:
        metadata = opened.metadata()
    model = timm.create_model(
        metadata["architecture"], checkpoint_path=file, **json.loads(metadata["model_args"])
    )
    return model.eval(), create_transform(**json.loads(metadata["preprocessing"]))


@torch.no_grad()
def features_of(model, transform, folder):
    files = sorted(folder.rglob("*.png"))
    inputs = torch.stack([transform(Image.open(file)) for file in files])
    features = model.forward_head(model.forward_features(inputs), pre_logits=True)
    return features.double().numpy(), [file.parent.name for file in files]


@pytest.mark.parametrize(
    "model",
    [
        {"model": "convnet4:random", "label": "Class"},
        {"model": "test_resnet:random", "image_size": 48, "task": "vicreg", "game": "none"},
        {"model": "test_vit:random", "image_size": 32},
    ],
)
def test_the_summary_is_what_timm_and_scikit_learn_find_in_the_saved_encoder(
    small_spec, small_folder, run_job, model
):
    job = run_job({**small_spec, **model})
    network, transform = rebuilt_with_timm(job.folder)
    bank, known = features_of(network, transform, small_folder / "train")
    queries, truth = features_of(network, transform, small_folder / "test")

    knn = KNeighborsClassifier(20, metric="cosine", weights=lambda distance: np.exp((1 - distance) / 0.07))
    probe = LogisticRegression(tol=1e-8, solver="newton-cg")
    spread = np.maximum(bank.std(axis=0), bank.std(axis=0).mean() / 10)
    with np.errstate(invalid="ignore"):
        each = oracle.each_dimension(queries)  # 0 / 0, which counts as 0, for a dimension with no spread
        pearson = np.nan_to_num(np.corrcoef(queries.T))[np.triu_indices(queries.shape[1], 1)]
    mean_dcor_sq = np.nansum(each) / queries.shape[1]

    assert job.summary["knn"]["class"] == pytest.approx(knn.fit(bank, known).score(queries, truth))
    assert job.summary["linear_probe"]["class"] == pytest.approx(
        probe.fit(bank / spread, known).score(queries / spread, truth)
    )
    assert job.summary["mean_dcor_sq"] == pytest.approx(mean_dcor_sq, abs=1e-3)
    assert job.summary["mean_abs_pearson"] == pytest.approx(np.abs(pearson).mean(), abs=1e-3)
    assert job.summary["embedding_norm"] == pytest.approx(np.linalg.norm(queries, axis=1).mean(), rel=1e-4)

    reloaded = load_backbone("", weights=job.folder / "encoder.safetensors")
    again, _ = features_of(reloaded.module, reloaded.preprocessing, small_folder / "test")
    np.testing.assert_allclose(again, queries, atol=1e-5)


@pytest.mark.parametrize("name", TrainSpec.presets)
def test_every_preset_runs_when_shrunk(name, small_spec, run_job):
    preset = parse_spec({"kind": "train", "preset": name})
    assert parse_spec(preset.model_dump()) == preset
    shrunk = {"image_size": 16, "label": None, "projection_hidden": 16, "epochs": 1, "samples": 16}
    shrunk |= {"learning_rate": 0.01, "predictor_learning_rate": 0.01}
    job = run_job({**small_spec, **shrunk, "preset": name, "projection_dim": preset.projection_dim and 8})

    panels = {series.panel for series in job.results["convergence"].series}
    expected = {"mean_dcor_sq", "mean_abs_pearson", "embedding_norm", "learning_rate"}
    expected |= {"task_loss"} if preset.task != "none" else set()
    expected |= {"reconstruction_error"} if preset.game != "none" else set()
    assert panels == expected
    assert (job.summary["reconstruction_error"] is None) == (preset.game == "none")
    unchanged = job.results["correlation_before"].values == job.results["correlation_after"].values
    assert unchanged == preset.freeze_encoder


def test_the_game_lowers_dependence_and_keeps_colour(run_job):
    short = {
        "kind": "train",
        "epochs": 4,
        "samples": 2000,
        "batch_size": 64,
        "image_size": 16,
        "device": "cpu",
    }
    short |= {"task_weight": 0.1, "dependence_samples": 500, "reference_samples": 1000}
    baseline = run_job({**short, "preset": "shapes4-baseline"}).summary
    adversarial = run_job({**short, "preset": "shapes4-adversarial"}).summary
    assert adversarial["mean_dcor_sq"] < baseline["mean_dcor_sq"]
    assert adversarial["knn"]["color"] > baseline["knn"]["color"] + 0.15
    assert min(baseline["knn"]["shape"], adversarial["knn"]["shape"]) > 0.5


def test_linear_evaluation_of_a_job_changes_its_classifier_alone(small_spec, run_job):
    pretrained = run_job({**small_spec, "task": "simclr", "game": "none"}).folder
    evaluated = run_job(
        {**small_spec, "model": str(pretrained), "game": "none", "freeze_encoder": True}
    ).folder
    before, after = (load_file(folder / "encoder.safetensors") for folder in (pretrained, evaluated))
    assert after.keys() - before.keys() == {"fc.weight", "fc.bias"}
    assert all(torch.equal(after[name], before[name]) for name in before)


def test_images_without_labels_can_be_trained_on_but_not_classified(
    small_spec, small_folder, run_job, tmp_path
):
    for file in small_folder.rglob("*.png"):
        shutil.copy(file, tmp_path)
    spec = {**small_spec, "dataset": str(tmp_path)}
    job = run_job({**spec, "task": "self-supervised", "game": "standardized"})
    assert job.summary["knn"] == {}
    assert 0 < job.summary["mean_dcor_sq"] < 1
    with pytest.raises(InputError, match="has no labels"):
        run_job(spec)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"batch_size": 128}, "64 training images, fewer than one batch of 128. Lower 'batch_size'"),
        ({"label": "clas"}, "no label column 'clas'. Did you mean 'class'"),
        ({"model": "convnet5:random"}, "Did you mean 'convnet4'"),
        ({"model": "test_vit:random", "image_size": 8}, "Change 'image_size'"),
        ({"optimizer": "sgd", "game": "raw", "learning_rate": 1000, "epochs": 8}, "Lower 'learning_rate'"),
        ({"projection_dim": 8192, "predictor_hidden": 32}, "2,147,483,648 weights.*'predictor_hidden'"),
        ({"task": "none", "game": "none"}, "nothing to learn"),
        ({"task": "simclr", "augmentation": "none"}, "two different views"),
        ({"task": "self-supervised", "game": "none"}, "collapses"),
        ({"processes": 3}, "must divide among 3 processes"),
        ({"processes": 2}, "torchrun --nproc-per-node 2"),
    ],
)
def test_a_bad_setting_is_named(small_spec, run_job, settings, message):
    with pytest.raises(ValueError, match=message):
        run_job({**small_spec, **settings})


def test_running_out_of_memory_names_the_settings(small_spec, run_job, monkeypatch):
    monkeypatch.setattr(Encoder, "forward", lambda self, images: torch.empty(2**60, dtype=torch.uint8))
    with pytest.raises(InputError, match=r"Out of memory on cpu.*'batch_size'"):
        run_job(small_spec)


@pytest.mark.parametrize(
    ("game", "error", "mean_dcor_sq", "warns"),
    [
        ("standardized", 1.27, 0.43, True),
        ("standardized", 1.0, 0.145, True),
        ("standardized", 0.945, 0.0035, False),
        ("standardized", 0.3, 0.43, False),
        ("margin", 1.0, 0.43, False),
    ],
)
def test_an_error_near_one_is_doubted_when_dependence_remains(game, error, mean_dcor_sq, warns):
    summary = {"reconstruction_error": error, "mean_dcor_sq": mean_dcor_sq}
    warnings = dependence_warnings(TrainSpec(dataset="shapes4", game=game), summary, torch.eye(4))
    assert ["outrun the predictors" in warning for warning in warnings] == [True] * warns


def test_constant_dimensions_are_reported():
    spec, summary = TrainSpec(dataset="shapes4"), {"reconstruction_error": 0.4, "mean_dcor_sq": 0.1}
    assert "1 of the 4 dimensions are constant" in dependence_warnings(spec, summary, torch.eye(3, 4))[0]
