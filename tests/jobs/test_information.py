import numpy as np
import pandas as pd
import pytest
from scipy.io import wavfile

from dcorlab.analysis.information import measure_information
from dcorlab.base.errors import InputError
from dcorlab.data.embeddings import read_embeddings, write_embeddings
from dcorlab.data.samples import LabelColumn
from dcorlab.features.datasets import shuffled_batches
from dcorlab.models.class_names import encode_text, in_words
from dcorlab.specs.kinds import parse_spec
from tests.jobs.oracles import information_table
from tests.jobs.test_zoo import built, finish  # noqa: F401

N = 96
CLASSES = ("ant", "bee", "cat", "dog")
CODES = np.arange(N) % 4
ONEHOT = np.eye(4)[CODES]
IDS = [f"s{row}" for row in range(N)]


def embedding(signal, seed):
    return np.random.default_rng(seed).normal(size=(N, 12)) + signal * np.tile(ONEHOT, 3)


@pytest.fixture
def ask(run_job, tmp_path):
    def ask(*embeddings, codes=CODES, **fields):
        files = [tmp_path / f"m{index}.npz" for index in range(len(embeddings))]
        for file, values in zip(files, embeddings, strict=True):
            write_embeddings(file, values, IDS, {"animal": LabelColumn(CLASSES, codes)})
        defaults = {"targets": "onehot", "other_targets": []}
        return run_job({"kind": "information", "models": list(map(str, files)), **defaults, **fields})

    return ask


def assert_table(summary, expected, tolerance=1e-8):
    assert {name: summary[name] for name in expected} == pytest.approx(expected, abs=tolerance)


@pytest.mark.parametrize("semi", [False, True])
def test_the_table_matches_the_plain_formula(ask, semi):
    x, y = embedding(2, seed=0), embedding(1, seed=1)
    summary = ask(x, y, semi=semi).summary
    assert_table(summary, information_table(x, y, ONEHOT, semi))
    assert summary["verdict"].startswith("m0.npz knows more about the labels than m1.npz")
    low, high = summary["intervals"]["x_shuffled"]
    assert low < 0 < high


@pytest.mark.parametrize("y", [embedding(3, seed=3), 3 * embedding(3, seed=2)], ids=["alike", "scaled copy"])
def test_the_verdict_admits_no_clear_difference(ask, y):
    assert ask(embedding(3, seed=2), y).summary["verdict"].startswith("There is no clear difference")


def test_the_function_gives_the_numbers_of_the_job(ask):
    x, y = embedding(2, seed=0), embedding(1, seed=1)
    job = ask(x, y, samples=60, seed=3)
    report = measure_information(
        x, y, np.array(CLASSES)[CODES], names=["m0.npz", "m1.npz"], samples=60, seed=3
    )
    assert report.summary == job.summary and list(report.results) == list(job.results)


@pytest.mark.slow
def test_a_trained_model_is_scored_on_the_samples_that_it_did_not_see(run_job, small_spec):
    trained = run_job(small_spec)
    models = [str(trained.folder), "convnet4:random"]
    fields = {"targets": "onehot", "other_targets": [], "other_poolings": []}
    run = run_job({"kind": "information", "dataset": small_spec["dataset"], "models": models, **fields})
    assert run.summary["n"] == 24
    assert all(row[0].startswith("test/") for row in run.results["samples"].rows)


