import numpy as np
import pytest
import torch
from PIL import Image

from dcorlab.base.errors import InputError
from dcorlab.data.embeddings import read_embeddings, write_embeddings
from dcorlab.jobs.context import JobContext
from dcorlab.jobs.inputs import open_inputs
from dcorlab.jobs.local import LocalHost
from dcorlab.models.backbones import load_backbone
from dcorlab.models.small_nets import ConvNet4
from dcorlab.specs.analysis import AnalysisSpec

NET = "convnet4:random"


@pytest.fixture
def opened(tmp_path):
    (tmp_path / "out").mkdir()

    def opened(**fields):
        context = JobContext(LocalHost(tmp_path / "out", tmp_path / "cache"), torch.device("cpu"))
        return open_inputs(AnalysisSpec(kind="test", **{"models": [NET], **fields}), context)

    return opened


@pytest.fixture
def folder(tmp_path):
    for index in range(10):
        draw(tmp_path / "images" / "ab"[index % 2] / f"{index}.png", index)
    return tmp_path / "images"


def draw(path, seed):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.random.default_rng(seed).integers(256, size=(40, 48, 3), dtype=np.uint8)).save(path)


@pytest.fixture
def passes(monkeypatch):
    """The sizes of the forward passes that any convnet4 has run."""
    sizes, forward = [], ConvNet4.forward_features
    monkeypatch.setattr(ConvNet4, "forward_features", lambda net, x: sizes.append(len(x)) or forward(net, x))
    return sizes


def test_a_second_question_runs_no_forward_pass(opened, passes):
    first = opened(dataset="shapes4", samples=34, batch_size=16)
    features = first.features(first.models[0], first.models[0].blocks)
    second = opened(dataset="shapes4", samples=34)
    assert torch.equal(second.features(second.models[0], ["layer2"])["layer2"], features["layer2"])
    assert passes == [2, 16, 16, 2]  # the first is the self-check


def test_the_cache_follows_weights_pooling_preprocessing_and_files(opened, folder, passes):
    def embed(pooling="auto", size=None, **fields):
        inputs = opened(dataset=str(folder), **fields)
        if size:
            backbone = inputs.models[0].backbone
            backbone.preprocessing = type(backbone.preprocessing)((3, size, size), (0.5,) * 3, (0.25,) * 3)
        return inputs.embedding(inputs.models[0], pooling)

    original = embed()
    for changed in (embed(seed=1), embed("max"), embed(size=24)):
        assert not torch.equal(changed, original)
    draw(folder / "a" / "0.png", seed=99)
    assert (embed() != original).any(dim=1).sum() == 1
    assert passes.count(10) == 5


def test_a_damaged_cache_is_computed_again(opened, tmp_path):
    inputs = opened(dataset="shapes4", samples=8)
    expected = inputs.embedding(inputs.models[0]).clone()
    for file in (tmp_path / "cache" / "features").iterdir():
        file.write_bytes(file.read_bytes()[:100])
    inputs = opened(dataset="shapes4", samples=8)
    assert torch.equal(inputs.embedding(inputs.models[0]), expected)


def test_an_unreadable_image_is_left_out_for_models_and_embeddings_alike(opened, folder, tmp_path):
    whole = opened(dataset=str(folder))
    expected = whole.embedding(whole.models[0])
    write_embeddings(tmp_path / "reversed.npz", expected.numpy()[::-1], whole.ids[::-1])
    broken = folder / "b" / "3.png"
    broken.write_bytes(broken.read_bytes()[:500])

    inputs = opened(dataset=str(folder), models=[NET, str(tmp_path / "reversed.npz")], samples=7)
    assert len(inputs) == 7
    assert "b/3.png" not in inputs.ids
    assert any("3.png" in warning for warning in inputs.context.warnings)
    for model in inputs.models:
        torch.testing.assert_close(
            inputs.embedding(model), expected[[whole.ids.index(i) for i in inputs.ids]]
        )


def test_downloaded_features_have_their_ids_and_work_without_a_dataset(opened, tmp_path):
    inputs = opened(dataset="shapes4", samples=12, models=[NET, NET])
    expected = [inputs.embedding(model) for model in inputs.models]
    assert not torch.equal(*expected)
    files = sorted((tmp_path / "out" / "features").glob("*/embedding.npz"))
    assert read_embeddings(files[0]).ids == inputs.ids

    again = opened(models=[str(file) for file in files])
    assert again.images is None
    assert len({model.name for model in again.models}) == 2
    assert set(again.labels) == set(inputs.labels)
    for model, values in zip(again.models, expected, strict=True):
        assert torch.equal(again.embedding(model), values)


def test_streamed_batches_are_shuffled_and_cover_every_sample_once(opened, passes):
    inputs = opened(dataset="shapes4", samples=34, batch_size=10)
    whole = inputs.features(inputs.models[0], ["layer3"], "flatten")["layer3"]
    seen = []
    for rows, (layers,) in inputs.batches([["layer3"]], "flatten", 16, seed=0):
        torch.testing.assert_close(layers["layer3"], whole[rows])
        seen.append(rows.tolist())
    assert [len(rows) for rows in seen] == [16, 18]
    assert seen[0] + seen[1] != sorted(seen[0] + seen[1]) == list(range(34))
    assert max(passes) == 10


def test_a_training_run_is_a_model(opened, run_job):
    trained = run_job({"kind": "train", "preset": "shapes4-baseline", "samples": 128, "epochs": 1})
    inputs = opened(dataset="shapes4", samples=8, models=[str(trained.folder)])
    backbone = load_backbone("", weights=trained.folder / "encoder.safetensors")
    images = torch.stack([backbone.preprocessing(inputs.images.image(row)) for row in range(8)])
    torch.testing.assert_close(inputs.embedding(inputs.models[0]), backbone.embed(images))
    assert backbone.fingerprint() != load_backbone(NET).fingerprint()


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({}, "needs a 'dataset'"),
        ({"models": ["missing.npy"]}, "no file or upload called 'missing.npy'"),
        ({"dataset": "shapes4", "models": ["data/missing.npz"]}, "no file or upload"),
    ],
)
def test_missing_inputs_are_named(opened, fields, message):
    with pytest.raises(InputError, match=message):
        opened(**fields)


def test_a_model_that_gives_nan_is_named(opened):
    inputs = opened(dataset="shapes4", samples=4)
    inputs.models[0].backbone.module.layer2[0].weight.data.fill_(torch.nan)
    with pytest.raises(InputError, match="'layer2' of convnet4:random gives NaN"):
        inputs.features(inputs.models[0], ["layer1", "layer2"])
