"""The memory of a language model in float32 and in its own type. Run `python -m benchmarks.model_memory`."""

import argparse
import subprocess
import sys
from importlib import import_module

import torch

from benchmarks.timing import extra_mebibytes
from dcorlab import extract_features
from dcorlab.models import pretrained
from dcorlab.models.backbones import load_backbone

TEXTS = ["Rain fell on the old harbour.", "Two ferries waited.", "A gull stole bread from someone."]


def measure(name: str, as_large: bool) -> None:
    """With the limit lowered, a small model is loaded as one of billions of parameters would be."""
    for module in ("accelerate", "transformers.modeling_utils", "transformers.models.auto.tokenization_auto"):
        import_module(module)  # imports are not the model's memory
    if as_large:
        pretrained.MAX_FLOAT32_BYTES = 0
    found = {}

    def work() -> None:
        backbone = load_backbone(name, modalities=("text",), device=torch.device("cpu"))
        found["features"] = extract_features(backbone, [backbone.preparer.batch(TEXTS).kwargs])
        found["parameters"] = sum(each.numel() for each in backbone.module.parameters())

    peak, parameters = extra_mebibytes(work), found["parameters"]
    print(
        f"{found['features'].facts['precision']}: {peak:,.0f} MiB at the peak for {parameters / 1e6:,.0f} "
        f"million parameters, {peak * 2**20 / parameters:.1f} bytes each"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--only", choices=["float32", "own"], help="by default both, each in a new process")
    options = parser.parse_args()
    if options.only:
        measure(options.model, options.only == "own")
    for only in () if options.only else ("float32", "own"):
        command = [sys.executable, "-m", "benchmarks.model_memory", "--model", options.model, "--only", only]
        subprocess.run(command, check=True)
