import re

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file
from scipy.stats import binomtest
from torch.nn.functional import cross_entropy
from torch.testing import assert_close

from dcorlab.base.errors import InputError
from dcorlab.data.catalogue import open_dataset
from dcorlab.jobs.local import run
from dcorlab.models.backbones import load_backbone
from dcorlab.specs.kinds import parse_spec
from tests.stats import oracle
from tests.training.test_resume import Killed, kill_at

ATTACKS = {"epsilons": [0.02, 0.25], "pgd_steps": 8, "attack_samples": 40}


@pytest.fixture(scope="module")
def trained(robustness, job_cache, tmp_path_factory):
    spec = {
        **robustness,
        **ATTACKS,
        "epochs": 12,
        "optimizer": "adamw",
        "learning_rate": 0.01,
        "dcor_weight": 3,
    }
    return run(spec, tmp_path_factory.mktemp("trained"), cache=job_cache)


def weights(job, name):
    return load_file(job.folder / "models" / f"{name}.safetensors")


def features(job, name):
    return np.load(job.folder / "features" / name / "embedding.npz")["embeddings"]


def accuracies(job):
    return job.results["transfer"].to_frame().set_index(["attack", "model"])


def test_the_term_lowers_held_out_dependence_and_the_summary_matches_the_saved_features(trained):
    first, second, control = (features(trained, name) for name in ("model_1", "model_2", "control_2"))
    assert len(first) == 40
    assert trained.summary["dcor_sq"] == pytest.approx(oracle.dcor_sq(first, second), abs=1e-4)
    assert trained.summary["baseline_dcor_sq"] == pytest.approx(oracle.dcor_sq(first, control), abs=1e-4)
    assert trained.summary["dcor_sq"] < trained.summary["baseline_dcor_sq"] - 0.15

    heatmap = trained.results["correlation"]
    expected = np.corrcoef(first[:, int(heatmap.rows[1])], second[:, int(heatmap.columns[2])])[0, 1]
    assert heatmap.values[1][2] == pytest.approx(expected, abs=1e-3)


def test_pgd_defeats_each_model_directly_and_accuracies_have_wilson_intervals(trained):
    table = accuracies(trained)
    assert table.loc["clean", "model 1"].accuracy >= 0.85
    assert (table.loc["PGD 0.25"].direct <= 0.05).all()
    row = table.loc["PGD 0.02", "model 1"]
    assert row.accuracy == row.direct
    assert (row.low, row.high) == pytest.approx(
        binomtest(round(40 * row.accuracy), 40).proportion_ci(method="wilson")
    )
    assert "transfer only" in trained.results["transfer"].caption
    assert trained.results["transfer"].method["epsilon units"].startswith("pixel")


def test_the_pictures_are_attacked_within_epsilon(trained):
    for row in trained.results["examples"].rows:
        clean, _, attacked, *_ = (np.asarray(Image.open(trained.folder / p.path), int) for p in row.pictures)
        assert 32 < np.abs(attacked - clean).max() <= np.ceil(0.25 * 255)


def test_saved_models_give_the_same_figures_when_evaluated_without_training(trained, robustness, run_job):
    models = [str(trained.folder / "models" / "model_1.safetensors"), str(trained.folder)]
    again = run_job({**robustness, **ATTACKS, "models": models})
    assert again.summary["baseline_dcor_sq"] is None and "warnings" not in again.results
    assert not (again.folder / "checkpoints").exists()
    assert again.summary["dcor_sq"] == pytest.approx(trained.summary["dcor_sq"], abs=1e-5)
    for figure in ("clean_accuracy", "transferred_accuracy", "direct_accuracy"):
        assert again.summary[figure] == pytest.approx(trained.summary[figure])


def test_models_without_the_datasets_classes_get_a_probe_and_say_so(robustness, run_job):
    job = run_job({**robustness, "models": ["convnet4:random"] * 2, "epsilon_units": "normalized"})
    assert "linear probe" in str(job.results["inputs"].rows)
    assert job.summary["clean_accuracy"] > 0.7 and job.summary["dcor_sq"] < 0.999
    assert job.results["transfer"].method["epsilon units"].startswith("normalized (times 0.25")


@pytest.mark.parametrize("optimizer", ["sgd", "bsg"])
def test_the_control_differs_by_the_term_alone(robustness, run_job, optimizer):
    spec = {**robustness, "optimizer": optimizer, "ensemble_size": 3, "label": "Shape"}
    without, with_term = run_job({**spec, "dcor_weight": 0}), run_job(spec)
    assert "17 images with no" in str(without.results["inputs"].rows)
    for number in (2, 3):
        control = weights(with_term, f"control_{number}")
        assert_close(control, weights(without, f"model_{number}"))
        assert not torch.allclose(
            control["layer4.0.weight"], weights(with_term, f"model_{number}")["layer4.0.weight"]
        )
    if optimizer == "sgd":
        assert_close(weights(with_term, "model_1"), weights(without, "model_1"))


