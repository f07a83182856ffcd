"""The server's peak memory for six 36-megapixel thumbnails asked for at once, beside Pillow's own.

python -m benchmarks.thumbnails
"""

import os
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

from PIL import Image

from benchmarks.upload import BROWSER_CONNECTIONS, peak_mebibytes
from tests.live import live_service
from tests.service import stand_in


def with_pillow(files: list[Path]) -> tuple[float, float]:
    before = peak_mebibytes(os.getpid())
    with ThreadPoolExecutor(BROWSER_CONNECTIONS) as threads:
        list(threads.map(lambda file: Image.open(file).thumbnail((160, 160)), files))
    return before, peak_mebibytes(os.getpid())


def with_the_server(folder: Path, home: Path) -> tuple[float, float]:
    with live_service(home, data_roots=[folder], env=stand_in.environment(home), dashboard=False) as service:
        client, (server,) = service.client, service.started("dcorlab_server")
        before = peak_mebibytes(server.pid)
        client.register_dataset("large", folder)
        with ThreadPoolExecutor(BROWSER_CONNECTIONS) as threads:
            list(
                threads.map(lambda each: client.thumbnail("large", each.id), client.dataset_samples("large"))
            )
        return before, peak_mebibytes(server.pid)


def main() -> None:
    with TemporaryDirectory() as scratch:
        (folder := Path(scratch, "large")).mkdir()
        files = [folder / f"{number}.tif" for number in range(BROWSER_CONNECTIONS)]
        picture = Image.radial_gradient("L").resize((6000, 6000)).convert("RGB")
        for file in files:
            picture.save(file, compression="tiff_lzw")
        del picture
        with ProcessPoolExecutor(1, get_context("spawn")) as process:
            peaks = {"Pillow": process.submit(with_pillow, files).result()}
        peaks["the server"] = with_the_server(folder, Path(scratch, "home"))
    for name, (before, after) in peaks.items():
        print(f"{name:12} peak {after:6,.0f} MiB, from {before:,.0f}")


if __name__ == "__main__":
    main()
