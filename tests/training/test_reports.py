import pytest
import torch

from dcorlab.analysis.transfer import AttackHits
from dcorlab.results import Measurement
from dcorlab.training import checkpoints
from dcorlab.training.reports.attacked import AttackFindings
from dcorlab.training.reports.common import embedding_warnings
from dcorlab.training.reports.ensemble import leak_warnings
from dcorlab.training.reports.partial import StageComparison, verdict
from dcorlab.training.reports.wording import effect_on

CODES = torch.arange(200) % 2


def embedding(first_axis):
    values = torch.randn(200, 16, generator=torch.Generator().manual_seed(0))
    values[:, 0] = first_axis
    return values


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (embedding(torch.linspace(-1, 1, 200)), None),
        (embedding(100.0 * CODES), None),  # two classes need one axis
        (embedding(3.0), "1 of the 16 dimensions is constant"),
        (embedding(torch.linspace(-20, 20, 200)), "90% of the variance lies on one axis that says little"),
        (embedding(torch.linspace(-900, 900, 200)), "collapsed"),
        (torch.ones(200, 16), "collapsed"),
        (1 + 1e-5 * embedding(0.0), "collapsed"),
    ],
)
def test_dead_diluted_and_collapsed_embeddings_are_told_apart(values, expected):
    warnings = embedding_warnings("it", values, CODES.numpy())
    assert [expected in warning for warning in warnings] == [True] * bool(expected)


def test_a_model_that_gains_from_the_attack_is_said_to_read_the_label():
    def right(count):
        return torch.arange(200) < count

    clean = {"leaky": right(120), "level": right(120), "hurt": right(120)}
    attacked = {"PGD": AttackHits({"leaky": right(165), "level": right(121), "hurt": right(60)}, {})}
    found = AttackFindings(None, None, {}, clean, attacked, None, torch.arange(200).numpy(), None, {})
    assert [warning.split(" under")[0] for warning in leak_warnings(found)] == [
        "Leaky is clearly more accurate"
    ]


@pytest.mark.parametrize(("n", "is_dead"), [(64, False), (1000, True)])
def test_a_constant_dimension_is_called_dead_only_on_many_images(n, is_dead):
    values = torch.randn(n, 4, generator=torch.Generator().manual_seed(0)) * torch.arange(4)
    (warning,) = embedding_warnings("it", values)
    assert ("dead" in warning.lower()) == is_dead


def test_a_verdict_names_only_clear_gains_and_what_was_paid_for_them():
    up, unclear, down = (
        Measurement(0.1, 0.05, 0.2),
        Measurement(0.1, -0.01, 0.2),
        Measurement(-0.1, -0.2, -0.05),
    )
    gained, paid = effect_on("kNN", {"count": up, "color": unclear, "shape": down}).split("lowers")
    assert "count" in gained and "shape" in paid and "color" not in gained + paid
    assert "no clear difference" in effect_on("kNN", {"color": unclear})


@pytest.mark.parametrize(
    ("accuracies", "partials", "reach", "expected"),
    [
        ((0.75, 0.25, 0.25), (0.1, 0.1, 0.4), 0.1, ["cost", "25.0%", "75.0%", "learning_rate"]),
        ((0.75, 0.25, 0.25), (0.1, 0.1, 0.9), 0.6, ["cost", "25.0%", "75.0%"]),  # few images
        ((0.5, 0.9, 0.6), (0.1, 0.1, 0.4), 0.1, ["cost", "60.0%", "90.0%", "alpha"]),
        ((0.75, 0.8, 0.8), (0.5, 0.1, 0.4), 0.1, ["did not"]),  # above the control, below its start
        ((0.75, 0.8, 0.8), (0.1, 0.1, 0.4), 0.1, ["gained"]),
    ],
)
def test_fine_tuning_is_no_success_if_accuracy_falls(accuracies, partials, reach, expected):
    def figures(accuracy, partial):
        values = {"accuracy": accuracy, "x_given_y": partial}
        return {key: Measurement(value, value - reach, value + reach) for key, value in values.items()}

    stages = dict(
        zip(("before", "control", "finetuned"), zip(accuracies, partials, strict=True), strict=True)
    )
    differences = {
        name: figures(accuracies[2] - a, partials[2] - p) for name, (a, p) in list(stages.items())[:2]
    }
    comparison = StageComparison({name: figures(*values) for name, values in stages.items()}, differences)
    finding = verdict(comparison, "A", "B").splitlines()[0]
    assert all(words in finding for words in expected) and ("gained" in finding) == ("gained" in expected)


def test_the_first_formats_backbones_are_renamed_and_nothing_else(tmp_path):
    renamed = {
        "encoder.backbone.fc.weight": "encoder.network.fc.weight",
        "classifier.encoder.encoder.layer.0": "classifier.network.encoder.layer.0",
        **{
            name: name
            for name in ("encoder.projection.0.bias", "classifier.head.bias", "model.encoder.layers.0")
        },
    }
    torch.save({"format": 1, "networks": renamed}, tmp_path / "old.pt")
    assert checkpoints.read(tmp_path / "old.pt")["networks"] == {name: name for name in renamed.values()}
