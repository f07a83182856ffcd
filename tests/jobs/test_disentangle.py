import json
import string
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file
from torch import nn
from torch.testing import assert_close

from dcorlab.analysis.edits import EditOutcomes, measure_attributes, read_edits
from dcorlab.base.errors import InputError
from dcorlab.data.catalogue import open_dataset
from dcorlab.data.images.shapes4 import shapes4
from dcorlab.jobs.local import run
from dcorlab.models.zero_shot import ZeroShotLabeller
from dcorlab.nn.disentangler import Disentangler
from dcorlab.specs.disentangle import DisentangleSpec
from dcorlab.specs.kinds import parse_spec
from dcorlab.training.recipes import disentangling
from dcorlab.training.reports.disentangling import verdict
from tests.stats import oracle
from tests.training.test_resume import Killed, kill_at


@pytest.fixture(scope="module")
def trained(disentangle, job_cache, tmp_path_factory):
    spec = {**disentangle, "epochs": 25, "judge_epochs": 8, "batch_size": 16, "labelled_fraction": 0.5}
    return run(spec, tmp_path_factory.mktemp("trained"), cache=job_cache)


def networks(job, fit):
    return torch.load(job.folder / "checkpoints" / f"{fit}.pt")["networks"]


def picture(job, shown):
    return torch.tensor(np.array(Image.open(job.folder / shown.path))).permute(2, 0, 1) / 255


def test_the_table_and_summary_match_the_saved_residuals(trained, drawn_folder, job_cache):
    held_out = open_dataset("drawn", drawn_folder, job_cache).split()[1]
    table = trained.results["residual_dependence"].to_frame().set_index(["model", "attribute"])
    for key, arm in (("residual_dcor_sq", "trained"), ("baseline_residual_dcor_sq", "control")):
        residual = np.load(trained.folder / "features" / arm.replace("trained", "with_DC") / "residual.npz")[
            "embeddings"
        ]
        expected = {}
        for name, column in held_out.labels.items():
            known = column.codes >= 0
            expected[name] = oracle.dcor_sq(np.eye(6)[column.codes[known]], residual[known])
        assert table.loc[arm]["dCor² with the labels"].to_dict() == pytest.approx(expected, abs=1e-4)
        assert trained.summary[key] == pytest.approx(max(expected.values()), abs=1e-4)
    assert trained.summary["training_labels"] == {"color": 48, "shape": 42}


def findings(answers, kept, residual=None):
    """Of 120 drawings, whose every edit the classifier sees. `answers` has its answers on the real ones."""
    images, everything = shapes4().select(range(120)), torch.ones(120, 4, 4, dtype=torch.bool)
    labels = torch.tensor(np.stack([column.codes for column in images.labels.values()], axis=1))
    noise = torch.randn(120, 4, 2, generator=torch.Generator().manual_seed(0))
    residual = noise[:, 0] if residual is None else residual(labels, noise[:, 0])
    read = EditOutcomes(residual, noise, labels, None, answers(labels), labels, everything[:, 0], everything)
    attributes = measure_attributes(
        images, {"trained": replace(read, kept=kept(everything.clone())), "control": read}, 0
    )
    summary = dict.fromkeys(["residual_dcor_sq", "reconstruction_l1"], 0.0)
    summary |= {f"baseline_{key}": 0.0 for key in summary}
    return attributes, verdict(DisentangleSpec(dataset="shapes4"), summary, attributes).text.splitlines()


def test_a_diluted_attribute_has_no_distance_correlation_but_the_probe_reads_it():
    def diluted(labels, noise):
        return torch.cat([100 * noise, torch.eye(6)[labels[:, 0]]], dim=1)

    (shape, *_), said = findings(torch.clone, torch.clone, diluted)
    held = shape.residuals["trained"]
    assert abs(held.with_labels.value) < 0.03 and held.probe.value > 0.95 and "reads shape" in said[-1]


def test_an_edit_must_keep_the_other_attributes_and_a_classifier_at_chance_scores_nothing():
    def blind_to_texture(labels):
        return labels.index_fill(1, torch.tensor(1), 0)

    def spoiled(kept):
        kept[:90, 0, 2] = False  # editing the shape changes the colour
        kept[:, 3, 1] = False  # the texture's reading is noise, and must not count
        return kept

    (shape, texture, _, count), said = findings(blind_to_texture, spoiled)
    assert (shape.edits["trained"].seen.value, shape.edits["trained"].succeeded.value) == (1, 0.25)
    assert count.edits["trained"].succeeded.value == 1 and not texture.edits
    assert "lowers the success of edits on shape" in said[0] and "texture" not in said[0] + said[1]
    assert "texture cannot be scored" in said[2]


