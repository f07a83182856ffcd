import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from safetensors import safe_open
from safetensors.torch import load_file
from scipy.special import logsumexp
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import scale
from timm.data import create_transform

from dcorlab.base.errors import InputError
from dcorlab.data.catalogue import BUILT_IN, open_dataset
from dcorlab.data.images.shapes4 import shapes4
from dcorlab.data.splits import random_parts
from dcorlab.jobs.context import JobContext
from dcorlab.models.backbones import load_backbone
from dcorlab.models.training_record import seen_among
from dcorlab.nn.encoder import Encoder
from dcorlab.specs.kinds import KINDS, parse_spec
from dcorlab.specs.train import TrainSpec
from dcorlab.training.batches import Batches
from dcorlab.training.reports.embedding import outrun_warnings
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


def expected_first_step(spec, folder):
    """The norm and the task's loss on the one batch of 64, from timm's network and the plain formulas."""
    network = load_backbone(spec["model"], num_classes=6).module.train()
    files = sorted((folder / "train").rglob("*.png"))
    pixels = torch.tensor(np.stack([Image.open(file) for file in files])).permute(0, 3, 1, 2) / 255
    features = network.forward_features((pixels - 0.5) / 0.25).mean(dim=(2, 3))
    classes = sorted({file.parent.name for file in files})
    labels = torch.tensor([classes.index(file.parent.name) for file in files])
    loss = (network.fc(features).logsumexp(dim=1) - network.fc(features)[range(64), labels]).mean()
    return features.norm(dim=1).mean().item(), loss.item()


def test_the_curves_hold_the_first_steps_own_figures(small_spec, small_folder, run_job):
    one_step = {
        "epochs": 1,
        "batch_size": 64,
        "augmentation": "none",
        "warmup_epochs": 0,
        "learning_rate": 0.02,
    }
    job = run_job({**small_spec, **one_step})
    first = {series.panel: series.y[0] for series in job.results["convergence"].series}
    assert (first["embedding_norm"], first["task_loss"]) == pytest.approx(
        expected_first_step(small_spec, small_folder), rel=1e-4
    )
    assert first["learning_rate"] == pytest.approx(0.01)  # half way down the cosine
    assert first["mean_dcor_sq"] == pytest.approx(job.summary["untrained"]["mean_dcor_sq"])


@pytest.mark.parametrize(
    "name",
    [pytest.param(n, marks=[pytest.mark.slow] * (not n.endswith("-tuned"))) for n in TrainSpec.presets],
)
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
    expected |= {"invariance_loss"} if preset.invariance_weight else set()
    expected |= {"backbone_mean_dcor_sq", "backbone_mean_abs_pearson"} if preset.control else set()
    assert panels == expected
    assert (job.summary["reconstruction_error"] is None) == (preset.game == "none")
    unchanged = job.results["correlation_before"].values == job.results["correlation_after"].values
    assert unchanged == preset.freeze_encoder
    if not preset.projection_dim:
        features = np.load(job.folder / "features" / "encoder" / "embedding.npz")["embeddings"]
        with np.errstate(invalid="ignore"):
            expected = np.nansum(oracle.each_dimension(features.astype(float))) / 64
        assert job.summary["mean_dcor_sq"] == pytest.approx(expected, abs=2e-3)


def test_the_control_and_the_untrained_network_are_what_runs_of_their_own_give(small_spec, run_job):
    job = run_job({**small_spec, "control": True, "game": "log", "projection_dim": 8, "task_weight": 3})
    baseline = run_job({**small_spec, "game": "none"})
    frozen = run_job({**small_spec, "game": "none", "freeze_encoder": True})
    control, alone = (
        load_file(each / "encoder.safetensors") for each in (job.folder / "control", baseline.folder)
    )
    assert all(torch.equal(control[name], alone[name]) for name in alone)
    assert job.summary["control"]["knn"] == baseline.summary["knn"]
    assert job.summary["untrained"]["knn"] == frozen.summary["knn"]

    gain = job.summary["knn"]["class"] - baseline.summary["knn"]["class"]
    assert job.results["gain"].to_frame().set_index("network").gain["control"] == pytest.approx(gain)
    assert f"class {100 * gain:z.1f} points" in job.results["verdict"].text.splitlines()[1]

    # The control has no head, so only the backbones compare.
    features = np.load(job.folder / "features" / "encoder" / "embedding.npz")["embeddings"]
    with np.errstate(invalid="ignore"):
        backbone = np.nansum(oracle.each_dimension(features.astype(float))) / 64
    table = job.results["dependence"].to_frame().groupby("of the").head(1).set_index("of the")
    assert (
        table.trained["backbone"] == job.summary["backbone_mean_dcor_sq"] == pytest.approx(backbone, abs=2e-3)
    )
    assert table.control["backbone"] == pytest.approx(baseline.summary["mean_dcor_sq"])
    assert np.isnan(table.control["projection head"]) and job.summary["control"]["mean_dcor_sq"] is None
    panels = {series.panel for series in job.results["convergence"].series if series.name == "control"}
    assert "backbone_mean_dcor_sq" in panels and not panels & {"mean_dcor_sq", "embedding_norm"}


