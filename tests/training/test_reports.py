import pytest
import torch

from dcorlab.analysis.transfer import AttackHits
from dcorlab.analysis.uncertain import Uncertain
from dcorlab.training import checkpoints
from dcorlab.training.reports._shared import embedding_warnings, judgement
from dcorlab.training.reports.attacked import Findings
from dcorlab.training.reports.ensemble import leak_warnings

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
        (embedding(3.0), "1 of the 16 dimensions are constant"),
        (embedding(torch.linspace(-20, 20, 200)), "90% of the variance lies on one axis that says little"),
        (embedding(torch.linspace(-900, 900, 200)), "collapsed"),
        (torch.ones(200, 16), "collapsed"),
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
    found = Findings(None, None, {}, clean, attacked, None, torch.arange(200).numpy(), None, {})
    assert [warning.split(" under")[0] for warning in leak_warnings(found)] == [
        "Leaky is clearly more accurate"
    ]


def test_only_a_clear_gain_counts_as_help():
    up, unclear, down = Uncertain(0.1, 0.05, 0.2), Uncertain(0.1, -0.01, 0.2), Uncertain(-0.1, -0.2, -0.05)
    assert [judgement(up, unclear), judgement(down), judgement(unclear), judgement(up, down)] == [
        "helped",
        "hurt",
        "made no clear difference",
        "both helped and hurt",
    ]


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