def test_colour_edits_work_and_the_saved_model_repeats_the_grid(trained):
    assert trained.summary["edit_accuracy"]["color"] >= 0.6
    model, grid = Disentangler.load(trained.folder / "disentangler.safetensors"), trained.results["edits_1"]
    rows = [row for row in grid.rows if row.category == "trained"]
    original = torch.stack([picture(trained, row.pictures[0]) for row in rows])
    for channel, color in enumerate(("red", "green", "blue")):
        edited = model.edit(original, {"color": color})
        shown = torch.stack([picture(trained, row.pictures[grid.columns.index(color)]) for row in rows])
        assert_close(edited, shown, atol=1 / 255, rtol=0)
        assert edited.mean(dim=(0, 2, 3)).argmax() == channel
    with pytest.raises(InputError, match="Did you mean 'green'"):
        model.edit(original, {"color": "gren"})


def test_a_label_replaces_the_classifiers_mixture_of_codes(trained):
    model = Disentangler.load(trained.folder / "disentangler.safetensors")
    colors, _ = model.codes([torch.zeros(2, 6)] * 2, torch.tensor([[4, 0], [-1, 0]]))
    assert_close(colors, torch.stack([model.code_books[0][4], model.code_books[0].mean(dim=0)]))


@pytest.mark.parametrize("listens", [True, False])
def test_an_edit_counts_only_if_the_classifier_sees_a_value_other_than_the_original(listens):
    """Here an "image" is its two attributes, and the generator either copies the codes or ignores them."""

    class Model(nn.Module):
        code_books = (torch.arange(3.0)[:, None] / 4,) * 2

        def forward(self, images):
            values = images.flatten(1)
            return [torch.eye(3)[(4 * v).long()] for v in values.T], list(values.split(1, 1)), values, images

        def generator(self, style, residual):
            return (style if listens else residual)[:, :, None, None]

        def predict(self, images):
            return (4 * images.flatten(1)).long()

    labels = torch.cartesian_prod(torch.arange(3), torch.arange(3))
    read = read_edits(Model(), Model(), [(labels[:, :, None, None] / 4, labels)])
    assert (read.edit_worked == listens).all() and read.kept.all()


def test_a_classifier_that_trains_first_then_stays_as_it_was(disentangle, run_job):
    spec = {"classifier_epochs": 3, "labelled_fraction": 0.05, "edit_weight": 0.1, "attributes": ["color"]}
    job = run_job({**disentangle, **spec})  # fewer labels than a batch, so an epoch is one step
    first = {name.removeprefix("judge."): value for name, value in networks(job, "classifier").items()}
    assert all(value == 3 for name, value in first.items() if name.endswith("num_batches_tracked"))
    for arm in "with-DC", "control":
        later = networks(job, arm)
        assert_close({name: later[f"model.classifier.{name}"] for name in first}, first, rtol=0, atol=0)


@pytest.mark.slow
def test_the_control_differs_by_the_terms_alone_and_a_resumed_run_by_nothing(
    disentangle, run_job, job_cache, tmp_path
):
    spec = {**disentangle, "perceptual_model": "convnet4:random", "checkpoint_seconds": 0, "epochs": 2}
    spec |= {"edit_weight": 0.01, "generator_layout": 8, "attributes": ["color"]}
    spec |= {"classifier_epochs": 1, "labelled_fraction": 1.0, "upright": False, "squared_weight": 1}
    with_term, without = run_job(spec), run_job({**spec, "dcor_weight": 0, "edit_weight": 0})
    assert "neither of the two" in with_term.results["verdict"].caption
    assert "perceptual" in {series.panel for series in with_term.results["curves"].series}
    assert_close(networks(with_term, "control"), networks(without, "with-DC"), rtol=0, atol=0)
    assert with_term.summary["residual_dcor_sq"] != with_term.summary["baseline_residual_dcor_sq"]

    with pytest.raises(Killed):
        run(spec, tmp_path, cache=job_cache, on_progress=kill_at(0.75))
    assert run_job(spec, tmp_path).results == with_term.results
    assert_close(*(load_file(folder / "disentangler.safetensors") for folder in (tmp_path, with_term.folder)))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"attributes": ["colour"]}, "Did you mean 'color'"),
        ({"attributes": ["color", "color"]}, "twice"),
        ({"zero_shot": ["age: kid"]}, "two or more different values"),
        ({"zero_shot": ["a: b | c", "a: d | e"]}, "twice"),
        ({"zero_shot_prompt": "a photo"}, "needs a {}"),
        ({"zero_shot_model": "/models/clip"}, "zero_shot_model"),
        ({"image_size": 48}, "image_size"),
    ],
)
def test_mistakes_are_named(disentangle, run_job, settings, message):
    with pytest.raises(ValueError, match=message):
        run_job({**disentangle, **settings})


