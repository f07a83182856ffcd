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
    assert "geometry" in summary["verdict"] and "know" not in summary["verdict"]


def test_a_gain_is_both_minus_the_other_alone():
    x = model(0, [3] * 4, width=60)
    mixing = np.logspace(-4, 0, 60)[:, None] * np.linalg.qr(model(1, width=60)[:60]).Q
    report = measure_information(x, (x + 0.2 * model(2, width=60)) @ mixing, CODES, names=["a", "b"])
    rows = {name: cell.value for name, cell in report.results["probes"].rows}
    assert rows["b alone"] > rows["b alone, without rebuilding a"]
    assert rows["a adds to b"] == pytest.approx(rows["both together"] - rows["b alone"])
    assert rows["b adds to a"] == pytest.approx(rows["both together"] - rows["a alone"])
    assert report.summary["probes"]["y"]["value"] == rows["b alone"]


def test_the_probes_overrule_a_higher_r_squared():
    x, y = model(0, [6] * 4) * np.repeat([0.02, 1], 4), model(1, [1.5] * 4)
    summary = measure_information(y, x, CODES, names=["loud", "quiet"]).summary
    assert summary["ranking"] == ["loud", "quiet"]
    assert summary["adds_information"] == ["quiet"] and summary["verdict"].startswith("quiet knows more")


def test_two_models_can_each_know_something():
    summary = measure_information(model(0, [6, 0, 0, 0]), model(1, [0, 6, 0, 0]), CODES).summary
    assert "each know something" in summary["verdict"]
    # Alone, one class is certain and three are guessed; together, two and two.
    assert summary["probes"]["both"]["value"] == pytest.approx(0.75, abs=0.08)
    assert summary["probes"]["x"]["value"] == pytest.approx(0.5, abs=0.08)


def test_one_clear_gain_beside_an_unclear_one_is_no_lead():
    summary = measure_information(model(10, [2.5] * 4), model(11, [2.2] * 4), CODES, names=["a", "b"]).summary
    assert summary["adds_information"] == ["a"]
    assert summary["probes"]["x"]["value"] - summary["probes"]["y"]["value"] < 0.04  # five samples
    assert summary["verdict"].startswith("a knows something") and "knows more" not in summary["verdict"]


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


def test_floats_are_quantities_even_if_whole_or_missing():
    x, y = model(0), model(1)
    ages = (50 + 10 * x[:, 0]).round()
    ages[:10] = np.nan
    summary = measure_information(x, y, ages).summary
    assert summary["x"] == pytest.approx(information_table(x[10:], y[10:], ages[10:, None])["x"])
    assert summary["probes"]["x_adds_to_y"]["value"] == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize(
    ("targets", "keywords", "cause"),
    [
        (18 + np.arange(N) % 60, {}, "quantity or classes"),
        (list(map(str, range(N))), {}, "class of its own"),
        (np.ones((9, 2)), {}, "targets has 9 rows"),
        (np.ones(N), {}, "same for every sample"),
        (CODES, {"labels": CODES}, "leave out 'labels'"),
        (CODES, {"other_poolings": ["max"]}, "other_poolings"),
        (CODES, {"probe_samples": 5}, "probe_samples"),
        (CODES, {"trained_on": np.arange(N) > 2}, "trained on 157 of the 160"),
    ],
)
def test_what_would_give_a_wrong_number_is_refused(targets, keywords, cause):
    with pytest.raises(InputError, match=cause):
        measure_information(model(0), model(1), targets, **keywords)


def test_frames_of_targets_pair_by_their_index():
    x, y = (pd.DataFrame(model(seed), index=[f"s{row}" for row in range(N)]) for seed in (0, 1))
    targets = x[[0, 1]].sample(frac=1, random_state=0)
    classes = pd.Series(CODES, x.index)[::-1]
    report = measure_information(x, y, targets, other_targets={"four": classes})
    assert report.summary["x"] == pytest.approx(information_table(x.values, y.values, x.values[:, :2])["x"])
    expected = information_table(x.values, y.values, ONEHOT)["x"]
    assert report.results["sensitivity"].rows[1][1:3] == ["four", pytest.approx(expected)]


