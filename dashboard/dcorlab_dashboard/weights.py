"""The lines that load a file of weights which a job made."""

from pathlib import PurePosixPath

_TIMM = """import json
import safetensors
import timm
import dcorlab.nn.small_nets  # makes the small networks known to timm

file = {file!r}
with safetensors.safe_open(file, "pt") as opened:
    about = opened.metadata()
arguments = json.loads(about["model_args"])
model = timm.create_model(about["architecture"], checkpoint_path=file, **arguments).eval()
transform = timm.data.create_transform(**json.loads(about["preprocessing"]))"""
_BY_NAME = {
    "disentangler": """from dcorlab.nn.disentangler import Disentangler

model = Disentangler.load({file!r})""",
    "components": """import dcorlab

model = dcorlab.IndependentComponents.load({file!r})  # then model.transform(features)""",
    "classifier": """import safetensors.torch

layer = safetensors.torch.load_file({file!r})  # a linear layer, with a row for each class""",
}


def loading_lines(artifact: str, saved_as: str) -> str:
    """`saved_as` is the name under which the browser saves the artifact."""
    return _BY_NAME.get(PurePosixPath(artifact).stem, _TIMM).format(file=saved_as)
