import json
import weakref

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from safetensors.torch import save_file

from dcorlab.analysis.paired import Paired
from dcorlab.base.errors import InputError
from dcorlab.data.embeddings import read_embeddings, write_embeddings
from dcorlab.jobs.context import JobContext
from dcorlab.jobs.inputs import open_models
from dcorlab.jobs.local import LocalHost
from dcorlab.models.backbones import load_backbone
from dcorlab.models.training_record import training_record
from dcorlab.nn.small_nets import ConvNet4
from dcorlab.specs.analysis import AnalysisSpec

NET = "convnet4:random"


@pytest.fixture
def opened(tmp_path):
    (tmp_path / "out").mkdir()

    def opened(unseen=False, **fields):
        context = JobContext(LocalHost(tmp_path / "out", tmp_path / "cache"), torch.device("cpu"))
        spec, opened.context = AnalysisSpec(kind="test", **{"models": [NET], **fields}), context
        paired = Paired.of(open_models(spec, context))
        return (paired.unseen() if unseen else paired).draw(spec.samples, spec.seed)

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
    features = first.models[0].read(first.models[0].blocks)
    second = opened(dataset="shapes4", samples=34)
    assert torch.equal(second.models[0].read(["layer2"])["layer2"], features["layer2"])
    assert passes == [2, 16, 16, 2]  # the first is the self-check


def test_the_cache_follows_weights_pooling_preprocessing_and_files(opened, folder, passes):
    def embed(pooling="auto", size=None, **fields):
        inputs = opened(dataset=str(folder), **fields)
        if size:
            backbone = inputs.models[0].source.backbone
            backbone.preprocessing = type(backbone.preprocessing)((3, size, size), (0.5,) * 3, (0.25,) * 3)
        return inputs.models[0].embedding(pooling)

    original = embed()
    for changed in (embed(seed=1), embed("max"), embed(size=24)):
        assert not torch.equal(changed, original)
    draw(folder / "a" / "0.png", seed=99)
    assert (embed() != original).any(dim=1).sum() == 1
    assert passes.count(10) == 5


def test_a_damaged_cache_is_computed_again(opened, tmp_path):
    inputs = opened(dataset="shapes4", samples=8)
    expected = inputs.models[0].embedding().clone()
    for file in (tmp_path / "cache" / "features").iterdir():
        file.write_bytes(file.read_bytes()[:100])
    inputs = opened(dataset="shapes4", samples=8)
    assert torch.equal(inputs.models[0].embedding(), expected)


def test_an_unreadable_image_is_left_out_for_models_and_embeddings_alike(opened, folder, tmp_path):
    whole = opened(dataset=str(folder))
    expected = whole.models[0].embedding()
    write_embeddings(tmp_path / "reversed.npz", expected.numpy()[::-1], whole.samples.ids[::-1])
    broken = folder / "b" / "3.png"
    broken.write_bytes(broken.read_bytes()[:500])

    inputs = opened(dataset=str(folder), models=[NET, str(tmp_path / "reversed.npz")], samples=7)
    assert len(inputs) == 7
    assert "b/3.png" not in inputs.samples.ids
    assert any("3.png" in warning for warning in inputs.samples.warnings)
    for model in inputs.models:
        torch.testing.assert_close(
            model.embedding(), expected[[whole.samples.ids.index(i) for i in inputs.samples.ids]]
        )


def test_downloaded_features_have_their_ids_and_work_without_a_dataset(opened, tmp_path):
    inputs = opened(dataset="shapes4", samples=12, models=[NET, NET])
    expected = [model.embedding() for model in inputs.models]
    assert not torch.equal(*expected)
    files = sorted((tmp_path / "out" / "features").glob("*/embedding.npz"))
    assert list(read_embeddings(files[0]).ids) == list(inputs.samples.ids)

    again = opened(models=[str(file) for file in files])
    assert not again.samples.modalities
    assert len({model.name for model in again.models}) == 2
    assert set(again.samples.labels) == set(inputs.samples.labels)
    for model, values in zip(again.models, expected, strict=True):
        assert torch.equal(model.embedding(), values)


def test_streamed_batches_hold_the_rows_that_were_asked_for(opened, passes):
    inputs = opened(dataset="shapes4", samples=34, batch_size=10)
    whole = inputs.models[0].read(["layer3"], "flatten")["layer3"]
    batches = torch.randperm(34).split([16, 18])
    for rows, layers in zip(batches, inputs.models[0].stream(["layer3"], "flatten", batches), strict=True):
        torch.testing.assert_close(layers["layer3"], whole[rows])
    assert max(passes) == 10


def test_a_training_run_is_a_model(opened, run_job, folder):
    for index in range(10, 30):
        draw(folder / "ab"[index % 2] / f"{index}.png", index)
    fields = {"dataset": str(folder), "label": "class", "batch_size": 8, "epochs": 1}
    trained = run_job({"kind": "train", "preset": "shapes4-baseline", **fields})
    own = opened(dataset=str(folder), models=[str(trained.folder)])
    assert own.models[0].source.trained_on == set(own.samples.split()[0].ids)
    inputs = opened(dataset="shapes4", samples=8, models=[str(trained.folder)])
    backbone = load_backbone("", weights=trained.folder / "encoder.safetensors")
    images = torch.stack([backbone.preprocessing(inputs.samples.image(row)) for row in range(8)])
    torch.testing.assert_close(inputs.models[0].embedding(), backbone.embed(images))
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
    inputs.models[0].source.backbone.module.layer2[0].weight.data.fill_(torch.nan)
    with pytest.raises(InputError, match="'layer2' of convnet4:random gives NaN"):
        inputs.models[0].read(["layer1", "layer2"])