def test_many_rows_are_read_from_disk_in_blocks(tmp_path, monkeypatch):
    x, y = model(0, [3] * 4), model(1, [1] * 4)
    np.save(tmp_path / "x.npy", x)
    monkeypatch.setattr(study, "block_size", lambda n: 40)
    on_disk, shares = np.load(tmp_path / "x.npy", mmap_mode="r"), []
    report = measure_information(on_disk, y, CODES, probe_samples=100, progress=shares.append)
    exact = measure_information(on_disk, y, CODES, probe_samples=100, exact=True).summary
    assert exact["exact"] and exact["x"] == pytest.approx(information_table(x, y, ONEHOT)["x"])
    low, high = report.summary["intervals"]["difference"]
    assert not report.summary["exact"] and low < exact["difference"] < high
    assert report.results["information"].method["block"] == 40
    assert sum(report.results["classes"].column("on the difference")) == pytest.approx(
        report.summary["difference"], abs=1e-3
    )
    assert shares[-1] == 1 and np.diff(shares).min() > -1e-9 and np.diff(shares).max() < 0.3


def test_each_class_has_its_share_of_the_difference():
    x, y = model(0, [1] * 4), model(1, [3, 3, 3, 6])
    report = measure_information(x, y, CODES)
    table, t = report.results["classes"].to_frame().set_index("class"), u_centred(ONEHOT)
    by_row = (u_centred(y) * t).sum(axis=1) / np.linalg.norm(u_centred(y)) / np.linalg.norm(t)
    np.testing.assert_allclose(table["on model 2"][list("0123")], np.bincount(CODES, by_row))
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
def test_copies_are_groups_so_noise_knows_nothing(batch):
    x, y, codes = model(0, width=200)[:60], model(1)[:60], CODES[:60]
    twice = [np.concatenate([values] * 2) for values in (x, y, codes)]
    found, once = (
        measure_information(*given, statistic_batch_size=batch) for given in (twice, (x, y, codes))
    )
    assert found.summary["x"] == pytest.approx(once.summary["x"])
    assert found.summary["adds_information"] == [] and not found.warnings
    assert found.results["probes"].method["groups"] == 60
    assert measure_information(*twice, groups=range(120)).summary["probes"]["x"]["value"] > 0.7


def test_what_a_model_memorized_is_left_out():
    x, y, seen = model(0), model(1), np.arange(N) < 100
    x[seen] = model(0, [5] * 4)[seen]
    report = measure_information(x, y, CODES, trained_on=seen)
    assert report.summary["x"] == pytest.approx(information_table(x[100:], y[100:], ONEHOT[100:])["x"])
    assert report.summary["n"] == 60


def test_a_zoo_is_ranked_and_partnered_though_a_model_fails(monkeypatch):
    signals = {"broken": [1] * 4, "noise": [0] * 4, "first": [7, 7, 0, 0], "twin": [6, 6, 0, 0]}
    signals |= {"weak": [1, 1, 0, 0], "last": [0, 0, 5, 0]}
    models = [model(seed, signal) for seed, signal in enumerate(signals.values())]

    models[0][3, 3] = np.nan
    monkeypatch.setattr(study, "DETAILED_MODELS", 4)
    report = measure_information(*models[:2], CODES, others=models[2:], names=list(signals))
    expected = {
        name: information_table(x, ONEHOT + x[:, :4], ONEHOT)["x"]
        for name, x in list(zip(signals, models, strict=True))[1:]
    }
    ranking = report.results["ranking"].to_frame()
    assert dict(zip(ranking.model, ranking.value, strict=True)) == pytest.approx(expected)
    assert report.summary["ranking"] == sorted(expected, key=expected.get, reverse=True)
    assert [report.summary["partners"][name] for name in ("first", "twin")] == ["last", "last"]
    assert report.results["partners"].rows[0][2].value == pytest.approx(0.25, abs=0.08)
    assert "NaN" in report.summary["failed"]["broken"] and len(report.results["pairs"].rows) == 4
