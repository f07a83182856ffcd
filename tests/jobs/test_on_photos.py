"""The figures of docs/results.md. Set DCORLAB_HOME to keep the features between runs."""

import os
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from sklearn.neighbors import KNeighborsClassifier
from timm.data import create_transform, resolve_model_data_config

from dcorlab.analysis.dependence_maps.scores import Scored, scored_maps, split_references
from dcorlab.analysis.gradcam import LayerTrace
from dcorlab.data.catalogue import open_dataset
from dcorlab.data.embeddings import read_embeddings
from dcorlab.features.datasets import dataset_features
from dcorlab.jobs.targets import TEXT_ENCODERS
from dcorlab.models.backbones import load_backbone
from dcorlab.models.class_names import encode_text, in_words
from dcorlab.results import NeighborIndex
from tests.jobs.oracles import information_table

pytestmark = pytest.mark.reproduction

VIT, RESNET = "google/vit-base-patch16-224", "resnet18.a1_in1k"


@pytest.fixture(scope="session")
def job_cache(job_cache):
    return Path(home) / "cache" if (home := os.environ.get("DCORLAB_HOME")) else job_cache


@pytest.fixture(scope="module")
def photos(shared_data, job_cache):
    return open_dataset("photos", shared_data / "photos", job_cache)


@pytest.fixture(scope="module")
def targets(photos):
    column = photos.column()
    return encode_text([in_words(name) for name in column.classes], TEXT_ENCODERS["minilm"])[column.codes]


@pytest.fixture
def pair(shared_data):
    return {"dataset": str(shared_data / "photos"), "models": [VIT, RESNET]}


def downloaded(run, model):
    return read_embeddings(run.folder / "features" / model.replace("/", "_") / "embedding.npz").values


@torch.no_grad()
def test_the_information_table_matches_float64(run_job, pair, photos, targets):
    from transformers import AutoImageProcessor, AutoModel

    run = run_job({"kind": "information", **pair, "other_targets": ["bert", "onehot"]})
    resnet = timm.create_model(RESNET, pretrained=True, num_classes=0).eval()
    transform = create_transform(**resolve_model_data_config(resnet))
    y = torch.cat([resnet(transform(photos.image(row))[None]) for row in range(len(photos))])
    x = downloaded(run, VIT)
    inputs = AutoImageProcessor.from_pretrained(VIT)(
        [photos.image(0), photos.image(319)], return_tensors="pt"
    )
    np.testing.assert_allclose(
        x[[0, 319]], AutoModel.from_pretrained(VIT)(**inputs).last_hidden_state[:, 0], atol=1e-4
    )

    expected = information_table(x, y, targets)
    error = max(abs(run.summary[name] - value) for name, value in expected.items())
    print(f"{run.summary}\nlargest error {error:.1e}")
    assert error < 1e-3
    for control in ("x_shuffled", "y_shuffled"):
        low, high = run.summary["intervals"][control]
        assert low < 0 < high


def test_knn_predictions_match_scikit_learn(run_job, pair, photos):
    run = run_job({"kind": "neighbors", **pair})
    index = NeighborIndex.model_validate_json((run.folder / "neighbors.json").read_bytes())
    held_out, labels = photos.held_out, photos.column().codes
    for model in (VIT, RESNET):
        values = downloaded(run, model).astype(float)
        knn = KNeighborsClassifier(
            20, weights=lambda distance: np.exp((1 - distance) / 0.07), metric="cosine"
        )
        expected = knn.fit(values[~held_out], labels[~held_out]).predict(values[held_out])
        np.testing.assert_array_equal(np.array(index.models[model].predictions["class"])[held_out], expected)


def test_a_vit_and_a_resnet_get_every_map(run_job, pair):
    run = run_job({"kind": "gradcam", **pair})
    print(run.summary)
    assert run.summary["layers"] == ["layers.11.layernorm_before", "layer4"]
    assert [len(row.pictures) for row in run.results["maps"].rows] == [7] * 24
    assert run.summary["stability"]["y"] > 0.5


def test_the_default_map_favours_the_labelled_half(photos, targets):
    """Each of 64 photos that are not references stands once left and once right of another class's."""
    resnet = load_backbone(RESNET)
    known, shown = np.flatnonzero(~photos.held_out), np.flatnonzero(photos.held_out)
    references = photos.select(known)
    (features,) = dataset_features(resnet, references, [("embedding", "auto")]).values()
    scored, halves = Scored(references.ids, targets[known]), split_references(references.column().codes)
    inputs = {row: resnet.preprocessing(photos.image(row)) for row in shown}

    random, codes = np.random.default_rng(0), photos.column().codes
    wins = {"covariance": [], "correlation": []}
    for row in shown:
        first, second = random.choice(shown[codes[shown] != codes[row]], 2)
        joined = [
            torch.cat([inputs[row], inputs[first]], dim=2),
            torch.cat([inputs[second], inputs[row]], dim=2),
        ]
        trace, queries = (
            LayerTrace(resnet, torch.stack(joined)),
            Scored(["left", "right"], targets[[row, row]]),
        )
        for objective, outcomes in wins.items():
            for side, found in enumerate(scored_maps(trace, queries, scored, features, halves, objective)):
                mass = [half.sum().item() for half in found.values.chunk(2, dim=1)]
                outcomes.append(mass[side] > mass[1 - side])
    print({objective: f"{sum(outcomes)} of {len(outcomes)}" for objective, outcomes in wins.items()})
    assert len(wins["covariance"]) == 128
    assert np.mean(wins["covariance"]) >= 0.88


@pytest.mark.parametrize("seed", [0, 1, 2])
def test_fine_tuning_raises_the_held_out_partial_value(run_job, shared_data, seed):
    spec = {
        "kind": "finetune",
        "dataset": str(shared_data / "photos"),
        "models": [RESNET, "resnet50.a1_in1k"],
    }
    run = run_job({**spec, "image_size": 96, "epochs": 5, "seed": seed, "images": 0})
    print(run.summary)
    assert run.summary["x_given_y"] > run.summary["control"]["x_given_y"]


def test_the_preset_raises_the_held_out_partial_value(run_job):
    run = run_job({"kind": "finetune", "preset": "shapes4-finetune"})
    print(run.summary)
    assert run.summary["x_given_y"] > run.summary["control"]["x_given_y"]
