import io
import json

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats as scipy_stats
from sklearn.neighbors import KNeighborsClassifier
from typer.testing import CliRunner

from dcorlab import diff
from dcorlab.analysis.diff.means import Mean
from dcorlab.analysis.diff.slices import compare_slices
from dcorlab.analysis.neighbors import search
from dcorlab.base.errors import InputError
from dcorlab.cli import app
from dcorlab.data.samples import LabelColumn
from dcorlab.specs.kinds import parse_spec
from tests.stats.oracle import dcor_sq


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


OLD = normal(300, 12)
NOISY = OLD + 0.3 * normal(300, 12, seed=1)
ROTATION = np.linalg.qr(normal(12, 12, seed=2))[0]


def unit(x):
    return x / np.linalg.norm(x, axis=1, keepdims=True)


def neighbours(queries, index, k=10, groups=None):
    groups = np.arange(len(index)) if groups is None else groups
    scores = np.where(groups[:, None] == groups, -np.inf, unit(queries) @ unit(index).T)
    return np.argsort(-scores, axis=1)[:, :k]


def overlap(first, second):
    return np.array([len(set(a) & set(b)) / len(a) for a, b in zip(first, second, strict=True)])


@pytest.mark.parametrize("groups", [None, np.arange(300) // 3])
def test_each_figure_agrees_with_a_plain_formula(groups):
    summary, truth = diff(OLD, NOISY, groups=groups, k=7).summary, neighbours(OLD, OLD, 7, groups)
    kept = overlap(truth, neighbours(NOISY, NOISY, 7, groups))
    assert summary["neighbors_kept"] == pytest.approx(kept.mean())
    assert summary["drop_in_recall"] == pytest.approx(
        overlap(truth, neighbours(NOISY, OLD, 7, groups)).mean()
    )
    assert summary["cosine"] == pytest.approx((unit(OLD) * unit(NOISY)).sum(axis=1).mean())
    units = kept if groups is None else kept.reshape(-1, 3).mean(axis=1)
    expected = scipy_stats.ttest_1samp(units, 0).confidence_interval()
    assert list(summary["intervals"]["neighbors_kept"].values()) == pytest.approx(expected)
    if groups is None:
        assert summary["similarity"] == pytest.approx(dcor_sq(OLD, NOISY))


def test_aligned_recall_agrees_with_least_squares_fitted_without_the_query():
    new = NOISY @ ROTATION
    others = [np.arange(300) % 5 != row % 5 for row in range(300)]
    mapped = np.array(
        [new[row] @ np.linalg.lstsq(new[rest], OLD[rest])[0] for row, rest in enumerate(others)]
    )
    expected = overlap(neighbours(OLD, OLD), neighbours(mapped, OLD)).mean()
    assert diff(OLD, new).summary["aligned_recall"] == pytest.approx(expected, abs=0.015)


def test_a_rotation_keeps_the_geometry_and_breaks_the_index_until_the_saved_map_is_applied():
    report = diff(OLD, 5 * OLD @ ROTATION)
    figures = [report.summary[name] for name in ("similarity", "neighbors_kept", "aligned_recall")]
    assert figures == pytest.approx([1, 1, 1]) and report.summary["drop_in_recall"] < 0.2
    matrix = np.load(io.BytesIO(report.files["alignment.npy"]))
    np.testing.assert_allclose(matrix, ROTATION.T / 5, atol=1e-6)
    assert "linear map" in report.summary["verdict"].splitlines()[0]


def test_the_map_cannot_memorize_wide_unrelated_vectors():
    summary = diff(normal(60, 100), normal(60, 120, seed=1), k=3).summary
    assert summary["aligned_recall"] < 0.15  # chance is 3 of 59
    assert (summary["cosine"], summary["drop_in_recall"]) == (None, None)
    assert summary["verdict"].startswith("Rebuild")


def test_a_small_change_needs_few_samples_for_its_map():
    old = normal(60, 100)
    assert diff(old, old + 0.01 * normal(60, 100, seed=1)).summary["aligned_recall"] > 0.95


def test_tied_neighbours_are_not_counted_as_lost():
    old = np.random.default_rng(0).integers(1, 3, size=(200, 6)).astype(float)
    rotation = np.linalg.qr(normal(6, 6))[0]
    assert diff(old, old @ rotation, groups=range(200)).summary["neighbors_kept"] == 1


def test_layers_are_matched_by_name_and_rounding_is_no_change():
    before = {"stem": OLD, "middle": np.tanh(OLD), "last": OLD**2}
    after = {"last": NOISY**2, "middle": np.tanh(OLD) + 1e-3, "stem": OLD.astype("f4"), "extra": OLD}
    report = diff(before, after)
    assert (report.summary["first_changed_layer"], report.summary["changed_layers"]) == ("middle", 2)
    curve = report.results["layers"].series[0]
    assert curve.labels == list(before)
    assert curve.y == pytest.approx([dcor_sq(before[name], after[name]) for name in before], abs=1e-6)
    assert report.summary["similarity"] == curve.y[-1]
    assert diff(OLD, OLD.astype("f2")).summary["first_changed_layer"] is None


def test_the_damaged_samples_come_first_under_their_ids_even_after_a_rotation():
    new, damaged = OLD.copy(), [17, 140, 222]
    new[damaged] = normal(3, 12, seed=5)
    frames = (pd.DataFrame(x, index=[f"s{row}" for row in range(300)]) for x in (OLD, new @ ROTATION))
    report = diff(next(frames), next(frames)[::-1])
    assert {row[0] for row in report.results["samples"].rows[:3]} == {f"s{row}" for row in damaged}
    first = [picture.text for picture in report.results["gallery"].rows[0].pictures]
    row = int(first[0][1:])
    assert first[1:] == [f"s{each}" for x in (OLD, new) for each in neighbours(x, x, 3)[row]]


def test_a_planted_slice_is_found_and_a_tiny_one_does_not_lead():
    site = np.array(["a", "b", "c"] * 99 + ["tiny"] * 3)
    new = OLD + normal(300, 12, seed=1) * np.where(site == "b", 0.6, 0.1)[:, None]
    report = diff(OLD, new, slices={"site": site, "size": OLD[:, 0]})
    table = report.results["slices"]
    assert table.rows[0][:2] == ["site", "b"] and len(table.rows) == 4 + 4
    assert report.summary["damaged_slices"] == 1 and "site = b" in report.summary["verdict"].splitlines()[0]
    kept = overlap(neighbours(OLD, OLD), neighbours(new, new))
    assert table.column("against the rest")[0].value == pytest.approx(
        kept[site == "b"].mean() - kept[site != "b"].mean()
    )


@pytest.mark.parametrize("noise", [0.02, 0.3])
@pytest.mark.parametrize("slices", ["at random", "clusters"])
def test_with_no_damage_a_slice_is_named_in_at_most_one_trial_of_twenty(noise, slices):
    named, rows = 0, np.arange(160)
    for trial in range(100):
        random = np.random.default_rng(trial)
        old = random.normal(size=(160, 16)) + 4 * np.eye(16)[rows % 8]
        new = old + noise * random.normal(size=old.shape)
        codes = rows % 8 if slices == "clusters" else random.geometric(0.3, 160).clip(max=12) - 1
        kept = overlap(neighbours(old, old), neighbours(new, new))
        found = compare_slices({"site": LabelColumn(tuple("abcdefghijkl"), codes)}, rows, kept, None)
        named += any(each.is_damaged for each in found)
    assert named <= 5


def test_one_sample_has_no_usable_interval():
    whole = Mean.of(np.array([0.5]), None).within(0, 1)
    assert (whole.low, whole.high) == (0, 1)


def test_lost_label_information_shows_in_both_accuracies():
    labels = np.arange(300) % 3
    old = OLD + 4 * np.eye(12)[labels]
    report = diff(old, OLD, labels=labels)
    voter = KNeighborsClassifier(10, weights=lambda distance: np.exp((1 - distance) / 0.07), metric="cosine")
    before, after = (np.mean(voter.fit(x, labels).predict(None) == labels) for x in (old, OLD))
    assert report.summary["knn_change"] == pytest.approx(after - before)
    assert report.summary["probe_change"] == pytest.approx(1 / 3 - 1, abs=0.1)
    assert report.summary["verdict"].startswith("Look before you ship")


def test_many_rows_on_disk_are_searched_by_sampled_queries(tmp_path, monkeypatch):
    monkeypatch.setattr(search, "_EXACT_ROWS", 100)
    monkeypatch.setattr(search, "_FEWEST_QUERIES", 120)
    for name, values in (("old", OLD), ("new", NOISY)):
        np.save(tmp_path / f"{name}.npy", values.astype("f2"))
    old, new = (np.load(tmp_path / f"{name}.npy", mmap_mode="r") for name in ("old", "new"))
    shares = []
    sampled, whole = diff(old, new, progress=shares.append), diff(old, new, exact=True).summary
    assert (sampled.summary["queries"], sampled.summary["exact"], whole["exact"]) == (120, False, True)
    low, high = sampled.summary["intervals"]["neighbors_kept"].values()
    assert low < whole["neighbors_kept"] < high
    assert "random 120" in str(sampled.results["inputs"].rows)
    assert shares == sorted(shares) and shares[-1] == pytest.approx(1)


@pytest.mark.parametrize(
    ("after", "keywords", "cause"),
    [
        (OLD[:200], {}, "200 rows"),
        (OLD, {"k": 299}, "301 independent samples"),
        (OLD, {"k": 0}, "'k'"),
        (OLD, {"require": "cosine is high"}, "cosine>=0.99"),
        (OLD, {"require": ["drop_in>=0.9"]}, "drop_in_recall"),
        (OLD, {"slices": {"site": [1, 2]}}, "site has 2 rows"),
        (torch.zeros(300, 4, 2, 2), {"pooling": "max"}, "pool"),
    ],
)
def test_bad_arguments_are_named(after, keywords, cause):
    with pytest.raises(InputError, match=cause):
        diff(OLD, after, **keywords)


def test_a_figure_that_was_not_measured_meets_no_requirement():
    summary = diff(OLD, np.c_[OLD, OLD], require=["cosine>=0", "intervals.neighbors_kept.low>0.99"]).summary
    assert list(summary["requirements"].values()) == [False, True] and not summary["passed"]


def test_a_spec_refuses_a_requirement_before_the_job_runs():
    with pytest.raises(ValueError, match="no figure 'cosin'"):
        parse_spec({"kind": "diff", "models": ["a.npy", "b.npy"], "require": ["cosin>=1"]})


@pytest.fixture
def command(tmp_path):
    ids, site = [f"s{row}" for row in range(300)], np.array(["<b>|x", "y"] * 150)
    new = np.where((site == "y")[:, None], OLD, NOISY)
    np.savez(tmp_path / "old.npz", embeddings=OLD, ids=ids, site=site)
    np.savez(tmp_path / "new.npz", embeddings=new[::-1], ids=ids[::-1])
    np.savez(tmp_path / "other.npz", embeddings=new, ids=["stranger", *ids[1:]])

    def command(after, *options):
        files = [str(tmp_path / name) for name in ("old.npz", after)]
        return CliRunner().invoke(app, ["diff", *files, "--home", str(tmp_path), *options])

    return command


def test_the_command_is_a_gate(command):
    passed = command("new.npz", "--require", "cosine>=0.9", "--json")
    assert passed.exit_code == 0 and json.loads(passed.stdout)["n"] == 300
    failed = command("new.npz", "--require", "cosine>=0.9", "--require", "damaged_slices==0", "--markdown")
    assert failed.exit_code == 3 and failed.stdout.startswith("**Do not ship")
    assert r"\<b\>\|x" in failed.stdout and "| drop-in recall | 0." in failed.stdout
    unpaired = command("other.npz")
    assert unpaired.exit_code == 1 and "stranger" in str(unpaired.exception)
