"""Batch norms are folded where nothing can tell, and nowhere else."""

import pytest
import timm
import torch
from torch import nn
from torch.testing import assert_close

from dcorlab.features.extraction import extract_features


class Net(nn.Module):
    def __init__(self, call):
        super().__init__()
        self.call = call
        self.conv, self.other, self.norm = nn.Conv2d(3, 3, 1), nn.Conv2d(3, 3, 1), nn.BatchNorm2d(3)

    def forward(self, x):
        return self.call(self, x)


def with_statistics(model):
    torch.manual_seed(0)
    for part in model.modules():
        if isinstance(part, nn.BatchNorm2d):
            for values in part.weight, part.bias, part.running_mean, part.running_var:
                nn.init.uniform_(values, 0.5, 1.5)
    return model.eval()


def norms_in_last_batch(model, batch, layers, monkeypatch):
    """The features of `batch`, and how many batch norms torch ran for them."""
    calls, batch_norm = [], torch.batch_norm
    monkeypatch.setattr(torch, "batch_norm", lambda *arguments: calls.append(1) or batch_norm(*arguments))

    def batches():
        yield torch.zeros_like(batch)
        calls.clear()
        yield batch

    found = extract_features(model, batches(), layers, "mean")
    return {layer: values[len(batch) :] for layer, values in found.items()}, len(calls)


CASES = {
    "only the norm reads it": (lambda n, x: n.other(n.norm(n.conv(x)).relu_()), ["norm"], 0),
    "it is asked for": (lambda n, x: n.other(n.norm(n.conv(x))), ["conv"], 1),
    "it is used again": (lambda n, x: n.norm(y := n.conv(x)) + n.other(y), [], 1),
    "it is the output": (lambda n, x: (y := n.conv(x), n.norm(y))[0], [], 1),
    "it is changed in place": (lambda n, x: n.norm(n.conv(x).relu_()), [], 1),
    "it runs twice": (lambda n, x: n.conv(n.norm(n.conv(x))), [], 1),
    "the norm runs twice": (lambda n, x: n.norm(n.other(n.norm(n.conv(x)))), [], 2),
}


@torch.no_grad()
@pytest.mark.parametrize("case", CASES)
def test_what_is_folded(case, monkeypatch):
    call, layers, norms = CASES[case]
    model, images = with_statistics(Net(call)), torch.randn(3, 3, 4, 4)
    found, ran = norms_in_last_batch(model, images, [*layers, "embedding"], monkeypatch)
    assert ran == norms
    own = {"conv": model.conv(images), "norm": model.norm(model.conv(images)), "embedding": model(images)}
    assert_close(found, {layer: own[layer].mean((2, 3)) for layer in found})


@torch.no_grad()
@pytest.mark.parametrize("name", ["test_resnet", "test_efficientnet"])
def test_every_norm_of_a_timm_model_is_folded_and_the_model_unchanged(name, monkeypatch):
    model, images = with_statistics(timm.create_model(name)), torch.randn(3, 3, 32, 32)
    before = {key: values.clone() for key, values in model.state_dict().items()}
    found, ran = norms_in_last_batch(model, images, ["embedding"], monkeypatch)
    assert ran == 0
    assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert_close(found["embedding"], model.forward_features(images).mean((2, 3)), rtol=1e-5, atol=1e-5)
