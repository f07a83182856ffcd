"""Small datasets, drawn on the spot."""

import io
import tarfile
import zipfile
import zlib
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image


def picture(key="", size=(12, 8)):
    """Noise that depends on `key` alone."""
    random = np.random.default_rng(zlib.crc32(key.encode()))
    return Image.fromarray(random.integers(0, 256, (size[1], size[0], 3), dtype=np.uint8))


def encoded(image, format="PNG", **options):
    stream = io.BytesIO()
    image.save(stream, format, **options)
    return stream.getvalue()


def write(folder, files):
    """`files` maps paths to text or bytes, or is a list of paths that each get a picture."""
    contents = files if isinstance(files, dict) else {path: encoded(picture(path)) for path in files}
    for path, content in contents.items():
        file = Path(folder, path)
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content.encode() if isinstance(content, str) else content)
    return Path(folder)


def pets(prefix="", each=3):
    """The contents of class folders, the same under any prefix."""
    paths = [f"{kind}/{number}.png" for kind in ("cat", "dog") for number in range(each)]
    return {prefix + path: encoded(picture(path)) for path in paths}


def zipped(files):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED) as archive:
        for path, content in files.items():
            archive.writestr(path, content)
    return stream.getvalue()


def tarred(files, mode="w:gz", extra=()):
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode=mode) as archive:
        for path, content in files.items():
            entry = tarfile.TarInfo(path)
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
        for entry in extra:
            archive.addfile(entry)
    return stream.getvalue()


def said(read):
    return " ".join(read.warnings)


def left_out(read):
    return read.facts["left out"]


def workbook(**sheets):
    stream = io.BytesIO()
    with pd.ExcelWriter(stream, engine="openpyxl") as book:
        for name, frame in sheets.items():
            frame.to_excel(book, sheet_name=name, index=False)
    return stream.getvalue()


def labels_of(images, column=None):
    chosen = images.column(column)
    return {sample: chosen.class_of(index) for index, sample in enumerate(images.ids)}


def held_out_ids(images):
    return set(images.split()[1].ids)
