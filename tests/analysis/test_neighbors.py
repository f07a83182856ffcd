import numpy as np
import pandas as pd
import pytest
import soundfile
import torch
from sklearn.metrics import confusion_matrix
from sklearn.model_selection import LeaveOneGroupOut, cross_val_predict
from sklearn.neighbors import KNeighborsClassifier, NearestNeighbors

from dcorlab.analysis.neighbors import find_neighbors, gallery, search
from dcorlab.analysis.neighbors.search import knn_predict, nearest
from dcorlab.analysis.shares import share_difference
from dcorlab.base.errors import InputError
from dcorlab.data.embeddings import read_embeddings
from dcorlab.features.extraction import extract_features
from dcorlab.results import NeighborIndex

SPEC = {"kind": "neighbors", "dataset": "shapes4", "models": ["convnet4:random"] * 2, "samples": 150}


def points(rows, seed=0):
    return np.random.default_rng(seed).normal(size=(rows, 16)).astype(np.float32)


def classifier(k):
    return KNeighborsClassifier(k, weights=lambda distance: np.exp((1 - distance) / 0.07), metric="cosine")


def read_index(run):
    return NeighborIndex.model_validate_json((run.folder / run.results["neighbors"].index).read_bytes())


def index_of(report):
    return NeighborIndex.model_validate_json(report.files["neighbors.json"])


@pytest.mark.parametrize("tile", [7, 64, 160, 10_000])
def test_search_matches_scikit_learn_at_any_tile_size(monkeypatch, tile):
    monkeypatch.setattr(search, "_RUN", 4)
    monkeypatch.setattr(search, "_TILE_BANK", tile)
    bank = points(200)
    distances, rows = NearestNeighbors(n_neighbors=10, metric="cosine").fit(bank.astype(float)).kneighbors()
    similarities, found = nearest(bank, bank, 10, exclude=np.arange(200))
    np.testing.assert_array_equal(found, rows)
    np.testing.assert_allclose(similarities, 1 - distances, atol=1e-12)


def test_neighbours_inside_far_apart_clusters_are_exact():
    bank = points(300) + 2000 * points(3, seed=1).repeat(100, axis=0)
    rows = NearestNeighbors(n_neighbors=5, metric="cosine").fit(bank.astype(float)).kneighbors()[1]
    np.testing.assert_array_equal(nearest(bank, bank, 5, exclude=np.arange(300))[1], rows)


def test_a_duplicate_is_a_neighbour_but_the_row_itself_is_not():
    bank = points(10).repeat(2, axis=0)
    assert nearest(bank, bank, 1, exclude=np.arange(20))[1].flatten().tolist() == [
        row ^ 1 for row in range(20)
    ]


@pytest.mark.parametrize("k", [1, 5, 20])
def test_predictions_match_scikit_learn(k):
    bank, queries, labels = points(300), points(80, seed=1), np.arange(300) % 7
    expected = classifier(k).fit(bank.astype(float), labels).predict(queries.astype(float))
    np.testing.assert_array_equal(knn_predict(queries, bank, labels, k), expected)


def test_unlabelled_rows_neither_vote_nor_count():
    bank, queries = points(200), points(90, seed=1)
    labels, truth = (np.where(np.arange(len(x)) % 3, x[:, :4].argmax(axis=1), -1) for x in (bank, queries))
    fitted = classifier(5).fit(bank[labels >= 0].astype(float), labels[labels >= 0])
    expected = fitted.score(queries[truth >= 0].astype(float), truth[truth >= 0])
    assert 0.3 < expected < 0.9
    assert (knn_predict(queries, bank, labels, k=5).numpy() == truth)[truth >= 0].mean() == pytest.approx(
        expected
    )
    report = find_neighbors(
        np.r_[bank, queries],
        [None if each < 0 else each for each in [*labels, *truth]],
        held_out=np.arange(290) >= 200,
        k=5,
    )
    assert report.summary["knn"]["model"]["label"] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("queries", "k", "message"),
    [(points(3), 11, "k must be"), (points(3)[:, :4], 1, "dimensions"), (points(3) * np.nan, 1, "NaN")],
)
def test_unusable_searches_are_refused(queries, k, message):
    with pytest.raises(InputError, match=message):
        nearest(queries, points(10), k)


