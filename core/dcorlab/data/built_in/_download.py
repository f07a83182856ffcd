"""Fetch CIFAR and Imagenette. torchvision knows their addresses, checksums and formats."""

import hashlib
import json
import shutil
from http import HTTPStatus
from http.client import HTTPException
from pathlib import Path
from typing import Any
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import numpy as np
from filelock import FileLock
from torchvision import datasets

from dcorlab.base.errors import InputError
from dcorlab.data.built_in._downloaded import INDEX, PIXELS, download_folder, is_whole

_CIFAR = {"cifar10": datasets.CIFAR10, "cifar100": datasets.CIFAR100}
_SILENT_SECONDS = 60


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
            url = _CIFAR[name].url if name in _CIFAR else datasets.Imagenette._ARCHIVES["320px"][0]
            archive = _CIFAR[name].filename if name in _CIFAR else url.rpartition("/")[2]
            _fetch(url, folder.with_suffix(".download")).rename(scratch / archive)
            index = _imagenette(scratch, draft) if name == "imagenette" else _cifar(name, scratch, draft)
            index["files"] = 1 + sum(path.is_file() for path in draft.rglob("*"))
            (draft / INDEX).write_text(json.dumps(index), encoding="utf-8")
            shutil.rmtree(folder, ignore_errors=True)
            draft.rename(folder)
        except (OSError, RuntimeError, HTTPException) as error:
            raise InputError(
                f"Could not download {name}: {str(error).rstrip('.')}. "
                "Check this machine's internet access and run the job again, which resumes the download; "
                "or register a folder that holds the images."
            ) from error
        finally:
            shutil.rmtree(scratch, ignore_errors=True)


def _fetch(url: str, partial: Path) -> Path:
    """Go on from where an earlier attempt stopped, which torchvision cannot."""
    request = Request(url, headers={"Range": f"bytes={partial.stat().st_size}-"} if partial.exists() else {})
    try:
        with urlopen(request, timeout=_SILENT_SECONDS) as response:
            with partial.open("ab" if response.status == HTTPStatus.PARTIAL_CONTENT else "wb") as file:
                shutil.copyfileobj(response, file)
            if response.length:
                raise OSError(f"the connection ended with {response.length:,} bytes to go")
    except HTTPError as error:
        if error.code != HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:  # nothing was left to fetch
            raise
    return partial


def _cifar(name: str, scratch: Path, draft: Path) -> dict[str, Any]:
    reader = _CIFAR[name]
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
