import pytest
import torch
from torch import nn
from torch.testing import assert_close

from dcorlab import DependenceNetworks


def without(values, index):
    return torch.cat([values[..., :index], values[..., index + 1 :]], dim=-1)


def separate_mlps(networks):
    """One ordinary module for each dimension, which takes only the d − 1 others."""
    mlps = []
    for index in range(networks.dim):
        first = nn.Linear(networks.dim - 1, networks.hidden or 1)
        first.weight.data = without(networks.input_weight.data[index], index)
        first.bias.data = networks.input_bias.data[index].clone()
        mlp = nn.Sequential(first)
        if networks.hidden:
            second = nn.Linear(networks.hidden, 1)
            second.weight.data = networks.output_weight.data[index, None].clone()
            second.bias.data = networks.output_bias.data[index, None].clone()
            mlp.extend(nn.Sequential(nn.GELU(), second))
        mlps.append(mlp)
    return mlps


@pytest.mark.parametrize(("dim", "hidden"), [(2, 1), (7, 5), (16, 32), (7, None), (2, 0)])
def test_outputs_and_gradients_equal_separate_mlps(dim, hidden):
    torch.manual_seed(0)
    networks = DependenceNetworks(dim, hidden).double()
    mlps = separate_mlps(networks)
    inputs = torch.randn(11, dim, dtype=torch.float64, requires_grad=True)
    their_inputs = inputs.detach().clone().requires_grad_()
    upstream = torch.randn_like(inputs)

    outputs = networks(inputs)
    expected = torch.cat([mlp(without(their_inputs, index)) for index, mlp in enumerate(mlps)], dim=1)
    outputs.backward(upstream)
    expected.backward(upstream)

    assert_close(outputs, expected)
    assert_close(inputs.grad, their_inputs.grad)
    for index, mlp in enumerate(mlps):
        assert_close(without(networks.input_weight.grad[index], index), mlp[0].weight.grad)
        assert not networks.input_weight.grad[index, :, index].any()
        assert_close(networks.input_bias.grad[index], mlp[0].bias.grad)
        if hidden:
            assert_close(networks.output_weight.grad[index, None], mlp[2].weight.grad)
            assert_close(networks.output_bias.grad[index, None], mlp[2].bias.grad)


@pytest.mark.parametrize("hidden", [8, None])
def test_output_never_sees_its_own_input_whatever_the_weights(hidden):
    torch.manual_seed(0)
    networks = DependenceNetworks(6, hidden)
    for parameter in networks.parameters():
        nn.init.normal_(parameter)
    sensitivity = torch.autograd.functional.jacobian(networks, torch.randn(1, 6)).squeeze()
    assert torch.equal(sensitivity != 0, ~torch.eye(6, dtype=torch.bool))


def test_chosen_targets_are_those_predictors_of_the_full_set():
    full, targets = DependenceNetworks(6, 4), torch.tensor([4, 1])
    chosen = DependenceNetworks(6, 4, targets=targets)
    chosen.load_state_dict({name: weights[targets] for name, weights in full.state_dict().items()})
    inputs = torch.randn(5, 6)
    assert_close(chosen(inputs), full(inputs)[:, targets])


def test_unusable_arguments_are_named():
    with pytest.raises(ValueError, match="dim must be at least 2"):
        DependenceNetworks(1)
    with pytest.raises(ValueError, match="hidden"):
        DependenceNetworks(4, -1)
    with pytest.raises(ValueError, match=r"embeddings must be \[n, 4\]; got \[3, 5\]"):
        DependenceNetworks(4)(torch.zeros(3, 5))
