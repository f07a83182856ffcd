"""Fetch CIFAR and Imagenette with torchvision, which checks each archive's checksum."""

import hashlib
import json
import shutil
from http.client import HTTPException
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock
from torchvision import datasets

from dcorlab.base.errors import InputError
from dcorlab.data.built_in._downloaded import INDEX, PIXELS, download_folder, is_whole


def download(name: str, cache_dir: Path) -> None:
    folder = download_folder(name, cache_dir)
    folder.parent.mkdir(parents=True, exist_ok=True)
    scratch = folder.with_suffix(".part")
    with FileLock(folder.with_suffix(".lock")):
        if is_whole(folder):
            return
        shutil.rmtree(scratch, ignore_errors=True)  # a killed job's
        draft = scratch / "draft"
        draft.mkdir(parents=True)
        try:
            index = _imagenette(scratch, draft) if name == "imagenette" else _cifar(name, scratch, draft)
            index["files"] = 1 + sum(path.is_file() for path in draft.rglob("*"))
            (draft / INDEX).write_text(json.dumps(index), encoding="utf-8")
            shutil.rmtree(folder, ignore_errors=True)
            draft.rename(folder)
        except (OSError, RuntimeError, HTTPException) as error:
            raise InputError(
                f"Could not download {name}: {str(error).rstrip('.')}. "
                "Check this machine's internet access, or register a folder that holds the images."
            ) from error
        finally:
            shutil.rmtree(scratch, ignore_errors=True)


def _cifar(name: str, scratch: Path, draft: Path) -> dict[str, Any]:
    reader = {"cifar10": datasets.CIFAR10, "cifar100": datasets.CIFAR100}[name]
    training, test = reader(scratch, train=True, download=True), reader(scratch, train=False)
    pixels = np.ascontiguousarray(np.concatenate([training.data, test.data]))
    np.save(draft / PIXELS, pixels)
    return {
        "classes": training.classes,
        "codes": training.targets + test.targets,
        "training": len(training),
        "digest": hashlib.sha256(pixels.data).hexdigest()[:24],
    }


def _imagenette(scratch: Path, draft: Path) -> dict[str, Any]:
    images = datasets.Imagenette(scratch, size="320px", download=True)
    for split in ("train", "val"):
        (draft / split).mkdir()
        for wnid, code in images.wnid_to_idx.items():
            (scratch / "imagenette2-320" / split / wnid).rename(draft / split / images.classes[code][0])
    return {}
