import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

from dcorlab import stats
from dcorlab.analysis.comparison import compare_features, compare_models, report
from dcorlab.base.errors import InputError
from dcorlab.stats import _alignment
from tests.stats import oracle
from tests.stats.test_alignment import ORACLES

X, Y, _ = oracle.dependent(60)


def noise(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def families(count, n=40):
    """Models of three families, dealt in turn."""
    return [noise(n, 6, seed=model % 3) + noise(n, 6, seed=100 + model) / 4 for model in range(count)]


@pytest.mark.parametrize(
    "fields",
    [
        {},
        {"samples": 40, "seed": 3},
        {"pooling": "flatten", "flatten_batch": 16},
        {"measure": ["rsa", "dcor"]},
    ],
)
@pytest.mark.parametrize("count", [2, 4])
def test_the_function_gives_the_report_of_its_job(run_job, tmp_path, fields, count):
    models, names = families(count), [f"{model}.npy" for model in range(count)]
    for name, values in zip(names, models, strict=True):
        np.save(tmp_path / name, values)
    fields = {**fields, "permutations": 99}
    job = run_job({"kind": "compare", "models": [str(tmp_path / name) for name in names], **fields})
    found = compare_features(*models, names=names, **fields)
    assert found.summary == job.summary
    assert [name for name in job.results if name != "warnings"] == list(found.results)
    assert found.results["similarity"].model_dump() == job.results["similarity"].model_dump()


def test_two_single_layers_are_told_as_a_number_with_its_interval():
    found = compare_features(X, Y, names=["ViT", "ResNet"])
    low, high = (end.item() for end in stats.estimate_correlation(X, Y).interval())
    assert found.results["verdict"].text == (
        f"ViT and ResNet score R² {oracle.dcor_sq(X, Y):.3f} ({low:.3f} to {high:.3f})."
    )
    assert found.summary["interval"] == pytest.approx([low, high])
    assert "no clear relation" in compare_features(X, noise(60, 5, seed=9)).summary["verdict"]


def test_the_verdict_names_the_closest_layers():
    found = compare_features({"a1": X, "a2": noise(60, 4, seed=8)}, {"b1": Y, "b2": -X}, names=["A", "B"])
    assert found.summary["verdict"].startswith("a1 of A and b2 of B are most alike, at R² 1.000")


def test_groups_undo_the_dependence_of_repeats():
    x, y = (np.tile(noise(50, 64, seed=seed), (2, 1)) for seed in (1, 2))
    plain, grouped = compare_features(x, y), compare_features(x, y, groups=np.tile(np.arange(50), 2))
    assert plain.results["similarity"].p_values[0][0] < 0.01 and "100 of the 100" in plain.warnings[0]
    assert grouped.summary["mean_similarity"] == pytest.approx(oracle.dcor_sq(x[:50], y[:50]))
    assert grouped.results["similarity"].p_values[0][0] > 0.05 and not grouped.warnings


@pytest.mark.parametrize("fields", [{"measure": "procrustes"}, {"pooling": "flatten"}])
def test_what_has_no_grouped_form_takes_one_sample_of_each_group(fields):
    found = compare_features(X.repeat(3, axis=0), Y.repeat(3, axis=0), groups=np.arange(180) // 3, **fields)
    assert found.summary["mean_similarity"] == pytest.approx(
        compare_features(X, Y, **fields).summary["mean_similarity"]
    )


def test_each_measure_of_a_list_has_its_map_and_its_shuffled_value():
    found = compare_features(X, Y, measure=["dcor", *ORACLES])
    assert found.results["similarity"].values == [[pytest.approx(oracle.dcor_sq(X, Y))]]
    for measure, expected in ORACLES.items():
        assert found.results[f"similarity/{measure}"].values == [[pytest.approx(expected(X, Y))]]
        shuffled = np.mean([expected(X, np.random.default_rng(seed).permutation(Y)) for seed in range(20)])
        assert found.results[f"shuffled/{measure}"].values == [[pytest.approx(shuffled, abs=0.04)]]


def test_the_report_says_where_measures_disagree():
    """Rescaled columns keep the subspace and lose the geometry; added noise does the reverse."""
    x = noise(200, 6) * [10, 1, 1, 1, 1, 1]
    others = {"rescaled": x * [0.01, 1, 1, 1, 1, 1], "noisy": x + noise(200, 6, seed=1)}
    found = compare_features(x, others, measure=["dcor", "pwcca"], permutations=0)
    assert found.results["disagreement"].rows == [["embedding", "noisy", "rescaled"]]
    assert "disagree on the closest match of 1 of 1 layers" in found.summary["verdict"]
    assert "measures agree" in compare_features(x, 2 * x, measure=["dcor", "pwcca"]).summary["verdict"]


def test_a_measure_that_fits_noise_perfectly_is_called_out():
    found = compare_features(noise(20, 50), noise(20, 50, seed=1), measure="svcca")
    assert "even with shuffled samples" in found.warnings[0]


@pytest.mark.parametrize(
    "fields",
    [{}, {"measure": "pwcca"}, {"groups": np.arange(40) // 2}, {"pooling": "flatten", "flatten_batch": 20}],
)
def test_a_map_made_in_blocks_is_the_whole_map_in_clustered_order(monkeypatch, fields):
    models = families(18)
    monkeypatch.setattr(_alignment, "_MOST_SHUFFLES", 1)
    blocks = compare_features(*models, permutations=0, **fields)
    monkeypatch.setattr(report, "AT_ONCE", 200)
    whole = compare_features(*models, permutations=0, **fields)
    found, expected = blocks.results["similarity"], whole.results["clustered"]
    assert found.rows == found.columns == expected.rows
    for cells in ("values", "low", "high"):
        np.testing.assert_allclose(getattr(found, cells) or 0, getattr(expected, cells) or 0, atol=1e-6)
    for row, same in zip(blocks.results["closest"].rows, whole.results["closest"].rows, strict=True):
        assert row == pytest.approx(same)
    kin = [(int(name.split()[1]) - 1) % 3 for name in found.rows]
    assert np.count_nonzero(np.diff(kin)) == 2


def test_the_picture_of_three_models_keeps_their_distances_and_a_zoo_shows_its_families():
    models = families(9)
    points = {
        name: np.array([x, y])
        for series in compare_features(*models[:3], names=list("abc")).results["zoo"].series
        for name, x, y in zip(series.labels, series.x, series.y, strict=True)
    }
    assert np.linalg.norm(points["a"] - points["c"]) ** 2 == pytest.approx(
        2 - 2 * oracle.dcor_sq(models[0], models[2])
    )
    clusters = compare_features(*models, names=list("abcdefghi"), permutations=0).summary["clusters"]
    assert sorted("".join(sorted(cluster)) for cluster in clusters) == ["adg", "beh", "cfi"]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"measure": "svca"}, "Did you mean 'svcca'"),
        ({"measure": []}, "at least one measure"),
        ({"layers": [["late"], []]}, "has no layer 'late'"),
        ({"groups": np.arange(60) % 3}, "at least 4 groups"),
        ({"pooling": "mean"}, "Pool the features first"),
    ],
)
def test_bad_calls_are_named(fields, message):
    with pytest.raises(InputError, match=message):
        compare_features(X[:, :, None], Y, **fields)


def test_modules_are_paired_and_grouped_whatever_order_the_loader_gives():
    torch.manual_seed(0)
    first, second, rows = torch.nn.Linear(5, 7), torch.nn.Linear(5, 3), torch.randn(30, 5)
    loader = DataLoader([(row, index) for index, row in enumerate(rows)] * 2, batch_size=16, shuffle=True)
    layers = (["embedding"], ["embedding"])
    matrix = compare_models(first, second, loader, layers=layers, groups=lambda batch: batch[1])
    with torch.no_grad():
        assert matrix.values[0][0] == pytest.approx(oracle.dcor_sq(first(rows), second(rows)), abs=1e-5)
    with pytest.raises(InputError, match="function of a batch"):
        compare_models(first, second, loader, groups=np.arange(60) % 30)
    with pytest.warns(stats.RepeatedRowsWarning, match="'groups'"):
        compare_models(first, second, loader, layers=layers)
