import doctest
import re
from functools import partial

import numpy as np
import pytest
import torch

from dcorlab.training import block_sgd
from dcorlab.training.block_sgd import BlockStochasticGradient, constrained_covariance
from examples import block_stochastic_gradient as example
from tests.stats import oracle


@pytest.mark.parametrize("total_steps", [None, 9])
def test_iterates_and_their_average_follow_the_papers_recurrence_across_a_restart(total_steps):
    x, y, steps, iterates = 1.0, -2.0, [], []
    for t in range(1, 10):
        step = 0.3 / np.sqrt(total_steps or t)
        x -= step * (2 * x * y**2 + 0.1 * x)
        y -= step * (2 * y * x**2 + 0.1 * y)
        steps.append(step)
        iterates.append((x, y))

    point = [torch.tensor(value, dtype=torch.float64, requires_grad=True) for value in (1.0, -2.0)]
    optimizer = None
    for _ in range(9):
        fresh = BlockStochasticGradient([[each] for each in point], 0.3, total_steps, weight_decay=0.1)
        if optimizer:
            fresh.load_state_dict(optimizer.state_dict())
        optimizer = fresh
        optimizer.step(lambda block: ((point[0] * point[1]) ** 2).backward())
    assert [each.item() for each in point] == pytest.approx(iterates[-1])
    optimizer.load_average()
    assert [each.item() for each in point] == pytest.approx(np.average(iterates, axis=0, weights=steps))


@pytest.mark.parametrize(("scale", "violated"), [(0.01, False), (3.0, True)])
def test_the_objective_is_the_inner_product_plus_the_constraints_excess(scale, violated):
    torch.manual_seed(0)
    x, y = (scale * torch.randn(20, 3, dtype=torch.float64, requires_grad=True) for _ in range(2))
    a, b = (oracle.double_centred(oracle.distances(each.detach())) for each in (x, y))
    assert ((a * a).sum() > 20) == violated
    value = constrained_covariance(x, [y], penalty=2.0)
    assert value.item() == pytest.approx(((a * b).sum() + 2 * max((a * a).sum() - 20, 0)) / 20)
    assert torch.autograd.grad(value, y, allow_unused=True) == (None,)


def test_it_lowers_dependence_and_ends_within_the_constraints():
    def views(n):
        shared = 2 * torch.randn(n, 2)
        return [torch.cat([shared, torch.randn(n, 2)], dim=1) for _ in range(2)]

    def backward(batch, block):
        outputs = [view @ weight for view, weight in zip(batch, weights, strict=True)]
        constrained_covariance(outputs[block], [outputs[1 - block]]).backward()

    def outputs(batch):
        return [(view @ weight).detach() for view, weight in zip(batch, weights, strict=True)]

    torch.manual_seed(0)
    weights, held_out = [(0.1 * torch.eye(4)).requires_grad_() for _ in range(2)], views(300)
    assert oracle.dcor_sq(*outputs(held_out)) > 0.6
    optimizer = BlockStochasticGradient([[weight] for weight in weights], lr=0.02, total_steps=100)
    for _ in range(100):
        optimizer.step(partial(backward, views(64)))
    optimizer.load_average()
    assert oracle.dcor_sq(*outputs(held_out)) < 0.05
    for output in outputs(views(64)):
        assert 1 < (oracle.double_centred(oracle.distances(output)) ** 2).sum() <= 64


def test_the_docstrings_example():
    assert doctest.testmod(block_sgd) == (0, 4)


def test_the_example_plots_three_methods_that_lower_dependence(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(example, "STEPS", 40)
    monkeypatch.setattr(example, "SEEDS", 1)
    example.main(str(tmp_path / "plot.png"))
    changes = re.findall(r"dCor² ([\d.]+) to (-?[\d.]+)", capsys.readouterr().out)
    assert len(changes) == 3 and all(float(end) < float(start) / 2 for start, end in changes)
    assert (tmp_path / "plot.png").stat().st_size > 10_000