def test_one_step_with_invariance_has_the_plain_formulas_losses(small_spec, run_job, monkeypatch):
    seen, load = [], Batches.from_step
    monkeypatch.setattr(
        Batches, "from_step", lambda *given: (seen.append(batch) or batch for batch in load(*given))
    )
    spec = {"epochs": 1, "batch_size": 64, "augmentation": "spin", "game": "log", "invariance_weight": 3}
    job = run_job({**small_spec, **spec, "control": True})
    first = {(each.name, each.panel): each.y[0] for each in job.results["convergence"].series}

    network = load_backbone(small_spec["model"], num_classes=6).module.train()
    features = network.forward_features(torch.cat(seen[0].views)).mean(dim=(2, 3))
    logits, labels = network.fc(features).detach().numpy(), np.tile(seen[0].labels["class"], 2)
    values = features.detach().double().numpy()
    one, other = np.split(values / np.sqrt(values.var(axis=0) + 1e-5), 2)
    cross_entropy = np.mean(logsumexp(logits, axis=1) - logits[range(128), labels])
    assert first["invariance_loss", "invariance_loss"] == pytest.approx(np.mean((one - other) ** 2), rel=1e-4)
    assert first["task_loss", "task_loss"] == pytest.approx(cross_entropy, rel=1e-4)
    assert first["control", "task_loss"] == pytest.approx(cross_entropy, rel=1e-4)
    assert ("control", "invariance_loss") not in first


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"game": "margin"}, "log or standardized"),
        ({"game": "log", "task": "simclr"}, "task: classification"),
        ({"game": "log", "augmentation": "none"}, "'invariance_weight' needs two different views"),
    ],
)
def test_invariance_is_refused_where_it_would_collapse_or_do_nothing(small_spec, settings, message):
    with pytest.raises(ValueError, match=message):
        parse_spec({**small_spec, "invariance_weight": 1, **settings})


def test_validation_leaves_the_held_out_images_unseen_and_the_export_knows_what_was_seen(
    small_spec, small_folder, run_job, job_cache
):
    job = run_job({**small_spec, "validation_fraction": 0.25, "seed": 3})
    evaluated = set(np.load(job.folder / "features" / "encoder" / "embedding.npz")["ids"])
    images = open_dataset("drawn", small_folder, job_cache)
    seen = seen_among(images, load_backbone("", weights=job.folder / "encoder.safetensors").trained_on)
    assert (len(seen), len(evaluated)) == (48, 16)
    assert seen | evaluated == set(images.split()[0].ids)
    assert "for tuning" in str(job.results["inputs"].rows)


def test_near_copies_of_training_images_are_not_held_out(small_spec, small_folder, run_job, tmp_path):
    folder = shutil.copytree(small_folder, tmp_path / "leaky")
    for file in sorted(folder.glob("train/*/*.png"))[::8]:
        (copy := folder / "test" / file.parent.name / f"copy{file.stem}.jpg").parent.mkdir(exist_ok=True)
        Image.open(file).save(copy, quality=98, subsampling=0)
    clean, leaky = (
        run_job({**small_spec, "dataset": str(each), "epochs": 1}) for each in (small_folder, folder)
    )
    ids = [np.load(job.folder / "features" / "encoder" / "embedding.npz")["ids"] for job in (clean, leaky)]
    assert ids[0].tolist() == ids[1].tolist()
    assert leaky.summary["knn"] == clean.summary["knn"]


def test_random_labels_of_copied_images_stay_at_chance(small_spec, small_folder, run_job, tmp_path):
    random = np.random.default_rng(0)
    for file in sorted(small_folder.rglob("*.png")):
        (folder := tmp_path / "copies" / random.choice(list("abcd"))).mkdir(parents=True, exist_ok=True)
        for copy in range(4):
            shutil.copy(file, folder / f"{file.stem}-{copy}.png")
    job = run_job({**small_spec, "dataset": str(tmp_path / "copies"), "epochs": 1, "k": 1})
    assert job.summary["knn"]["class"] < 0.55