@pytest.fixture(scope="module")
def tiny_clip(tmp_path_factory):
    """An untrained CLIP, saved as the hub's cache would hold `tiny/clip`."""
    import transformers

    repository = tmp_path_factory.mktemp("hub") / "models--tiny--clip"
    (repository / "refs").mkdir(parents=True)
    (repository / "refs" / "main").write_text("0" * 40)
    folder = repository / "snapshots" / ("0" * 40)
    tokens = [letter + end for letter in string.ascii_lowercase for end in ("", "</w>")]
    vocabulary = {token: code for code, token in enumerate([*tokens, "<|startoftext|>", "<|endoftext|>"])}
    size = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.CLIPConfig(
        text_config={**size, "vocab_size": 54, "bos_token_id": 52, "eos_token_id": 53, "pad_token_id": 53},
        vision_config={**size, "image_size": 16, "patch_size": 8},
        projection_dim=8,
    )
    torch.manual_seed(0)
    transformers.CLIPModel(config).save_pretrained(folder)
    transformers.CLIPProcessor(
        transformers.CLIPImageProcessor(size={"shortest_edge": 16}, crop_size=16),
        transformers.CLIPTokenizer(vocab=vocabulary, merges=[]),
    ).save_pretrained(folder)
    return folder


def test_zero_shot_probabilities_are_clips_own(tiny_clip):
    labeller, images = ZeroShotLabeller.load(tiny_clip), shapes4().select(range(5))
    texts = ["a red thing", "blue", "something green"]
    inputs = labeller.processor(
        text=texts, images=[images.image(i) for i in range(5)], padding=True, return_tensors="pt"
    )
    expected = labeller.model(**inputs).logits_per_image.softmax(dim=1)
    assert_close(labeller.probabilities(images, {"color": texts}, batch_size=2)["color"], expected)
    with pytest.raises(InputError, match="longer than the model's 77 tokens"):
        labeller.probabilities(images, {"color": ["a" * 100, "b"]})


@pytest.mark.slow
def test_zero_shot_attributes_need_no_labels_and_are_marked(
    disentangle, tiny_clip, run_job, tmp_path, monkeypatch
):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tiny_clip.parents[2]))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    for index in range(60):
        shapes4().image(index).save(tmp_path / f"{index}.png")
    spec = {**disentangle, "dataset": str(tmp_path), "batch_size": 16}
    with pytest.raises(InputError, match=r"has no labels.*zero_shot"):
        run_job(spec)

    spec |= {"zero_shot": ["tint: red | green | blue | yellow | cyan"], "zero_shot_model": "tiny/clip"}
    job = run_job(spec)
    assert "agreement with that model" in str(job.results["inputs"].rows)
    assert job.results["edits_1"].title == "Changing tint (model-labelled)"
    assert 10 <= job.summary["training_labels"]["tint (model-labelled)"] <= 15
    assert json.loads((job.folder / "provenance.json").read_text())["zero_shot_model"] == "tiny/clip"
    assert parse_spec(spec).zero_shot_values() == {"tint": ["red", "green", "blue", "yellow", "cyan"]}


def test_the_first_epoch_mixes_labelled_and_unlabelled_images(disentangle, job_cache, tmp_path, monkeypatch):
    labelled, entropy_loss = [], disentangling.entropy_loss

    def counting(logits, labels):
        labelled.append(int((labels[:, 0] >= 0).sum()))
        return entropy_loss(logits, labels)

    monkeypatch.setattr(disentangling, "entropy_loss", counting)
    with pytest.raises(Killed):
        spec = {**disentangle, "batch_size": 16, "labelled_fraction": 0.5}
        run(spec, tmp_path, cache=job_cache, on_progress=kill_at(0.44))
    assert sum(labelled[:6]) == 48
    assert all(0 < count < 16 for count in labelled[:6]), labelled
