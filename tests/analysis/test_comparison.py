import re

import numpy as np
import pandas as pd
import pytest
import torch
from torch.utils.data import DataLoader

from dcorlab import stats
from dcorlab.analysis.comparison import compare_features, compare_models, findings, report
from dcorlab.base.errors import InputError
from dcorlab.specs.measures import MEASURES
from tests.jobs.oracles import cosine, u_centred, without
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
    assert f"{oracle.dcor_sq(X, Y):.3f} ({low:.3f} to {high:.3f})" in found.results["verdict"].text
    assert found.summary["exact"] and "ViT and ResNet" in found.summary["verdict"]
    assert found.summary["interval"] == pytest.approx([low, high])
    assert "no clear relation" in compare_features(X, noise(60, 5, seed=9)).summary["verdict"]


def test_the_verdict_names_the_closest_layers():
    found = compare_features({"a1": X, "a2": noise(60, 4, seed=8)}, {"b1": Y, "b2": -X}, names=["A", "B"])
    assert "a1 of A and b2 of B: dCor² 1.000" in found.summary["verdict"]


def test_copies_are_groups_unless_they_are_declared_independent():
    x, y = (np.tile(noise(50, 64, seed=seed), (2, 1)) for seed in (1, 2))
    for groups in (None, np.tile(np.arange(50), 2)):
        found = compare_features(x, y, groups=groups, permutations=99)
        assert found.summary["mean_similarity"] == pytest.approx(oracle.dcor_sq(x[:50], y[:50]))
        assert found.results["similarity"].p_values[0][0] > 0.05 and not found.warnings
    independent = compare_features(x, y, groups=range(100), permutations=0)
    assert independent.summary["mean_similarity"] == pytest.approx(oracle.dcor_sq(x, y))
    flattened = compare_features(x, y, pooling="flatten", permutations=0)
    assert flattened.summary["mean_similarity"] == pytest.approx(oracle.dcor_sq(x[:50], y[:50]))


@pytest.mark.parametrize("measure", MEASURES)
def test_every_measure_of_the_table_gives_the_grouped_value_of_stats(measure):
    groups = np.arange(60) // 2
    found = compare_features(X, Y, measure=measure, groups=groups, permutations=0)
    expected = stats.similarity_matrix([X], [Y], measure, groups=groups).item()
    assert found.summary["max_similarity"] == pytest.approx(expected)
    assert found.summary["without_influential_rows"] < 1 and found.summary["standardized"] <= 1


def test_the_two_checks_are_the_plain_formulas():
    left_out = [oracle.dcor_sq(np.delete(X, row, 0), np.delete(Y, row, 0)) for row in range(60)]
    found = compare_features(X, {"far": noise(60, 3, seed=7), "near": Y}, permutations=0).summary
    assert found["without_influential_rows"] == pytest.approx(min(left_out))
    assert found["standardized"] == pytest.approx(oracle.dcor_sq(X / X.std(0), Y / Y.std(0)))
    assert "rests on" not in found["verdict"]


