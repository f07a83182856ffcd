"""Keep a database and artifacts for later versions to open: `python -m tests.service.stored.create`."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import dcorlab
from dcorlab.data.images.shapes4 import shapes4
from tests.live import live_service, wait_until

TRAIN = {
    "kind": "train",
    "preset": "shapes4-adversarial",
    "dataset": "few",
    "image_size": 16,
    "batch_size": 8,
    # These keep the checkpoint small.
    "optimizer": "sgd",
    "predictor_hidden": 2,
}


def fill(client, scratch):
    images = shapes4("shapes4")
    for index in range(30):
        (folder := scratch / "few" / f"class {index % 2}").mkdir(parents=True, exist_ok=True)
        images.image(index).save(folder / f"{index}.png")
    client.upload_dataset("few", shutil.make_archive(scratch / "few", "zip", scratch / "few"))
    values = np.random.default_rng(0).normal(size=(20, 3))
    for name, array in (("x", values), ("x squared", values**2)):
        np.save(scratch / "values.npy", array)
        client.upload_embeddings(name, scratch / "values.npy")

    compare = {"kind": "compare", "models": ["x", "x squared"]}
    client.wait(client.submit({**compare, "name": "compared", "tags": ["kept"]}))
    client.wait(client.submit({**compare, "name": "failed", "layers": [["layer1"], ["layer1"]]}))
    client.wait(client.submit({**TRAIN, "name": "trained", "epochs": 2}))
    interrupted = client.submit({**TRAIN, "name": "interrupted", "epochs": 30, "checkpoint_seconds": 0})
    wait_until(lambda: client.artifacts(interrupted))
    client.submit({**compare, "name": "waiting", "device": "gpu"})
    client.cancel(interrupted)


def main():
    target = Path(__file__).parent / dcorlab.__version__
    target.mkdir()
    with TemporaryDirectory() as scratch:
        home = Path(scratch, "home")
        with live_service(home, env={"CUDA_VISIBLE_DEVICES": ""}, dashboard=False) as service:
            fill(service.client, Path(scratch))
        shutil.copytree(home / "artifacts", target / "artifacts")
        with closing(sqlite3.connect(home / "dcorlab.db")) as database:
            database.execute("VACUUM INTO ?", [str(target / "dcorlab.db")])


if __name__ == "__main__":
    main()