def test_a_group_stays_on_one_side(small_spec, small_folder, run_job, job_cache, tmp_path):
    rows = ["file,class,scene"]
    for file in small_folder.rglob("*.png"):
        for copy in "ab":
            shutil.copy(file, tmp_path / f"{file.stem}{copy}.png")
            rows.append(f"{file.stem}{copy}.png,{file.parent.name},s{file.stem}")
    (tmp_path / "labels.csv").write_text("\n".join(rows))
    job = run_job({**small_spec, "dataset": str(tmp_path), "groups": "Scene", "epochs": 1})
    saved = np.load(job.folder / "features" / "encoder" / "embedding.npz")
    scenes, counts = np.unique([name[:-5] for name in saved["ids"]], return_counts=True)
    assert set(counts) == {2} and 8 <= len(scenes) <= 30
    assert list(job.summary["knn"]) == ["class"]
    once = saved["embeddings"][np.unique([name[:-5] for name in saved["ids"]], return_index=True)[1]]
    with np.errstate(invalid="ignore"):
        expected = np.nansum(oracle.each_dimension(once.astype(float))) / 64
    assert job.summary["mean_dcor_sq"] == pytest.approx(expected, abs=2e-3)


@pytest.mark.slow
def test_compiled_networks_train_alike(small_spec, run_job):
    graphs = []
    with torch.compiler.set_stance(force_backend=lambda graph, inputs: graphs.append(graph) or graph):
        compiled = run_job({**small_spec, "compile": True, "epochs": 1})
    assert len(graphs) >= 2
    plain = run_job({**small_spec, "epochs": 1})
    torch.testing.assert_close(*(load_file(job.folder / "encoder.safetensors") for job in (compiled, plain)))


@pytest.mark.slow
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


@pytest.mark.slow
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
        ({"control": True, "game": "none"}, "needs a 'game'"),
        ({"groups": "class", "label": "Class"}, "both learned and the 'groups'"),
        ({"processes": 3}, "must divide among 3 processes"),
        ({"processes": 2}, "torchrun --nproc-per-node 2"),
    ],
)
def test_a_bad_setting_is_named(small_spec, run_job, settings, message):
    with pytest.raises(ValueError, match=message):
        run_job({**small_spec, **settings})


@pytest.mark.parametrize("kind", ["train", "finetune", "robustness", "disentangle"])
def test_a_preset_that_names_no_built_in_dataset_says_that_it_needs_data(kind):
    for preset in KINDS[kind].spec.presets.values():
        assert preset.needs_own_data == (preset.get("dataset") not in BUILT_IN), preset.description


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
        ("log", 1.0, 0.43, True),
        ("margin", 1.0, 0.43, False),
    ],
)
def test_an_error_near_one_is_warned_of_when_dependence_remains(game, error, mean_dcor_sq, warns):
    summary = {"reconstruction_error": error, "mean_dcor_sq": mean_dcor_sq}
    warnings = outrun_warnings(TrainSpec(dataset="shapes4", game=game), summary)
    assert ["outrun the predictors" in warning for warning in warnings] == [True] * warns


@pytest.mark.slow
def test_predictors_that_learn_nothing_are_caught_by_r_squared_and_the_probe(small_spec, run_job):
    """Untaught predictors err by 1 plus their own variance. Ridge regression shows what is left."""
    few = {"dataset": "shapes4", "validation_fraction": 0.05, "samples": 64, "image_size": 16}
    job = run_job({**small_spec, **few, "game": "standardized", "predictor_learning_rate": 1e-9})
    features = np.load(job.folder / "features" / "encoder" / "embedding.npz")["embeddings"]
    scores = scale(features[:, features.std(axis=0) > 1e-6].astype(float))
    # On the probe's own rows: units that rarely fire make the error of one fifth twice that of another.
    fifths, errors = random_parts(np.arange(len(scores)), 5, 0), []
    for at in range(scores.shape[1]):
        others, own = np.delete(scores, at, 1), scores[:, at]
        ridge = Ridge(10).fit(others[fifths > 1], own[fifths > 1])
        errors.append(np.mean((ridge.predict(others) - own)[fifths == 0] ** 2))
    assert job.summary["reconstruction_error"] > 0.95
    assert job.summary["probe_error"] == pytest.approx(np.mean(errors), abs=0.1) and np.mean(errors) < 0.75
    assert any("outrun the predictors" in warning for warning in job.warnings)


@pytest.mark.parametrize("kind", ["train", "finetune", "robustness", "disentangle"])
def test_sentences_are_refused(kind, run_job, monkeypatch):
    sentences = replace(shapes4().select(range(8)), name="notes", source=None, texts=["a sentence"] * 8)
    monkeypatch.setattr(JobContext, "dataset", lambda self, name: sentences)
    models = {"models": ["convnet4:random"] * 2, "targets": "onehot"} if kind == "finetune" else {}
    with pytest.raises(InputError, match=f"notes holds text, and a {kind} job trains on pictures"):
        run_job({"kind": kind, "dataset": "notes", **models})
