"""`python -m dcorlab.service.torch_probe N`: exit 0 if torch computes on N GPUs, or else print why not."""

import sys
from importlib import import_module


def torch_problem(gpus: int) -> str | None:
    # By name, since nothing else in this package may load torch.
    torch = import_module("torch")
    if torch.version.cuda is None:
        return f"torch {torch.__version__} is built without CUDA. Install a CUDA build of torch."
    try:
        torch.cuda.init()  # raises the cause, where `is_available` only says no
        if (found := torch.cuda.device_count()) < gpus:
            return f"torch finds {found} of the {gpus} GPUs. Give each MIG slice a worker of its own."
        for number in range(gpus):
            (torch.ones(8, 8, device=f"cuda:{number}") @ torch.ones(8, device=f"cuda:{number}")).sum().item()
    except Exception as error:  # torch raises several types, all with the driver's words
        cause = str(error).strip().partition("\n")[0][:500]
        return f"torch {torch.__version__}, built for CUDA {torch.version.cuda}, says: {cause}"
    return None


if __name__ == "__main__":
    if problem := torch_problem(int(sys.argv[1])):
        print(problem)
        sys.exit(1)
