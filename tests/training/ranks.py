"""Run under torchrun: every spec of a JSON file, in float64, each into the folder of its name."""

import json
import sys
from pathlib import Path

import torch

from dcorlab.jobs.local import run
from dcorlab.training.distributed import average_gradients, gather, own_rows, process_group


def gradient_by_hand():
    """A loss of the whole batch, with no DDP: what an objective with an optimizer of its own does."""
    torch.manual_seed(0)
    weight = torch.randn(3, 3, requires_grad=True)
    torch.pdist(gather(own_rows(torch.randn(8, 3)) @ weight)).mean().backward()
    average_gradients([weight])
    return weight.grad


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    torch.set_default_dtype(torch.float64)
    with process_group(torch.device("cpu")):
        for name, spec in json.loads((folder / "specs.json").read_text()).items():
            run(spec, folder / name, cache=folder / "cache")
        torch.save(gradient_by_hand(), folder / f"gradient-{torch.distributed.get_rank()}.pt")
