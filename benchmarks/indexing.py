"""How opening a folder grows with its file count, beside torchvision's ImageFolder."""

import io
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image
from torchvision.datasets import ImageFolder

from benchmarks.timing import hardware, seconds
from dcorlab.data.folders import read_folder

SIZES = (10_000, 100_000)
CLASSES = 100


def write_folder(folder: Path, count: int) -> list[str]:
    jpeg = io.BytesIO()
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (32, 32, 3), dtype=np.uint8)).save(jpeg, "JPEG")
    for number in range(CLASSES):
        (folder / f"class {number}").mkdir(parents=True)
    paths = [f"class {number % CLASSES}/{number // CLASSES}.jpg" for number in range(count)]
    for path in paths:
        (folder / path).write_bytes(jpeg.getvalue())
    return paths


def measure(count: int) -> dict[str, float]:
    with TemporaryDirectory() as scratch:
        folder, cache = Path(scratch, "images"), Path(scratch, "cache")
        paths = write_folder(folder, count)

        def index() -> str:
            return read_folder(folder, cache_dir=cache).fingerprint

        times = {
            "first time, decoding every image": seconds(index, repeats=1, warm_up=False),
            "again, unchanged": seconds(index, warm_up=False),
            "ImageFolder, which only lists": seconds(lambda: ImageFolder(folder), warm_up=False),
        }
        rows = [f"{path},{number % 7}" for number, path in enumerate(paths)]
        (folder / "labels.csv").write_text("\n".join(["file,label", *rows]), encoding="utf-8")
        return times | {"again, with a label table": seconds(index, warm_up=False)}


def main() -> None:
    print(hardware())
    small, large = map(measure, SIZES)
    print(f"{'':34}{SIZES[0]:>10,}{SIZES[1]:>10,}{'ratio':>8}")
    for name in small:
        print(f"{name:34}{small[name]:9.3f}s{large[name]:9.3f}s{large[name] / small[name]:8.1f}")


if __name__ == "__main__":
    main()
