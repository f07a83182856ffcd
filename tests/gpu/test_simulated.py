"""The simulated GPU catches what a real one would."""

import numpy as np
import pytest
import torch

from tests.gpu.simulated import MisplacedTensorError

FAULTS = {
    "arithmetic": lambda x: x + torch.ones(3),
    "a view": lambda x: x[1:] * torch.ones(2),
    "a list": lambda x: torch.cat([x, torch.ones(3)]),
    "a module": lambda x: torch.nn.Linear(3, 1)(x),
    "an index": lambda x: torch.ones(3)[x.long()],
    "a generator": lambda x: torch.randn(3, device=x.device, generator=torch.Generator()),
    "numpy": lambda x: x.numpy(),
    "numpy's own conversion": lambda x: np.asarray(2 * x),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_misplaced_tensor_raises(gpu, fault):
    FAULTS[fault](torch.ones(3))
    with pytest.raises(MisplacedTensorError):
        FAULTS[fault](torch.ones(3, device="cuda"))


def test_a_fault_in_a_backward_pass_raises(gpu):
    class Forgetful(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            context.save_for_backward(x)
            return x.sum()

        @staticmethod
        def backward(context, upstream):
            return upstream * torch.ones(3)

    with pytest.raises(MisplacedTensorError):
        Forgetful.apply(torch.ones(3, device="cuda", requires_grad=True)).backward()


def test_what_cuda_allows_is_allowed(gpu):
    source = torch.arange(3.0)
    layer, x = torch.nn.Linear(3, 1).cuda(), source.to("cuda")
    layer(x[torch.tensor([2, 1, 0])] * torch.tensor(2.0)).backward()
    assert layer.weight.grad.is_cuda and x.device == torch.device("cuda", 0) and source.is_cpu
    assert layer.weight.grad.cpu().numpy().tolist() == [[4, 2, 0]]


def test_waits_are_counted(gpu):
    x = torch.ones(3, device="cuda")
    (x * x).sum(), torch.ones(1).item()
    assert gpu.waits.total() == 0
    x[0].item(), bool(x.any()), x.cpu(), x[x > 0], x.tolist()
    assert gpu.waits.total() == 5
