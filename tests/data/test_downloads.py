"""torchvision's own code downloads, checks and reads generated archives of the published formats."""

import hashlib
import pickle
import threading
from contextlib import contextmanager
from functools import partial
from http.server import BaseHTTPRequestHandler, HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pytest
from torchvision import datasets

from dcorlab.base.errors import InputError
from dcorlab.data.catalogue import open_built_in, open_dataset
from tests.data.fixtures import encoded, held_out_ids, labels_of, picture, tarred, write


@contextmanager
def serving(handler, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture
def site(tmp_path, monkeypatch):
    """The address at which the files of `tmp_path` are served."""
    with serving(partial(SimpleHTTPRequestHandler, directory=tmp_path), monkeypatch) as address:
        yield address


def md5(content):
    return hashlib.md5(content).hexdigest()


def cifar_batch(numbers, key):
    planes = [np.asarray(picture(str(n), (32, 32))).transpose(2, 0, 1).ravel() for n in numbers]
    return pickle.dumps({"data": np.stack(planes), key: [n % 2 for n in numbers]})


def publish_cifar(reader, folder, site, monkeypatch):
    key = "fine_labels" if reader is datasets.CIFAR100 else "labels"
    files = {
        "train": cifar_batch(range(4), key),
        "test": cifar_batch([4, 5], key),
        reader.meta["filename"]: pickle.dumps({reader.meta["key"]: ["cat", "dog"]}),
    }
    archive = tarred({f"{reader.base_folder}/{name}": content for name, content in files.items()})
    published = write(folder, {"cifar.tar.gz": archive}) / "cifar.tar.gz"
    monkeypatch.setattr(reader, "url", f"{site}/{published.name}")
    monkeypatch.setattr(reader, "tgz_md5", md5(archive))
    monkeypatch.setattr(reader, "train_list", [["train", md5(files["train"])]])
    monkeypatch.setattr(reader, "test_list", [["test", md5(files["test"])]])
    monkeypatch.setitem(reader.meta, "md5", md5(files[reader.meta["filename"]]))
    return published


@pytest.mark.parametrize("name", ["cifar10", "cifar100"])
def test_cifar(tmp_path, site, monkeypatch, name):
    published = publish_cifar(getattr(datasets, name.upper()), tmp_path, site, monkeypatch)
    cache = tmp_path / "cache"
    assert open_built_in(name, cache) is None
    images = open_dataset(name, None, cache)
    assert list(labels_of(images).values()) == ["cat", "dog"] * 3
    assert held_out_ids(images) == {"test/0", "test/1"}
    assert images.image(5).tobytes() == picture("5", (32, 32)).tobytes()
    assert len(pickle.dumps(images.source)) < 32 * 32 * 3

    published.unlink()
    assert open_dataset(name, None, cache).fingerprint == images.fingerprint


@pytest.mark.parametrize("fault", ["missing", "altered"])
def test_a_failed_download_says_which_and_keeps_nothing(tmp_path, site, monkeypatch, fault):
    published = publish_cifar(datasets.CIFAR10, tmp_path, site, monkeypatch)
    published.unlink() if fault == "missing" else published.write_bytes(b"something else")
    with pytest.raises(InputError, match="Could not download cifar10"):
        open_dataset("cifar10", None, tmp_path / "cache")
    assert [path for path in (tmp_path / "cache/datasets").iterdir() if path.suffix != ".lock"] == []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("server", "starts"),
    [("resumes", [0, 5000, 10_000]), ("ignores ranges", [0, 0, 0]), ("garbles", [0, 5000, 10_000, 0])],
)
def test_an_interrupted_download_resumes(tmp_path, monkeypatch, server, starts):
    sent = []

    class Flaky(BaseHTTPRequestHandler):
        """Hangs up twice, each time after 5,000 bytes."""

        def do_GET(self):
            asked = self.headers["Range"] if server != "ignores ranges" else None
            start = int(asked.removeprefix("bytes=").rstrip("-")) if asked else 0
            rest = published.read_bytes()[start:]
            sent.append(start)
            self.send_response(206 if asked else 200)
            self.send_header("Content-Length", str(len(rest)))
            self.end_headers()
            rest = rest[::-1] if server == "garbles" and len(sent) == 1 else rest
            self.wfile.write(rest[:5000] if len(sent) < 3 else rest)

    with serving(Flaky, monkeypatch) as address:
        published = publish_cifar(datasets.CIFAR10, tmp_path, address, monkeypatch)
        for _ in range(2):
            with pytest.raises(InputError, match=r"Could not download cifar10.*bytes to go"):
                open_dataset("cifar10", None, tmp_path / "cache")
            assert open_built_in("cifar10", tmp_path / "cache") is None
        images = open_dataset("cifar10", None, tmp_path / "cache")
    assert sent[: len(starts)] == starts
    assert server == "garbles" or len(sent) == 3
    assert [images.image(n).tobytes() for n in range(6)] == [
        picture(str(n), (32, 32)).tobytes() for n in range(6)
    ]
    assert sorted(path.suffix for path in (tmp_path / "cache/datasets").iterdir()) == ["", ".lock"]


def test_imagenette_is_fetched_again_once_the_cache_loses_a_file(tmp_path, site, monkeypatch):
    paths = [
        f"{split}/{wnid}/{n}.JPEG"
        for split in ("train", "val")
        for wnid in ("n01440764", "n03445777")
        for n in "ab"
    ]
    files = {f"imagenette2-320/{path}": encoded(picture(path), "JPEG") for path in paths}
    archive = tarred(files | {"imagenette2-320/noisy_imagenette.csv": b"path,noisy_labels_0\n"})
    published = write(tmp_path, {"imagenette2-320.tgz": archive}) / "imagenette2-320.tgz"
    monkeypatch.setitem(datasets.Imagenette._ARCHIVES, "320px", (f"{site}/{published.name}", md5(archive)))
    images = open_dataset("imagenette", None, tmp_path / "cache")
    assert (images.column().classes, len(held_out_ids(images)), len(images)) == (("golf ball", "tench"), 4, 8)

    images.source.path(0).unlink()
    assert open_dataset("imagenette", None, tmp_path / "cache").fingerprint == images.fingerprint