def test_one_step_on_responses_and_one_of_adversarial_training_follow_their_formulas(
    robustness, run_job, drawn_folder, job_cache
):
    plain_step = {
        "batch_size": 96,
        "image_size": 32,
        "weight_decay": 0,
        "schedule": "constant",
        "warmup_epochs": 0,
    }
    job = run_job({**robustness, **plain_step, "dcor_on": "responses", "adversarial_control": True})
    training = open_dataset("drawn", drawn_folder, job_cache).split()[0]
    images = torch.tensor(np.stack([training.image(at) for at in range(96)])).permute(0, 3, 1, 2) / 255
    labels = torch.tensor(training.column("color").codes)

    def logits(network, pixels):
        return network((pixels - 0.5) / 0.25)

    first = load_backbone("", weights=job.folder / "models" / "model_1.safetensors").module.eval()
    answers = logits(first, images.requires_grad_())
    assert (answers.argmax(dim=1) != labels).any()  # so a step away from the labels would differ
    (slope,) = torch.autograd.grad(cross_entropy(answers, answers.argmax(dim=1)), images)
    both = torch.cat([images, (images + 0.1 * slope.sign()).clamp(0, 1)]).detach()
    seed = int(np.random.SeedSequence(0).generate_state(2)[1])
    second = logits(load_backbone("convnet4:random", num_classes=6, seed=seed).module.train(), both)
    responses = [(each[96:] - each[:96]).detach() for each in (logits(first, both), second)]

    curves = {(series.name, series.panel): series.y[0] for series in job.results["curves"].series}
    assert curves["model 2", "dependence penalty"] == pytest.approx(oracle.dcor_sq(*responses), abs=2e-3)
    for name, loss in (
        ("model 2", cross_entropy(second[:96], labels)),
        ("adversarial 2", cross_entropy(second, labels.repeat(2))),
    ):
        assert curves[name, "cross-entropy"] == pytest.approx(loss.item(), abs=1e-3)
    assert set(accuracies(job).loc["clean"].index) == {
        "model 1",
        "model 2",
        "control 2",
        "adversarial 2",
        "untrained",
    }
    assert "Ensemble adversarial training keeps" in job.results["verdict"].text


def test_the_verdict_tells_of_the_direct_attack(trained):
    text = trained.results["verdict"].text
    direct = trained.summary["direct_accuracy"][re.search(r"PGD [\d.]+", text).group()]
    assert f"{direct:.1%}" in text.splitlines()[-1]
    assert ("direct attack still succeeds" in text) == (direct < trained.summary["clean_accuracy"] / 2)


@pytest.mark.parametrize(
    "settings", [{}, {"optimizer": "bsg", "bsg_step": "decaying", "learning_rate": 0.01}]
)
@pytest.mark.slow
def test_a_resumed_run_ends_as_an_undisturbed_one(robustness, run_job, job_cache, tmp_path, settings):
    spec = {**robustness, **settings, "batch_size": 8, "checkpoint_seconds": 0}
    for fraction in (0.66, 0.8):  # within the last epoch, then while attacking
        with pytest.raises(Killed):
            run(spec, tmp_path, cache=job_cache, on_progress=kill_at(fraction))
        assert (tmp_path / "checkpoints" / "training.pt").exists()
    resumed, undisturbed = run_job(spec, tmp_path), run_job(spec)
    assert_close(weights(resumed, "model_2"), weights(undisturbed, "model_2"), rtol=0, atol=0)
    assert resumed.results == undisturbed.results


@pytest.mark.parametrize("optimizer", ["sgd", "bsg"])
def test_divergence_is_reported_as_such(robustness, run_job, optimizer):
    spec = {**robustness, "learning_rate": 1000, "weight_decay": 10, "batch_size": 4, "optimizer": optimizer}
    with pytest.raises(InputError, match="Lower 'learning_rate'"):
        run_job(spec)


def test_an_epsilon_in_255ths_is_refused_with_the_right_number(robustness):
    with pytest.raises(ValueError, match=r"For 8/255, write 0\.0314"):
        parse_spec({**robustness, "epsilons": [8]})


def test_the_verdict_counts_every_attack_and_not_only_the_one_it_quotes(trained):
    gains = trained.results["gain"].to_frame().query("attack != 'clean'")
    raised, lowered = (gains.low > 0).sum(), (gains.high < 0).sum()
    counts = re.search(
        r"4 attacks, (\w+) clearly.*and (\w+) clearly", trained.results["verdict"].text
    ).groups()
    assert counts == (str(raised or "none"), str(lowered or "none"))
