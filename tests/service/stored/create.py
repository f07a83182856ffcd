"""Keep a home and run folders for later versions to open: `python -m tests.service.stored.create NAME`."""

import shutil
import socket
import sqlite3
import sys
from contextlib import chdir, closing, suppress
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

COMPARE = {"kind": "compare", "models": ["x", "x squared"]}
INTERRUPTED = {**TRAIN, "epochs": 30, "checkpoint_seconds": 0}


def write_inputs(folder):
    images = shapes4("shapes4")
    for name, first in (("few", 0), ("others", 30)):
        for index in range(30):
            (of_class := folder / name / f"class {index % 2}").mkdir(parents=True, exist_ok=True)
            images.image(first + index).save(of_class / f"{index}.png")
        shutil.make_archive(folder / name, "zip", folder / name)
    values = np.random.default_rng(0).normal(size=(20, 3))
    np.save(folder / "x.npy", values)
    np.save(folder / "x squared.npy", values**2)


def fill(client, inputs):
    client.upload_dataset("few", inputs / "few.zip")
    for name in COMPARE["models"]:
        client.upload_embeddings(name, inputs / f"{name}.npy")
    client.wait(client.submit({**COMPARE, "name": "compared", "tags": ["kept"]}))
    client.wait(client.submit({**COMPARE, "name": "failed", "layers": [["layer1"], ["layer1"]]}))
    client.wait(client.submit({**TRAIN, "name": "trained", "epochs": 2}))
    interrupted = client.submit({**INTERRUPTED, "name": "interrupted"})
    wait_until(lambda: client.artifacts(interrupted))
    client.submit({**COMPARE, "name": "waiting", "device": "gpu"})
    client.cancel(interrupted)

    # A result in the trash, whose dataset's name has been used again.
    client.upload_dataset("reused", inputs / "few.zip")
    neighbors = {
        "kind": "neighbors",
        "dataset": "reused",
        "models": ["convnet4:random"],
        "k": 2,
        "other_k": [],
    }
    client.delete(client.wait(client.submit({**neighbors, "name": "deleted"})))
    client.delete_dataset("reused")
    client.upload_dataset("reused", inputs / "others.zip")


def keep_home(home, target):
    shutil.copytree(home / "artifacts", target / "artifacts")
    with closing(sqlite3.connect(home / "dcorlab.db", isolation_level=None)) as database:
        for table, column in (("jobs", "worker"), ("logs", "text")):
            replaced = f"UPDATE {table} SET {column} = replace({column}, ?, 'host-')"
            database.execute(replaced, [f"{socket.gethostname()}-"])
        database.execute("DELETE FROM workers")
        database.execute("VACUUM INTO ?", [str(target / "dcorlab.db")])


def keep_runs(inputs, target, cache):
    """With relative paths, which lead to `write_inputs`' files from the folder that holds them."""

    def interrupt(done, message):
        if "epoch 2 " in message:
            raise KeyboardInterrupt

    files = {"models": ["x.npy", "x squared.npy"]}
    with chdir(inputs):
        dcorlab.run({**COMPARE, **files}, target / "compared", cache=cache)
        dcorlab.run({**COMPARE, **files, "samples": 10, "seeds": [0, 1]}, target / "sweep", cache=cache)
        with suppress(KeyboardInterrupt):
            spec = {**INTERRUPTED, "epochs": 3}
            dcorlab.run(spec, target / "interrupted", cache=cache, on_progress=interrupt)


def main():
    target = Path(__file__).parent / sys.argv[1]
    target.mkdir()
    with TemporaryDirectory() as scratch:
        home, inputs = Path(scratch, "home"), Path(scratch, "inputs")
        write_inputs(inputs)
        with live_service(home, env={"CUDA_VISIBLE_DEVICES": ""}, dashboard=False) as service:
            fill(service.client, inputs)
        keep_home(home, target)
        keep_runs(inputs, target / "runs", home / "cache")


if __name__ == "__main__":
    main()
