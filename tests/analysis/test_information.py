import numpy as np
import pandas as pd
import pytest
import torch

from dcorlab.analysis.information import measure_information, study
from dcorlab.base.errors import InputError
from tests.jobs.oracles import information_table, u_centred

N = 160
CODES = np.arange(N) % 4
ONEHOT = np.eye(4)[CODES]


def model(seed, signal=(0, 0, 0, 0), width=8):
    """Tells each class from the others by that class's `signal`."""
    values = np.random.default_rng(seed).normal(size=(N, width))
    values[:, :4] += ONEHOT * signal
    return values


def test_a_rescaled_copy_differs_in_geometry_alone():
    x = model(0, [4] * 4)
    summary = measure_information(x, x * np.repeat([0.05, 1], 4), CODES, names=["a", "b"]).summary
    low, high = summary["probes"]["x_adds_to_y"]["interval"]
    assert summary["difference"] > 0.3 and low < 0 < high and summary["adds_information"] == []
    assert summary["verdict"].startswith("a and b differ in geometry") and "know" not in summary["verdict"]


def test_the_probes_overrule_a_higher_r_squared():
    x, y = model(0, [6] * 4) * np.repeat([0.02, 1], 4), model(1, [1.5] * 4)
    summary = measure_information(y, x, CODES, names=["loud", "quiet"]).summary
    assert summary["ranking"] == ["loud", "quiet"]
    assert summary["verdict"].startswith("quiet knows more about the labels than loud: adding it raises")


def test_two_models_can_each_know_something():
    summary = measure_information(model(0, [6, 0, 0, 0]), model(1, [0, 6, 0, 0]), CODES).summary
    assert "each know something" in summary["verdict"]
    # Alone, one class is certain and three are guessed; together, two and two.
    assert summary["probes"]["both"]["value"] == pytest.approx(0.75, abs=0.08)
    assert summary["probes"]["x"]["value"] == pytest.approx(0.5, abs=0.08)


@pytest.mark.parametrize(
    "given",
    [
        list("wxyz") * 40,
        torch.tensor(7 * CODES % 5),
        pd.Series(CODES, dtype="category"),
        CODES[:, None],
        ONEHOT,
    ],
    ids=["words", "renumbered", "categorical", "column", "one-hot"],
)
def test_classes_are_classes_however_they_are_written(given):
    x, y = model(0, [2] * 4), model(1, [1] * 4)
    report = measure_information(x, y, given)
    assert report.summary["x"] == pytest.approx(information_table(x, y, ONEHOT)["x"])
    assert report.summary["probe_metric"] == "accuracy"
    assert any(row[2].startswith("4 classes") for row in report.results["inputs"].rows)


def test_floats_are_quantities_and_whole_numbers_are_said_not_to_be():
    x, y = model(0), model(1)
    report = measure_information(x, y, x[:, 0])
    assert report.summary["x"] == pytest.approx(information_table(x, y, x[:, :1])["x"])
    assert report.summary["probes"]["x_adds_to_y"]["value"] == pytest.approx(1, abs=0.05)
    assert "whole numbers are classes" in str(measure_information(x, y, CODES).results["inputs"].rows)
    assert "read as quantities" in measure_information(x, y, CODES / 1).warnings[0]
    with pytest.raises(InputError, match="give a quantity as floats"):
        measure_information(x, y, np.arange(N))
    with pytest.raises(InputError, match="targets has 9 rows"):
        measure_information(x, y, x[:9])


def test_each_class_has_its_share_of_the_difference():
    x, y = model(0, [1] * 4), model(1, [3, 3, 3, 6])
    report = measure_information(x, y, CODES)
    table, t = report.results["classes"].to_frame().set_index("class"), u_centred(ONEHOT)
    by_row = (u_centred(y) * t).sum(axis=1) / np.linalg.norm(u_centred(y)) / np.linalg.norm(t)
    np.testing.assert_allclose(table["on Y"][list("0123")], np.bincount(CODES, by_row))
    assert table["on the difference"].sum() == pytest.approx(report.summary["difference"])
    assert table.index[0] == "3" and (table["on the difference"] < 0).all()


def test_with_three_models_the_tables_are_about_the_verdicts_pair():
    models = [model(seed, [signal] * 4) for seed, signal in enumerate((0, 2, 5))]
    report = measure_information(*models[:2], CODES, others=models[2:], names=["none", "some", "most"])
    assert report.summary["verdict"].startswith("most knows more about the labels than some")
    for name in "probes", "information", "classes", "samples":
        assert report.results[name].method["models"] == "some and most"
    assert report.summary["x"] == pytest.approx(information_table(*models[:2], ONEHOT)["x"])


@pytest.mark.parametrize("batch", [None, 20])
def test_repeated_samples_are_pointed_out_and_groups_undo_them(batch):
    x, y, codes = model(0, width=200)[:60], model(1)[:60], CODES[:60]
    twice = [np.concatenate([values] * 2) for values in (x, y, codes)]
    plain = measure_information(*twice)
    assert "groups" in plain.warnings[0] and plain.summary["probes"]["x"]["value"] > 0.7
    grouped = measure_information(*twice, groups=np.tile(np.arange(60), 2), statistic_batch_size=batch)
    once = measure_information(x, y, codes, statistic_batch_size=batch)
    assert grouped.summary["x"] == pytest.approx(once.summary["x"])
    assert grouped.summary["adds_information"] == [] and not grouped.warnings


def test_what_a_model_memorized_is_left_out():
    x, y, seen = model(0), model(1), np.arange(N) < 100
    x[seen] = model(0, [5] * 4)[seen]
    report = measure_information(x, y, CODES, trained_on=seen)
    assert report.summary["x"] == pytest.approx(information_table(x[100:], y[100:], ONEHOT[100:])["x"])
    assert "trained on 100 of the 160 samples" in report.warnings[0]


def test_a_model_that_saw_every_sample_is_flagged_in_the_verdict():
    report = measure_information(model(0, [5] * 4), model(1), CODES, trained_on=np.arange(N) > 2)
    assert "could not be scored on held-out ones" in report.summary["verdict"]
    assert report.warnings[0] in report.summary["verdict"] and report.summary["n"] == N


def test_a_zoo_is_ranked_and_partnered_though_a_model_fails(monkeypatch):
    signals = {"broken": [1] * 4, "noise": [0] * 4, "first": [7, 7, 0, 0], "twin": [6, 6, 0, 0]}
    signals |= {"weak": [1, 1, 0, 0], "last": [0, 0, 5, 0]}
    models = [model(seed, signal) for seed, signal in enumerate(signals.values())]

    def features(self, name, progress=None):
        if name == "broken":
            raise RuntimeError("no such layer")
        return self.models[name]

    monkeypatch.setattr(study.HeldFeatures, "features", features)
    monkeypatch.setattr(study, "DETAILED_MODELS", 4)
    report = measure_information(*models[:2], CODES, others=models[2:], names=list(signals))
    expected = {
        name: information_table(x, ONEHOT + x[:, :4], ONEHOT)["x"]
        for name, x in zip(signals, models, strict=True)
    }
    del expected["broken"]
    ranking = report.results["ranking"].to_frame()
    assert dict(zip(ranking.model, ranking.value, strict=True)) == pytest.approx(expected)
    assert report.summary["ranking"] == sorted(expected, key=expected.get, reverse=True)
    assert [report.summary["partners"][name] for name in ("first", "twin")] == ["last", "last"]
    assert report.results["partners"].rows[0][2] == pytest.approx(0.25, abs=0.08)
    assert report.summary["failed"] == {"broken": "no such layer"} and len(report.results["pairs"].rows) == 4
