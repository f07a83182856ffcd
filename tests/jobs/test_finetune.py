import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from dcorlab.base.errors import InputError
from dcorlab.data.catalogue import open_dataset
from dcorlab.data.embeddings import read_embeddings
from dcorlab.data.images.shapes4 import shapes4
from dcorlab.features.datasets import dataset_features
from dcorlab.jobs.local import run
from dcorlab.models.backbones import load_backbone
from dcorlab.specs.kinds import parse_spec
from dcorlab.training.reports.partial_stages import Evaluation
from tests.jobs.oracles import information_table

READING = "embedding", "auto"

SPEC = {
    "kind": "finetune",
    "dataset": "shapes4",
    "models": ["convnet4:random"] * 2,
    "targets": "onehot",
    "label": "Shape",  # in another case than the column
    "samples": 384,
    "evaluation_samples": 120,
    "epochs": 3,
    "batch_size": 32,
    "learning_rate": 2e-4,
    "alpha": 3,
    "images": 2,
}


@pytest.fixture(scope="module")
def tuned(tmp_path_factory, job_cache):
    return run(SPEC, tmp_path_factory.mktemp("finetune"), cache=job_cache)


def features(job, name):
    return read_embeddings(job.folder / "features" / name / "embedding.npz")


def test_the_partial_term_raises_the_held_out_partial_value(tuned):
    y = features(tuned, "y")
    expected = {
        stage: information_table(
            features(tuned, f"x-{stage}").values, y.values, np.eye(6)[y.labels["shape"].codes]
        )
        for stage in ("before", "control", "finetuned")
    }
    for stage in ("before", "control"):
        assert {name: tuned.summary[stage][name] for name in expected[stage]} == pytest.approx(
            expected[stage], abs=1e-4
        )
    gain = expected["finetuned"]["x_given_y"] - expected["control"]["x_given_y"]
    assert gain > 0.01 and tuned.summary["gain"]["x_given_y"] == pytest.approx(gain, abs=1e-4)
    assert f"the difference is {gain:.3f}" in tuned.summary["verdict"]
    assert tuned.summary["y"] == tuned.summary["before"]["y"]


def test_the_table_and_accuracy_follow_from_the_downloads(tuned):
    x, y = features(tuned, "x-finetuned"), features(tuned, "y")
    assert min(map(int, x.ids)) >= 8000  # held out
    expected = information_table(x.values, y.values, np.eye(6)[x.labels["shape"].codes])
    assert {name: tuned.summary[name] for name in expected} == pytest.approx(expected, abs=1e-4)

    head = load_file(tuned.folder / "classifier.safetensors")
    predicted = (torch.from_numpy(x.values) @ head["weight"].T + head["bias"]).argmax(dim=1)
    shapes = np.array(["circle", "triangle", "square", "cross", "ring", "bar"])
    truth = np.array(x.labels["shape"].classes)[x.labels["shape"].codes]
    assert tuned.summary["accuracy"] == pytest.approx(np.mean(shapes[predicted] == truth))


def test_maps_are_drawn_for_every_stage(tuned):
    gallery = tuned.results["maps"]
    assert [len(row.pictures) for row in gallery.rows] == [len(gallery.columns)] * 2 == [8, 8]


@pytest.mark.slow
def test_the_result_is_a_model_for_other_kinds(tuned, run_job):
    x = features(tuned, "x-finetuned")
    again = run_job(
        {"kind": "neighbors", "dataset": "shapes4", "models": [str(tuned.folder)], "samples": 600}
    )
    found = features(again, tuned.folder.name)
    shared = sorted(set(x.ids) & set(found.ids))
    assert shared
    ours, theirs = (file.values[[file.ids.index(sample) for sample in shared]] for file in (x, found))
    np.testing.assert_allclose(ours, theirs, atol=1e-4)


def test_the_control_differs_by_alpha_alone(run_job):
    small = {"samples": 64, "epochs": 1, "images": 0, "augmentation": "light", "optimizer": "sgd"}
    job = run_job({**SPEC, **small, "alpha": 1e-12})
    np.testing.assert_allclose(
        features(job, "x-control").values, features(job, "x-finetuned").values, atol=1e-5
    )
    assert "gained" not in job.summary["verdict"]


def test_a_diverging_run_stops_with_a_hint(run_job):
    with pytest.raises(InputError, match="learning_rate"):
        run_job(
            {
                **SPEC,
                "samples": 64,
                "epochs": 30,
                "optimizer": "sgd",
                "learning_rate": 1000,
                "weight_decay": 10,
            }
        )


def test_copies_within_groups_do_not_make_a_map_look_stable(tmp_path):
    """Two halves of the references that hold copies of each other would agree perfectly."""
    images, rows = shapes4(), ["file,split,shape,scene"]
    for index in range(60):
        for copy in "ab":
            images.image(index).save(tmp_path / f"{index}{copy}.png")
            split, shape = "train" if index < 44 else "test", images.column("shape").class_of(index)
            rows.append(f"{index}{copy}.png,{split},{shape},s{index}")
    (tmp_path / "labels.csv").write_text("\n".join(rows))
    folder = open_dataset("scenes", tmp_path, tmp_path / ".cache").grouped_by("scene")
    model, found = load_backbone("convnet4:random"), []
    for chosen in (folder, folder.select(np.flatnonzero([name.endswith("a.png") for name in folder.ids]))):
        training, held_out = chosen.split()
        embedded = [dataset_features(model, each, [READING])[READING] for each in (training, held_out)]
        rows = [row for row, name in enumerate(held_out.ids) if name.endswith("a.png")]
        queries, spec = (held_out.select(rows), embedded[1][rows]), parse_spec({**SPEC, "images": len(rows)})
        evaluation = Evaluation(spec, "shape", torch.eye(6), (training, embedded[0]), queries)
        found.append([each.stability for each in evaluation.maps(model, embedded[0], partial=False)[0]])
    assert any(found[1]) and found[0] == pytest.approx(found[1], abs=1e-3)
