"""The features that `benchmarks.components` is measured on. Each is extracted once, into a cache folder."""

import ast
import random
import tarfile
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import torch
from PIL import Image

Labelled = tuple[np.ndarray, np.ndarray]

_PICTURES_PER_CLASS, _PICTURE_SIDE = 1200, 64
_PACKAGES = ("scipy", "sklearn", "pandas", "matplotlib", "sqlalchemy", "networkx", "PIL", "pyarrow")
_SENTENCES_PER_PACKAGE = 800


def cached(file: Path, extract: Callable[[], Labelled]) -> Labelled:
    if not file.exists():
        features, labels = extract()
        file.parent.mkdir(parents=True, exist_ok=True)
        np.savez(file, embeddings=features, label=labels)
    with np.load(file) as stored:
        return stored["embeddings"], stored["label"]


@torch.inference_mode()
def pictures(archive: Path) -> Labelled:
    """ResNet-18 on CIFAR-10, from an archive that holds `train/CLASS/NUMBER.jpg`."""
    import timm

    pixels, labels = [], []
    with tarfile.open(archive) as members:
        for member in members:
            path = Path(member.name)
            if member.isfile() and path.parts[0] == "train" and int(path.stem) < _PICTURES_PER_CLASS:
                picture = Image.open(members.extractfile(member)).convert("RGB")
                pixels.append(np.array(picture.resize((_PICTURE_SIDE,) * 2, Image.Resampling.BICUBIC)))
                labels.append(path.parts[1])
    model = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=0).eval()
    model.to(memory_format=torch.channels_last)
    mean, std = (torch.tensor(model.pretrained_cfg[key]) for key in ("mean", "std"))
    batches = torch.from_numpy(np.stack(pixels)).split(100)
    features = [model(((batch / 255 - mean) / std).permute(0, 3, 1, 2)) for batch in batches]
    return torch.cat(features).numpy(), np.array(labels)


def sentences() -> Labelled:
    """MiniLM on the first lines of installed packages' docstrings. The label is the package."""
    from sentence_transformers import SentenceTransformer

    package_of = {line: package for package in _PACKAGES for line in _first_lines(package)}
    model = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2")
    return model.encode(list(package_of), batch_size=128), np.array(list(package_of.values()))


def table() -> Labelled:
    from sklearn.datasets import load_digits

    return load_digits(return_X_y=True)


def _first_lines(package: str) -> list[str]:
    files = sorted(Path(find_spec(package).origin).parent.rglob("*.py"))
    random.Random(0).shuffle(files)
    lines: dict[str, None] = {}
    for file in (file for file in files if not {"tests", "testing"} & set(file.parts)):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.FunctionDef | ast.ClassDef):
                line = (ast.get_docstring(node) or "").partition("\n")[0]
                if len(line.split()) >= 5:
                    lines[line] = None
        if len(lines) >= _SENTENCES_PER_PACKAGE:
            break
    return list(lines)[:_SENTENCES_PER_PACKAGE]
