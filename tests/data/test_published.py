"""Datasets as Hugging Face's `datasets` and WebDataset write them."""

import hashlib
import io
import json
import os
import re
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import PurePosixPath
from urllib.parse import unquote, urlsplit

import datasets
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import soundfile

from dcorlab.base.errors import InputError
from dcorlab.data.catalogue import open_dataset
from dcorlab.data.folders import forget_folder
from dcorlab.specs.reading import ReadOptions
from tests.data.fixtures import encoded, labels_of, pets, picture, tarred, write, zipped

NAMES = ["zebra", "ant", "Ant"]
CODES = {"train": [0, 1, 2, 1, 0, 2, 1, 0, 2, 1, 0], "validation": [2, 0], "test": [-1, -1]}
COMMIT = "c0ffee" + "0" * 34


def pictures(split):
    count = len(CODES[split])
    kinds = datasets.Features(
        image=datasets.Image(), kind=datasets.ClassLabel(names=NAMES), site=datasets.Value("string")
    )
    rows = {"image": [picture(f"{split}{at}") for at in range(count)], "kind": CODES[split]}
    return datasets.Dataset.from_dict(rows | {"site": list("ab" * count)[:count]}, kinds)


def opened(path, **options):
    return open_dataset("set", path, path.parent / "cache", options=ReadOptions(**options))


def check_pictures(samples):
    expected = {
        picture(f"{split}{at}").tobytes(): (NAMES[code] if code >= 0 else None, split != "train")
        for split, codes in CODES.items()
        for at, code in enumerate(codes)
    }
    column = samples.column()
    found = {samples.image(at).tobytes(): (column.class_of(at), samples.held_out[at]) for at in range(15)}
    assert (found, column.classes, samples.warnings) == (expected, tuple(NAMES), ())


def test_pictures_inside_parquet_shards(tmp_path):
    for split in CODES:
        for index in range(2):
            part = pictures(split).shard(2, index, contiguous=True)
            part.to_parquet(tmp_path / f"set/full/{split}-0000{index}-of-00002.parquet")
    check_pictures(samples := opened(tmp_path / "set"))
    assert samples.image(samples.ids.index("train/10.png")).tobytes() == picture("train10").tobytes()

    pictures("train").to_parquet(tmp_path / "set/small/train.parquet")
    with pytest.raises(InputError, match="'table=small'"):
        opened(tmp_path / "set")
    assert len(opened(tmp_path / "set", table="small")) == 11
    forget_folder(tmp_path / "set", tmp_path / "cache")
    assert not list((tmp_path / "cache").rglob("*.png"))


def test_a_folder_that_save_to_disk_wrote(tmp_path):
    datasets.DatasetDict({split: pictures(split) for split in CODES}).save_to_disk(tmp_path / "set")
    datasets.load_from_disk(tmp_path / "set")["train"].map(lambda row: {"site": "c"})  # leaves a cache there
    check_pictures(opened(tmp_path / "set"))


@pytest.mark.parametrize("saved", [True, False])
def test_text_gets_the_names_of_its_classes(tmp_path, saved):
    kinds = datasets.Features(sentence=datasets.Value("string"), label=datasets.ClassLabel(names=NAMES))
    rows = {
        split: {"sentence": [f"{split} {at}" for at in range(len(codes))], "label": codes}
        for split, codes in CODES.items()
    }
    parts = datasets.DatasetDict({split: datasets.Dataset.from_dict(rows[split], kinds) for split in rows})
    if saved:
        parts.save_to_disk(tmp_path / "set")
    for split in () if saved else parts:
        parts[split].to_parquet(tmp_path / f"set/data/{split}-00000-of-00001.parquet")
    training, held_out = opened(tmp_path / "set").split()
    assert list(labels_of(training).values()) == [NAMES[code] for code in CODES["train"]]
    assert (list(labels_of(held_out).values()), held_out.text(2)) == (
        [None, None, "Ant", "zebra"],
        "validation 0",
    )


def test_sounds_inside_parquet(tmp_path):
    values, cells = np.random.default_rng(0).integers(-9000, 9000, (4, 500)) / 2**15, []
    for row in values:
        soundfile.write(stream := io.BytesIO(), row, 8000, format="FLAC")
        cells.append({"bytes": stream.getvalue(), "path": None})
    pd.DataFrame({"audio": cells, "text": list("abcd")}).to_parquet(tmp_path / "a.parquet")
    samples = opened(tmp_path / "a.parquet")
    np.testing.assert_array_equal([samples.sound(at)[0] for at in range(4)], values)
    assert samples.text(3) == "d"