@pytest.mark.parametrize("fields", [{}, {"measure": "procrustes"}, {"groups": np.arange(600) // 2}])
@pytest.mark.parametrize("size", [100, 1e5])
def test_the_verdict_leads_with_shared_outliers_and_names_them(fields, size):
    ids = [f"s{row}" for row in range(600)]
    x, y = (pd.DataFrame(noise(600, 4, seed=seed), ids, dtype="f4") for seed in (1, 2))
    for frame in (x, y):
        frame.loc[["s40", "s90", "s300"]] += size
    found = compare_features(x, y, permutations=0, **fields).summary
    assert found["max_similarity"] > 0.7 and found["without_influential_rows"] < 0.15
    first = found["verdict"].splitlines()[0]
    assert "few rows" in first and set(re.findall(r"s\d+", first)) == {"s40", "s90", "s300"}


@pytest.mark.parametrize("is_shared", [True, False])
def test_the_verdict_leads_with_a_huge_column_and_names_it(is_shared):
    x = pd.DataFrame(noise(100, 30)).assign(price=100 * noise(100, seed=1))
    y = (
        pd.DataFrame(noise(100, 30, seed=2)).assign(price=x["price"])
        if is_shared
        else x.drop(columns="price")
    )
    found = compare_features(x, y, permutations=99).summary
    assert found["standardized"] == pytest.approx(oracle.dcor_sq(*((v / v.std()).values for v in (x, y))))
    assert abs(found["standardized"] - found["max_similarity"]) > 0.8
    assert "column price" in found["verdict"].splitlines()[0]


@pytest.mark.parametrize("kind", ["words", "integers", "floats", "features"])
def test_the_partial_map_is_the_plain_formulas(kind):
    codes = np.arange(60) % 3
    given, z = {
        "words": (np.array(list("abc"))[codes], np.eye(3)[codes]),
        "integers": (torch.tensor(codes), np.eye(3)[codes]),
        "floats": (codes.astype(float), codes[:, None]),
        "features": (X[:, :2], X[:, :2]),
    }[kind]
    xs, ys = {"a": X + codes[:, None], "b": noise(60, 2)}, {"c": Y + codes[:, None], "d": X**2, "e": X[:, :3]}
    found = compare_features(xs, ys, given=given, permutations=0).results["partial"]
    x_left, y_left = ([without(u_centred(v), u_centred(z)) for v in side.values()] for side in (xs, ys))
    np.testing.assert_allclose(found.values, [[cosine(x, y) for y in y_left] for x in x_left], atol=1e-6)
    interval = stats.estimate_correlation(xs["a"], ys["d"], z).interval()
    assert [found.low[0][1], found.high[0][1]] == pytest.approx([end.item() for end in interval], abs=1e-6)
    assert found.p_values is None


def test_models_that_share_only_the_class_are_not_alike_beyond_it():
    labels = pd.Series(np.arange(200) % 4, name="kind").astype(str).mask(np.arange(200) < 8)
    x, y = (2 * np.eye(4)[np.arange(200) % 4] + noise(200, 4, seed=seed) for seed in (1, 2))
    found = compare_features(x, y, given=labels, permutations=0).summary
    assert found["n"] == 192 and found["interval"][0] > 0.1 > found["partial"]["interval"][1]


@pytest.mark.parametrize("fields", [{}, {"samples": 30}])
def test_distances_give_the_figures_of_their_features(fields):
    fields = {**fields, "permutations": 0}
    ids = [f"s{row}" for row in range(60)]
    square = pd.DataFrame(oracle.distances(Y), ids, ids).iloc[::-1, ::-1]
    found = compare_features(pd.DataFrame(X, ids), square, metric=["euclidean", "precomputed"], **fields)
    for figure in ("max_similarity", "interval", "without_influential_rows"):
        assert found.summary[figure] == pytest.approx(compare_features(X, Y, **fields).summary[figure])
    with pytest.raises(InputError, match="precomputed"):
        compare_features(X, oracle.distances(Y), **fields)


@pytest.mark.parametrize("fields", [{}, {"pooling": "flatten"}])
def test_the_cosine_metric_ignores_the_rows_lengths(fields):
    wide = X @ noise(X.shape[1], 100) + 1
    scaled = wide * np.exp(noise(60, 1))
    found = compare_features(wide, scaled, metric="cosine", permutations=0, **fields)
    assert found.summary["max_similarity"] == pytest.approx(1)


def test_one_model_gets_each_blocks_change_of_its_input():
    layers = {"a": X, "b": X + noise(*X.shape) / 10, "c": X + noise(*X.shape, seed=1), "d": Y[:, :2]}
    found = compare_features(layers, permutations=0)
    changes, values = found.results["changes"], list(layers.values())
    assert changes.column("layer") == ["b", "c", "d"] and changes.column("cosine")[2] is None
    for row, x, y in zip(changes.rows, values, values[1:], strict=False):
        assert row[2].value == pytest.approx(oracle.dcor_sq(x, y))
    cosines = torch.cosine_similarity(*map(torch.tensor, values[1:3])).numpy()
    cell = changes.column("cosine")[1]
    assert cell.value == pytest.approx(cosines.mean())
    assert cell.high - cell.value == pytest.approx(2.001 * cosines.std(ddof=1) / 60**0.5, rel=1e-3)
    assert [len(series.y) for series in found.results["change_by_depth"].series] == [3, 2]


class OnDisk:
    """An array that notes the most rows that were asked of it at once."""

    def __init__(self, values):
        self.values, self.shape, self.dtype, self.most = values, values.shape, values.dtype, 0

    def __len__(self):
        return len(self.values)

    def __getitem__(self, rows):
        self.most = max(self.most, len(found := self.values[rows]))
        return found


@pytest.mark.slow
def test_many_rows_are_read_in_blocks_and_rare_outliers_are_still_named():
    x, y = (noise(24_000, 3, seed=seed).astype("f4") for seed in (1, 2))
    x[::1000] += 1000
    y[::1000] += 1000
    shares = []
    found = compare_features(OnDisk(x), OnDisk(y), progress=shares.append)
    summary, method = found.summary, found.results["similarity"].method
    assert not summary["exact"] and method["block"] < method["n"] == 24_000
    assert "blocks" in str(found.results["inputs"].rows)
    assert summary["max_similarity"] > 0.5 > 0.01 > abs(summary["without_influential_rows"])
    named = re.findall(r"\d+", summary["verdict"].rpartition("(")[2])
    assert named and all(int(row) % 1000 == 0 for row in named)
    assert shares == sorted(shares) and max(np.diff(shares)) < 0.2 and shares[-1] == 1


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
    [
        {},
        pytest.param({"measure": "pwcca"}, marks=pytest.mark.slow),
        {"groups": np.arange(40) // 2},
        {"pooling": "flatten", "flatten_batch": 20},
    ],
)
def test_a_map_made_in_blocks_is_the_whole_map_in_clustered_order(monkeypatch, fields):
    models = families(18)
    blocks = compare_features(*models, permutations=0, **fields)
    for module in (findings, report):
        monkeypatch.setattr(module, "AT_ONCE", 200)
    whole = compare_features(*models, permutations=0, **fields)
    found, expected = blocks.results["similarity"], whole.results["clustered"]
    assert found.rows == found.columns == expected.rows
    for cells in ("values", "low", "high"):
        np.testing.assert_allclose(getattr(found, cells) or 0, getattr(expected, cells) or 0, atol=1e-6)
    for row, same in zip(
        *(each.results["closest"].to_frame().values.tolist() for each in (blocks, whole)), strict=True
    ):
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
        ({"pooling": "mean"}, "Pool them first"),
        ({"pooling": "tokens"}, "extract_features"),
        ({"pooling": "flatten", "exact": True}, "cannot go with 'exact'"),
        ({"layers": ["embedding", "embedding"]}, "a list of names for each model"),
        ({"metric": "cosin"}, "Did you mean 'cosine'"),
        ({"metric": "precomputed"}, "are square"),
        ({"permutations": -1}, "at least 0"),
        ({"given": np.arange(60) + 20}, "classes or a quantity"),
        ({"given": ["a"] * 60}, "nothing to remove"),
        ({"given": "length"}, "for each row"),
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
    assert compare_models(first, second, loader, layers=layers).values[0] == pytest.approx(matrix.values[0])


def test_compare_models_keeps_the_warnings_of_a_report():
    live, dead = torch.nn.Linear(5, 3), torch.nn.Linear(5, 3).requires_grad_(False)
    dead.weight.zero_()
    with pytest.warns(UserWarning, match="same for every sample"):
        compare_models(live, dead, [torch.randn(20, 5)], permutations=0)


def test_given_floats_are_said_to_be_a_quantity_even_if_they_are_whole():
    x, y = np.random.default_rng(0).normal(size=(2, 40, 3))
    read = compare_features(x, y, given=np.arange(40.0) % 4).results["inputs"]
    facts = dict(zip(read.column("fact"), read.column("value"), strict=True))
    assert "given" in facts["quantities"] and "given" not in facts["labels"]