@pytest.mark.parametrize("queries", ["held_out", "all"])
def test_the_job_matches_scikit_learn_on_every_label_column(run_job, queries):
    run = run_job({**SPEC, "queries": queries})
    index, model = read_index(run), "convnet4:random"
    features = read_embeddings(run.folder / "features/convnet4_random/embedding.npz").values.astype(float)
    asked = np.isin(np.arange(150), index.queries)
    assert asked.all() == (queries == "all")
    for name, codes in index.labels.items():
        labels = np.array(codes)
        if queries == "all":
            expected = classifier(20).fit(features, labels).predict(None)
        else:
            expected = classifier(20).fit(features[~asked], labels[~asked]).predict(features[asked])
        np.testing.assert_array_equal(np.array(index.models[model].predictions[name])[asked], expected)
        assert run.summary["knn"][model][name] == pytest.approx(np.mean(expected == labels[asked]))
        counts = confusion_matrix(labels[asked], expected, labels=range(len(index.classes[name])))
        np.testing.assert_array_equal(run.results[f"confusion/{name}/{model}"].values, counts)
    for found in index.models.values():
        assert all(row not in near for row, near in enumerate(found.neighbors))


def test_the_index_stays_bounded(run_job, monkeypatch):
    monkeypatch.setattr(gallery, "_MAX_ROWS", 80)
    run = run_job(SPEC)
    assert len(read_index(run).ids) == 40
    assert "40 of the 150" in run.results["neighbors"].caption


def test_four_unlabelled_embeddings_still_give_a_gallery(run_job, tmp_path):
    np.save(tmp_path / "few.npy", points(4))
    run = run_job({"kind": "neighbors", "models": [str(tmp_path / "few.npy")], "queries": "all"})
    assert run.results["neighbors"].dataset is None
    assert sorted(read_index(run).models["few.npy"].neighbors[0]) == [1, 2, 3]


def test_the_interval_of_a_paired_difference_covers():
    random = torch.Generator().manual_seed(0)
    chances = torch.tensor([0.6, 0.15, 0.05, 0.2])  # both right, only the first, only the second, neither
    outcomes = torch.multinomial(chances, 1000 * 64, True, generator=random).view(1000, 64)
    gaps = [share_difference(row <= 1, (row == 0) | (row == 2)) for row in outcomes]
    assert 0.92 < np.mean([gap.low <= 0.1 <= gap.high for gap in gaps]) < 0.98


def test_many_rows_score_a_sample_of_queries_against_all_voters(monkeypatch):
    monkeypatch.setattr(search, "_EXACT_ROWS", 10)
    monkeypatch.setattr(search, "_FEWEST_QUERIES", 40)
    x = points(300).astype(float)
    labels = x[:, :3].argmax(axis=1)
    report, right = (
        find_neighbors(x, labels, queries="all"),
        classifier(20).fit(x, labels).predict(None) == labels,
    )
    asked = index_of(report).queries
    assert len(asked) == 40 and not report.summary["exact"]
    assert report.summary["knn"]["model"]["label"] == pytest.approx(right[asked].mean())
    exact = find_neighbors(x, labels, queries="all", exact=True).summary
    assert exact["exact"] and exact["knn"]["model"]["label"] == pytest.approx(right.mean())


@pytest.mark.parametrize(
    ("keywords", "cause"),
    [
        ({"k": 0}, "'k'"),
        ({"other_k": [1.5]}, "'other_k'"),
        ({"queries": "al"}, "'all'"),
        ({"pooling": "mean"}, "pool"),
    ],
)
def test_an_option_that_cannot_be_applied_is_refused(keywords, cause):
    with pytest.raises(InputError, match=cause):
        find_neighbors(points(20).reshape(20, 4, 4), np.arange(20) % 2, **keywords)


def crops(photos=30, each=4):
    """Near copies of unrelated points, under labels that they do not predict."""
    groups = np.arange(photos).repeat(each)
    return (points(photos)[groups] + points(len(groups), seed=1) / 1000).astype(float), groups % 3, groups


def test_no_vote_comes_from_the_querys_own_group(monkeypatch):
    monkeypatch.setattr(search, "_TILE_BANK", 50)
    x, labels, groups = crops()
    report = find_neighbors(x, labels, groups=groups, queries="all", k=5)
    expected = cross_val_predict(classifier(5), x, labels, groups=groups, cv=LeaveOneGroupOut())
    found = index_of(report).models["model"]
    assert found.predictions["label"] == expected.tolist()
    assert report.summary["knn"]["model"]["label"] == pytest.approx(np.mean(expected == labels))
    assert (groups[found.neighbors] != groups[:, None]).all()
    assert find_neighbors(x, labels, queries="all", k=5).summary["knn"] == report.summary["knn"]
    assert (
        find_neighbors(x, labels, groups=range(120), queries="all", k=5).summary["knn"]["model"]["label"] == 1
    )