def test_a_path_in_place_of_the_bytes_is_never_followed(tmp_path):
    cells = [{"bytes": None, "path": str(write(tmp_path, ["private.png"]) / "private.png")}] * 4
    kinds = datasets.Features(image=datasets.Image())
    datasets.Dataset.from_dict({"image": cells}, kinds).to_parquet(tmp_path / "set/a.parquet")
    with pytest.raises(InputError, match="only the path"):
        opened(tmp_path / "set")


def shard(keys, split=""):
    files = {}
    for key in keys:
        files[f"{key:04}.png"] = encoded(picture(f"{split}{key}"))
        files[f"{key:04}.cls"], files[f"{key:04}.txt"] = b"%d" % (key % 3), b"Picture %d" % key
        files[f"{key:04}.json"] = json.dumps({"site": "ab"[key % 2], "boxes": [[1, 2]]}).encode()
    return tarred(files, "w")


def test_webdataset_agrees_with_the_datasets_library(tmp_path, monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_UPDATE_DOWNLOAD_COUNTS", False)  # which it sends to a server
    shards = {
        "train-00.tar": shard(range(3)),
        "train-01.tar": shard(range(3, 6)),
        "val-00.tar": shard([0, 1], "v"),
    }
    samples = opened(write(tmp_path / "set", shards))
    files = [str(tmp_path / "set" / name) for name in shards]
    theirs = datasets.load_dataset(
        "webdataset", data_files=files, split="train", streaming=True, cache_dir=str(tmp_path)
    )
    for at, row in enumerate(theirs):
        assert samples.image(at).tobytes() == row["png"].tobytes()
        ours = samples.column().class_of(at), samples.text(at), samples.column("site").class_of(at)
        assert ours == (str(row["cls"]), row["txt"], row["json"]["site"])
    assert (at, samples.held_out.tolist()) == (7, [False] * 6 + [True] * 2)
    alone = opened(write(tmp_path, {"one.tar": shard(range(5))}) / "one.tar")
    assert list(labels_of(alone).values()) == list("01201")


def test_a_damaged_file_beside_a_sample_leaves_it_unlabelled(tmp_path):
    labels = {"0.cls": b"\xff", "1.cls": "a", "2.cls": "b", "3.cls": "a"}
    samples = opened(write(write(tmp_path / "set", [f"{number}.png" for number in range(4)]), labels))
    assert (list(labels_of(samples).values()), "0.cls" in samples.warnings[0]) == (
        [None, "a", "b", "a"],
        True,
    )


def test_other_archives_are_no_shards(tmp_path):
    samples = opened(write(tmp_path / "set", {"train.tgz": tarred(pets()), "test.tgz": tarred(pets(each=1))}))
    assert (samples.column().classes, samples.held_out.sum()) == (("cat", "dog"), 2)
    assert opened(write(tmp_path / "set", {"a.csv": "text\na\nb\nc\nd"})).modalities == ("text",)


def test_the_limit_holds_for_all_shards_together(tmp_path, monkeypatch):
    monkeypatch.setenv("DCORLAB_MAX_FILES", "20")
    with pytest.raises(InputError, match="DCORLAB_MAX_FILES"):
        opened(write(tmp_path / "set", {"a.tar": shard(range(3)), "b.tar": shard(range(3))}))


class Hub(BaseHTTPRequestHandler):
    """As much of the Hub as `datasets` asks for. The server's `repositories` map names to their files."""

    def do_GET(self):
        path = unquote(urlsplit(self.path).path)
        self.server.asked.append(path)
        name, action, inner = re.fullmatch(r".*?/me/(\w+)/?([\w-]*)/?[^/]*/?(.*)|.*", path).groups()
        files, content = self.server.repositories.get(name), None
        folders = {str(folder) for file in files or () for folder in PurePosixPath(file).parents[:-1]}
        entries = [{"type": "directory", "path": folder, "oid": "0"} for folder in folders]
        entries += [
            {"type": "file", "path": file, "size": len(files[file]), "oid": "0"} for file in files or ()
        ]
        if files and action == "resolve":
            content = files.get(inner)
        elif files and action == "tree":
            below = [each for each in entries if each["path"].startswith(f"{inner}/".lstrip("/"))]
            near = [each for each in below if each["path"].rpartition("/")[0] == inner]
            content = json.dumps(below if "recursive=true" in self.path.lower() else near).encode()
        elif files and action == "paths-info":
            asked = re.split(r'[&="]', unquote(self.rfile.read(int(self.headers["Content-Length"])).decode()))
            content = json.dumps([each for each in entries if each["path"] in asked]).encode()
        elif files:
            siblings = [{"rfilename": file} for file in files]
            content = json.dumps({"id": f"me/{name}", "sha": COMMIT, "siblings": siblings}).encode()
        if part := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", "")):
            content = content[int(part[1]) : int(part[2]) + 1]
        self.send_response(404 if content is None else 206 if part else 200)
        if content is None:
            self.send_header("X-Error-Code", "EntryNotFound" if files else "RepoNotFound")
        self.send_header("X-Repo-Commit", COMMIT)
        self.send_header("ETag", f'"{hashlib.sha1(content or b"").hexdigest()}"')
        self.send_header("Content-Length", str(len(content or b"")))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content or b"")

    do_HEAD = do_POST = do_GET

    def log_message(self, *arguments):
        pass


