from copy import deepcopy

import pytest
import timm.optim
import torch
from torch import nn
from torch.testing import assert_close

from dcorlab import DependenceNetworks
from dcorlab.training.optimizers import Optimization
from tests.nn.test_dependence_networks import separate_mlps, without

LARS = Optimization("lars", learning_rate=5.0, weight_decay=0.01)


def timms_lars(module):
    weights = [parameter for parameter in module.parameters() if parameter.ndim > 1]
    others = [parameter for parameter in module.parameters() if parameter.ndim == 1]
    groups = [{"params": weights, "weight_decay": 0.01}, {"params": others, "weight_decay": 0.0}]
    return timm.optim.Lars(groups, lr=5.0, momentum=0.9, trust_coeff=0.001, eps=0)


def train(forward, optimizer):
    torch.manual_seed(1)
    for _ in range(4):
        optimizer.zero_grad()
        forward(torch.randn(9, 5, dtype=torch.float64)).sin().mean().backward()
        optimizer.step()


def test_lars_equals_timms():
    ours = nn.Sequential(nn.Linear(5, 4), nn.LayerNorm(4), nn.Linear(4, 3)).double()
    theirs = deepcopy(ours)
    train(ours, LARS.create(ours))
    train(theirs, timms_lars(theirs))
    assert_close(ours.state_dict(), theirs.state_dict())


def test_lars_treats_each_predictor_as_a_network_of_its_own():
    ours = DependenceNetworks(5, hidden=3).double()
    mlps = nn.ModuleList(separate_mlps(ours))

    def theirs(inputs):
        return torch.cat([mlp(without(inputs, index)) for index, mlp in enumerate(mlps)], dim=1)

    train(ours, LARS.create(ours))
    train(theirs, timms_lars(mlps))
    inputs = torch.randn(9, 5, dtype=torch.float64)
    assert_close(ours(inputs), theirs(inputs))


def test_the_rate_warms_up_then_follows_half_a_cosine():
    cosine = Optimization("sgd", 2.0, warmup=0.2)
    rates = [cosine.rate_at(progress) for progress in (0, 0.05, 0.2, 0.4, 0.6, 1)]
    assert rates == pytest.approx([0, 0.5, 2, 1 + 0.5**0.5, 1, 0])
    assert Optimization("sgd", 2.0, schedule="constant").rate_at(0.9) == 2