@pytest.fixture
def loaded(monkeypatch):
    """Weak references to every network that a job has loaded."""
    modules = []

    def load(*arguments, **options):
        assert not any(module() for module in modules[-1:]) or options["seed"] == 0
        backbone = load_backbone(*arguments, **options)
        modules.append(weakref.ref(backbone.module))
        return backbone

    monkeypatch.setattr("dcorlab.features.representers.load_backbone", load)
    return modules


def test_one_network_is_in_memory_at_a_time(opened, loaded):
    inputs = opened(dataset="shapes4", samples=8, models=[NET] * 4)
    assert not loaded
    for model in inputs.models:
        model.read(model.blocks)
    assert [module() is not None for module in loaded] == [False, False, False, True]


def test_stored_features_load_no_network_even_after_relabelling(opened, folder, loaded, tmp_path):
    def ask(labels, **fields):
        rows = [f"{'ab'[index % 2]}/{index}.png,{labels[index % 2]}" for index in range(10)]
        (folder / "labels.csv").write_text("\n".join(["file,label", *rows]))
        inputs = opened(dataset=str(folder), **fields)
        return inputs, inputs.models[0].read(inputs.models[0].blocks)

    first, expected = ask(["cat", "dog"])
    needed = first.models[0].source.stored_files(first.samples, [(layer, "auto") for layer in expected])
    assert set(needed) == set((tmp_path / "cache" / "features").iterdir())
    second, found = ask(["dog", "fox"])
    assert len(loaded) == 1
    assert second.samples.column().classes == ("dog", "fox")
    torch.testing.assert_close(found, expected, rtol=0, atol=0)
    assert second.models[0].facts == first.models[0].facts
    assert opened.context.provenance["model_fingerprints"] == {NET: load_backbone(NET).fingerprint()}
    with pytest.raises(InputError, match="Did you mean 'layer4'"):
        second.models[0].source.check_layers(["layer5"])

    third, rounded = ask(["dog", "fox"], precision="bfloat16")
    assert not torch.equal(rounded["layer4"], expected["layer4"])
    assert third.models[0].facts["precision"] == "bfloat16"


def test_files_with_layers_are_read_when_asked_and_a_bad_one_fails_alone(opened, tmp_path):
    early, late = np.random.default_rng(0).normal(size=(2, 12, 3)).astype(np.float32)
    ids = np.array([f"row{index}" for index in range(12)])
    np.savez(tmp_path / "a.npz", ids=ids, early=early, late=late)
    np.savez(tmp_path / "b.npz", ids=ids[::-1], early=early[::-1], late=late[::-1])
    np.save(tmp_path / "short.npy", early[:9])
    inputs = opened(models=[str(tmp_path / name) for name in ("a.npz", "short.npy", "b.npz")], samples=8)
    first, short, second = inputs.models
    rows = [int(name[3:]) for name in inputs.samples.ids]
    assert second.blocks == ["early", "late"]
    assert np.array_equal(second.read(["early"])["early"], early[rows])
    assert np.array_equal(first.embedding(), late[rows])
    assert len(opened.context.provenance["file_fingerprints"]) == 2
    with pytest.raises(InputError, match="9 rows"):
        short.embedding()


@pytest.mark.parametrize("split", [None, ["train"] * 37 + ["test"] * 23])
def test_a_group_stays_on_one_side_of_the_split(opened, tmp_path, split):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 3)), columns=["e0", "e1", "e2"])
    table["patient"], table["label"] = np.arange(60) // 4, np.where(np.arange(60) // 4 % 2, "ill", "well")
    (table.assign(split=split) if split else table).to_csv(tmp_path / "scans.csv", index=False)
    inputs = opened(models=[str(tmp_path / "scans.csv")], groups="patient")
    assert np.array_equal(inputs.samples.groups, table["patient"])
    assert (list(inputs.samples.labels), inputs.models[0].source.columns) == (["label"], ("e0", "e1", "e2"))
    assert inputs.samples.held_out.sum() == (20 if split else 12)
    assert set(inputs.samples.groups[inputs.samples.held_out]).isdisjoint(
        inputs.samples.groups[~inputs.samples.held_out]
    )
    assert any("both sides" in warning for warning in inputs.samples.warnings) == bool(split)


def test_the_groups_column_is_no_label_even_if_there_is_no_other(opened, folder):
    inputs = opened(dataset=str(folder), groups="class")
    assert not inputs.samples.labels
    assert inputs.samples.groups.tolist() == [0] * 5 + [1] * 5


@pytest.mark.parametrize("record", ["in the file", "in the folder", "nowhere"])
def test_what_a_model_was_trained_on_is_known_or_said_to_be_unknown(opened, tmp_path, record):
    dataset = opened(dataset="shapes4").population
    training = dataset.split()[0]
    metadata = {"architecture": "convnet4", "dcorlab_format": "1"}
    if record == "in the file":
        metadata["trained_on"] = training_record(training)
    if record == "in the folder":  # as 0.1.0 left it
        (tmp_path / "provenance.json").write_text(json.dumps({"dataset_fingerprint": dataset.fingerprint}))
    save_file(load_backbone(NET).module.state_dict(), tmp_path / "encoder.safetensors", metadata)
    inputs = opened(dataset="shapes4", samples=50, models=[str(tmp_path)], unseen=True)
    assert inputs.models[0].source.trained_on == set(() if record == "nowhere" else training.ids)
    assert (len(inputs), inputs.samples.held_out.all()) == (50, record != "nowhere")
    assert ("unknown" in str(opened.context.read)) == (record == "nowhere")