FETCH = """
import datasets, pathlib, sys
datasets.config.USE_PARQUET_EXPORT = False  # or it would ask a second host
from dcorlab.data.catalogue import open_dataset
for name in sys.argv[2:]:
    try:
        samples = open_dataset(f"hf://datasets/me/{name}", None, pathlib.Path(sys.argv[1]))
        print(samples.facts["source"], "torch" in sys.modules)
    except ValueError as error:
        print(repr(error))
"""


def parquet_of(dataset):
    dataset.to_parquet(stream := io.BytesIO())
    return stream.getvalue()


def repositories(private, address):
    """Three ordinary ones, and some that name a file in `private` or at the stand-in's `address`."""
    animals = {f"data/{split}-00000-of-00001.parquet": parquet_of(pictures(split)) for split in CODES}
    write(write(private, ["secret.png"]), {"secret.csv": "text\na\nb\nc\nd"})

    def card(files):
        return f"configs:\n- config_name: default\n  data_files: {json.dumps(files)}\n"

    def rows(cell, kind):
        table = pa.table({"image": [cell] * 4}, datasets.Features(image=kind).arrow_schema)
        pq.write_table(table, stream := io.BytesIO())  # `datasets` would open the path already
        return {"train.parquet": stream.getvalue()}

    local, remote = ({"bytes": None, "path": f"{home}/secret.png"} for home in (private, address))
    return {
        "animals": animals
        | {"README.md": f"---\n{card([{'split': s, 'path': f'data/{s}-*'} for s in CODES])}---".encode()},
        "folders": pets("train/"),
        "zipped": {
            "train.zip": zipped(
                pets()
                | {"metadata.csv": "file_name,label\n" + "".join(f"{path},{path[:3]}\n" for path in pets())}
            )
        },
        "card_path": animals | {"README.md": f"---\n{card(f'{private}/secret.csv')}---".encode()},
        "card_address": animals | {".huggingface.yaml": card([f"{address}/secret.csv"]).encode()},
        "card_parent": animals | {".huggingface.yaml": card("../secret/a.csv").encode()},
        "row_path": rows(local, datasets.Image()),
        "row_address": rows([remote], datasets.List(datasets.Image())),
    }


@pytest.fixture(scope="module")
def fetched(tmp_path_factory):
    """The cache, what fetching each repository printed, and what the stand-in was asked for."""
    folder = tmp_path_factory.mktemp("hub")
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as hub:
        address = f"http://127.0.0.1:{hub.server_port}"
        hub.repositories, hub.asked = repositories(folder / "private", address), []
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        # The libraries read their settings when they are imported.
        settings = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
        settings |= {"HF_ENDPOINT": address, "HF_HOME": str(folder / "home"), "NO_PROXY": "127.0.0.1"}
        settings |= {
            "HF_UPDATE_DOWNLOAD_COUNTS": "0",
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "HF_HUB_DISABLE_XET": "1",
        }
        names = [*hub.repositories, "nothing"]
        try:
            printed = subprocess.check_output(
                [sys.executable, "-c", FETCH, folder, *names], env=settings, text=True
            )
        finally:
            hub.shutdown()
    return folder, dict(zip(names, printed.splitlines(), strict=True)), hub.asked


def test_a_dataset_on_the_hub_is_fetched_without_torch_and_kept_by_its_commit(fetched):
    cache, printed, _ = fetched
    for name in "animals", "folders", "zipped":
        assert printed[name] == f"hf://datasets/me/{name}@{COMMIT} False"
    check_pictures(open_dataset(f"hf://me/animals@{COMMIT}", None, cache))
    for name in "folders", "zipped":
        samples = open_dataset(f"hf://me/{name}@{COMMIT}", None, cache)
        assert (samples.column().classes, samples.image(3).tobytes()) == (
            ("cat", "dog"),
            picture("dog/0.png").tobytes(),
        )
    assert "me/nothing" in printed["nothing"]


def test_nothing_outside_a_hub_repository_is_opened(fetched):
    cache, printed, asked = fetched
    for name in "card_path", "card_address", "card_parent", "row_path", "row_address":
        assert "outside the repository" in printed[name]
    assert not [path for path in asked if "secret" in path]
    assert len(list(cache.glob(f"datasets/hub/*/{COMMIT}"))) == 3