def test_the_split_keeps_a_group_together():
    x, labels, groups = crops()
    asked = np.isin(np.arange(120), index_of(find_neighbors(x, labels, groups=groups)).queries)
    assert 0 < asked.mean() < 0.5 and not set(groups[asked]) & set(groups[~asked])
    kept = index_of(find_neighbors(x, labels, groups=groups, held_out=groups < 7)).queries
    assert kept == list(range(28))
    cut = find_neighbors(x, labels, groups=groups, held_out=np.arange(120) < 30)
    assert index_of(cut).queries == kept and "both sides" in cut.warnings[0]


def test_copies_in_a_group_do_not_narrow_the_interval():
    x, labels, groups = crops(photos=60)
    once = find_neighbors(x[::4], labels[::4], queries="all", k=1, other_k=[]).results["accuracy"]
    copied = find_neighbors(x, labels, groups=groups, queries="all", k=1, other_k=[]).results["accuracy"]
    assert vars(copied.column("accuracy")[0]) == pytest.approx(vars(once.column("accuracy")[0]), abs=0.02)


def test_what_a_model_was_trained_on_votes_but_is_not_scored():
    x, seen = points(60).astype(float), np.arange(60) < 40
    labels = x[:, :3].argmax(axis=1)
    report = find_neighbors(x, labels, trained_on=seen, queries="all")
    expected = classifier(20).fit(x, labels).predict(None) == labels
    assert report.summary["knn"]["model"]["label"] == pytest.approx(expected[~seen].mean())
    with pytest.raises(InputError, match="trained on every query"):
        find_neighbors(x, labels, trained_on=[True] * 60)


def test_layers_are_scored_apart_and_sentences_and_classes_shown_in_words():
    layers, texts = {"early": points(8), "late": points(8, seed=1)}, [f"sentence {row}" for row in range(8)]
    report = find_neighbors(layers, ["n01440764", "sea_lion"] * 4, names="net", texts=texts)
    assert list(report.summary["knn"]) == ["net: early", "net: late"]
    assert (index_of(report).texts, index_of(report).classes) == (texts, {"label": ["tench", "sea lion"]})
    assert report.results["neighbors"].modality == "text"


@pytest.mark.parametrize("modality", ["text", "sound"])
def test_sentences_and_sounds_get_a_gallery_and_no_maps(run_job, tmp_path, modality):
    sentences = [f"Sentence number {row}." for row in range(8)]
    if modality == "text":
        dataset = tmp_path / "reviews.csv"
        pd.DataFrame({"text": sentences, "label": ["good", "bad"] * 4}).to_csv(dataset, index=False)
    else:
        dataset = tmp_path / "calls"
        for row in range(8):
            (folder := dataset / ["owl", "wren"][row % 2]).mkdir(parents=True, exist_ok=True)
            soundfile.write(folder / f"{row}.wav", points(50, row).ravel() / 9, 8000)
    np.save(tmp_path / "x.npy", points(8))
    spec = {"dataset": str(dataset), "models": [str(tmp_path / "x.npy")]}
    run = run_job({"kind": "neighbors", **spec})
    assert run.results["neighbors"].modality == modality
    assert read_index(run).texts == (sentences if modality == "text" else None)
    with pytest.raises(InputError, match=f"drawn over pictures, and .* holds {modality}"):
        run_job({"kind": "gradcam", **spec})


def test_labels_that_cannot_be_scored_are_named():
    x, labels, groups = crops()
    report = find_neighbors(x, {"photo": groups, "kind": labels}, groups=groups)
    assert (
        list(report.summary["knn"]["model"]) == ["kind"] and "lies in one group" in report.summary["verdict"]
    )
    with pytest.raises(InputError, match="Did you mean 'kind'"):
        find_neighbors(x, {"kind": labels}, label="kidn")


def test_a_token_is_not_scored_by_the_other_tokens_of_its_text():
    texts = torch.arange(40).repeat_interleave(4)
    tokens, labels = points(40)[texts] + 0.4 * points(160, seed=1), (texts % 2).numpy()
    batch = torch.from_numpy(tokens).view(40, 4, 16)
    features = extract_features(
        torch.nn.Identity(), [batch], pooling="tokens", mask=lambda x: torch.ones(x.shape[:2]), axes="NTC"
    )
    right = cross_val_predict(classifier(3), tokens, labels, groups=texts, cv=LeaveOneGroupOut()) == labels
    found = find_neighbors(features, labels, k=3, queries="all").summary["knn"]
    assert found["embedding"]["label"] == pytest.approx(right.mean())
