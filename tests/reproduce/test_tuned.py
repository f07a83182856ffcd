"""The tuned presets do what docs/results.md says, at their own length and on three seeds."""

import pytest

from dcorlab.reproduce import reproduce

pytestmark = pytest.mark.reproduction


@pytest.fixture
def table(tmp_path, job_cache):
    def made(name, data=None):
        return reproduce(name, tmp_path, data=data, cache=job_cache).to_frame().set_index("run")

    return made


def test_the_classifier_gains_a_factor_that_no_rival_has(table):
    rows = table("classifier").dropna(subset="seeds")
    ours = rows.index[-1]
    assert rows.loc[ours, "texture %"] >= rows.drop(ours)["texture %"].max() + 20
    assert rows.loc[ours, "shape % low"] > 98


def test_the_self_supervised_game_keeps_up_with_vicreg(table, shared_data):
    rows = table("self-supervised", shared_data / "cifar10_jpeg.tar.gz")
    ours, accuracy = rows.loc["adversarial, −log (our variant)"], rows["CIFAR-10 %"]
    assert ours["CIFAR-10 %"] >= max(accuracy["VICReg"] - 3, accuracy["untrained"] + 10)
    assert ours["dead dimensions high"] == 0


@pytest.mark.parametrize("name", ["robustness-shapes", "robustness"])
def test_independent_responses_stop_transfer_cheaply(table, name, request):
    data = request.getfixturevalue("shared_data") / "cifar10_jpeg.tar.gz" if name == "robustness" else None
    rows = table(name, data)
    gain = rows.loc["penalty on responses (our variant)"] - rows.loc["control"]
    assert gain["PGD 0.03 %"] >= 6 and gain["clean %"] >= -2


def test_edits_change_shape_texture_and_count(table):
    ours = table("disentanglement").loc["edit loss and penalty (our variant)"]
    assert min(ours["shape %"], ours["texture %"]) >= 80 and ours["count %"] >= 50