def test_a_gallery_plays_sounds(run_job, embeddings, tmp_path):
    for row in range(12):
        (folder := tmp_path / "sounds" / CLASSES[row // 6]).mkdir(parents=True, exist_ok=True)
        wavfile.write(folder / f"{row:02}.wav", 8000, np.full(100 + row, 0.5, dtype=np.float32))
    models = embeddings(x=embedding(1, seed=0)[:12], y=embedding(1, seed=1)[:12])
    fields = {"dataset": str(tmp_path / "sounds"), "targets": "onehot", "other_targets": []}
    run = run_job({"kind": "information", "models": models, **fields})
    top, first = run.results["samples"].rows[0][0], run.results["images"].rows[0].pictures[0]
    rate, sound = wavfile.read(run.folder / first.path)
    assert (rate, sound.tolist()) == (8000, [16383] * (100 + int(top[-6:-4])))


@pytest.mark.slow
def test_text_models_are_measured_and_a_gallery_shows_sentences(run_job, tmp_path):
    topics = {"food": "bread soup rice cheese fruit cake", "sport": "tennis golf rugby chess polo hockey"}
    frames = ["I like {}.", "Nobody at home has ever cared much for {}.", "Is there {} today?"]
    rows = [
        (form.format(word), topic) for topic in topics for word in topics[topic].split() for form in frames
    ]
    pd.DataFrame(rows, columns=["text", "label"]).to_csv(tmp_path / "said.csv", index=False)
    name = "sentence-transformers/all-MiniLM-L6-v2"
    spec = {"dataset": str(tmp_path / "said.csv"), "models": [name, f"{name}:random"]}
    run = run_job({"kind": "information", **spec})
    assert run.summary["probes"]["x"]["value"] > 0.9 and len(run.results["sensitivity"].rows) > 2
    assert {picture.text for picture in run.results["images"].rows[0].pictures} <= set(dict(rows))
    assert (
        run_job({"kind": "dependence", **spec, "models": [name], "samples": 20}).summary["dimensions"] == 384
    )


def test_a_model_that_fails_is_reported_and_the_others_finish(run_job):
    models = ["convnet4:random", "no_such_model", "convnet4:random"]
    fields = {"targets": "onehot", "other_targets": [], "samples": 24}
    run = run_job({"kind": "information", "dataset": "shapes4", "models": models, **fields})
    assert list(run.summary["failed"]) == ["no_such_model"] and len(run.summary["ranking"]) == 2
    assert "no_such_model failed" in run.results["warnings"].text


@pytest.mark.slow
def test_a_zoo_takes_what_its_parts_extracted_with_one_model_in_memory(tmp_path, built):  # noqa: F811
    fields = {"targets": "onehot", "other_targets": [], "other_poolings": [], "samples": 24}
    spec = parse_spec(
        {"kind": "information", "dataset": "shapes4", "models": ["convnet4:random"] * 6, **fields}
    )
    finish(spec.parts()[1], tmp_path / "part")
    outcomes = [
        "Its worker was lost.",
        tmp_path / "part" / "out",
        "The job passed this worker's memory limit.",
    ]
    summary = finish(spec, tmp_path / "whole", outcomes)
    assert built == [0] * 4 and list(summary["failed"]) == ["convnet4:random (5)", "convnet4:random (6)"]
    alone = finish(spec.model_copy(update={"models": spec.models[:4]}), tmp_path / "alone")
    assert (summary["ranking"], summary["partners"]) == (alone["ranking"], alone["partners"])


def test_a_projection_leaves_a_positive_partial_value_though_it_knows_nothing_else(ask):
    wide = np.random.default_rng(0).normal(size=(N, 2048)) + 0.3 * np.tile(ONEHOT, 512)
    assert ask(wide, embedding(1, seed=1)).summary["intervals"]["x_given_itself"][0] > 0


def test_influence_is_the_change_on_leaving_a_sample_out(ask):
    x, y = embedding(2, seed=0), embedding(1, seed=1)
    run = ask(x, y)
    top = run.results["samples"].to_frame().iloc[0]
    rest = np.arange(N) != IDS.index(top["id"])
    without = information_table(x[rest], y[rest], ONEHOT[rest])
    assert top["on the difference"] == pytest.approx(run.summary["difference"] - without["x"] + without["y"])


def test_the_class_that_only_x_tells_apart_drives_the_difference(ask):
    x, y = embedding(0, seed=0), embedding(0, seed=1)
    x[CODES == 2] += 2
    assert ask(x, y).results["classes"].rows[0][0] == "cat"


def test_more_models_are_ranked_with_every_pair(ask):
    embeddings = [embedding(signal, seed) for seed, signal in enumerate((1, 3, 0))]
    run = ask(*embeddings)
    assert run.summary["ranking"] == ["m1.npz", "m0.npz", "m2.npz"]
    expected = information_table(embeddings[1], embeddings[2], ONEHOT)
    pairs = run.results["pairs"].values
    assert (pairs[1][2], pairs[2][1], pairs[1][1]) == pytest.approx(
        (expected["x_given_y"], expected["y_given_x"], 0)
    )
    assert len(run.results["differences"].rows) == 3


def test_own_vectors_are_matched_by_class_name_or_by_sample_id(ask, tmp_path):
    x, y = embedding(2, seed=0), embedding(1, seed=1)
    vectors = np.random.default_rng(5).normal(size=(4, 3))
    write_embeddings(tmp_path / "classes.npz", vectors[::-1], CLASSES[::-1])
    write_embeddings(tmp_path / "samples.npz", vectors[CODES][::-1], IDS[::-1])
    for file in ("classes.npz", "samples.npz"):
        assert_table(ask(x, y, targets=str(tmp_path / file)).summary, information_table(x, y, vectors[CODES]))

    write_embeddings(tmp_path / "others.npz", vectors, ["ant", "bee", "cat", "elk"])
    with pytest.raises(InputError, match="none for the class 'dog'"):
        ask(x, y, targets=str(tmp_path / "others.npz"))


def test_a_ranking_that_other_targets_reverse_is_reported(ask, tmp_path):
    x, y = embedding(2, seed=0), embedding(0, seed=1)
    y[CODES >= 2] += 1.5
    write_embeddings(tmp_path / "two_groups.npz", np.array([[0.0], [0], [1], [1]]), CLASSES)
    summary = ask(x, y, other_targets=[str(tmp_path / "two_groups.npz")]).summary
    assert summary["ranking_holds"] is False
    assert "reverses under pooling 'auto' with targets 'two_groups.npz'" in summary["verdict"]


def test_unlabelled_samples_are_left_out(ask):
    x, y = embedding(2, seed=0), embedding(1, seed=1)
    run = ask(x, y, codes=np.where(np.arange(N) < 10, -1, CODES))
    assert_table(run.summary, information_table(x[10:], y[10:], ONEHOT[10:]))
    assert run.summary["n"] == N - 10


def test_a_column_of_measurements_is_a_quantity(run_job, tmp_path):
    x, y = embedding(0, seed=0), embedding(0, seed=1)
    np.savez(tmp_path / "x.npz", embeddings=x, weight=50 + 10 * x[:, 0])
    np.save(tmp_path / "y.npy", y)
    models = [str(tmp_path / "x.npz"), str(tmp_path / "y.npy")]
    summary = run_job({"kind": "information", "models": models, "label": "weight"}).summary
    assert_table(summary, information_table(x, y, x[:, :1]))
    assert summary["probes"]["x"]["value"] > 0.95


def test_classes_that_are_only_numbered_are_one_hot(run_job, tmp_path):
    x, y = embedding(2, seed=0), embedding(1, seed=1)
    np.savez(tmp_path / "x.npz", embeddings=x, label=CODES)
    np.save(tmp_path / "y.npy", y)
    run = run_job({"kind": "information", "models": [str(tmp_path / "x.npz"), str(tmp_path / "y.npy")]})
    assert_table(run.summary, information_table(x, y, ONEHOT))
    assert run.results["information"].method["targets"] == "onehot"


def test_bad_targets_and_a_single_class_are_refused(ask):
    x = embedding(1, seed=0)
    with pytest.raises(InputError, match="Did you mean 'onehot'"):
        ask(x, x, targets="one-hot")
    with pytest.raises(InputError, match="fewer than two classes"):
        ask(x, x, codes=np.zeros(N, dtype=int))


@pytest.mark.parametrize("check_samples", [16, 512], ids=["streamed", "in memory"])
def test_the_paper_preset_averages_semi_partial_values_of_flattened_maps(run_job, check_samples):
    shared = {"dataset": "shapes4", "models": ["convnet4:random"] * 2, "samples": 48}
    flat = run_job({"kind": "neighbors", "pooling": "flatten", **shared})
    x, y = map(read_embeddings, sorted(flat.folder.glob("features/*/embedding.npz")))
    targets = np.eye(6)[x.labels["shape"].codes]
    tables = [
        information_table(x.values[rows], y.values[rows], targets[rows], semi=True)
        for rows in shuffled_batches(48, 16, seed=0)
    ]
    changes = {"targets": "onehot", "other_targets": [], "statistic_batch_size": 16}
    run = run_job(
        {"kind": "information", "preset": "paper", "check_samples": check_samples, **shared, **changes}
    )
    assert_table(run.summary, {name: np.mean([table[name] for table in tables]) for name in tables[0]}, 1e-4)
    for row in run.results["images"].rows:
        assert all((run.folder / picture.path).is_file() for picture in row.pictures)


def test_class_names_become_words():
    names = ["n01440764", "chain_saw", "n99999999"]
    assert [in_words(name) for name in names] == ["tench", "chain saw", "n99999999"]


@pytest.mark.slow
def test_minilm_matches_the_published_similarities():
    # From the quickstart of the sentence-transformers documentation.
    sentences = ["The weather is lovely today.", "It's so sunny outside!", "He drove to the stadium."]
    vectors = encode_text(sentences, "sentence-transformers/all-MiniLM-L6-v2")
    assert (vectors @ vectors[0]).tolist() == pytest.approx([1, 0.6660, 0.1046], abs=1e-4)
