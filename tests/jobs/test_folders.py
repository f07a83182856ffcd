"""A run touches only the files that dcorlab wrote, and leaves no mix of two results."""

import json

import numpy as np
import pytest

from dcorlab.base.errors import InputError
from dcorlab.base.folders import BOOKKEEPING, output_folder
from tests.data.fixtures import pets, write

TRAIN = {"kind": "train", "preset": "shapes4-baseline", "samples": 16, "epochs": 1, "batch_size": 8}
TRAIN |= {"image_size": 16, "dependence_samples": 50, "reference_samples": 100}


def contents(folder):
    files = (file for file in folder.rglob("*") if file.is_file() and BOOKKEEPING not in file.parts)
    return {file.relative_to(folder).as_posix(): file.read_bytes() for file in files}


@pytest.fixture
def compare(tmp_path):
    for seed, name in enumerate("abc"):
        np.save(tmp_path / f"{name}.npy", np.random.default_rng(seed).normal(size=(30, 3)))
    return lambda names, **fields: {
        "kind": "compare",
        "models": [str(tmp_path / f"{name}.npy") for name in names],
        **fields,
    }


@pytest.mark.parametrize("name", ["summary.json", "spec.json", "results.json", "notes/a.txt"])
def test_a_folder_of_the_users_is_refused_and_left_as_it_is(run_job, compare, tmp_path, name):
    out = write(tmp_path / "out", {name: b'{"kind": "compare"}'})
    with pytest.raises(InputError, match="did not write"):
        run_job(compare("ab"), out)
    assert contents(out) == {name: b'{"kind": "compare"}'}
    assert not (out / BOOKKEEPING).exists()


@pytest.mark.parametrize("fields", [{}, {"seeds": [0, 1]}])
def test_a_second_run_replaces_the_first_and_nothing_else(run_job, compare, tmp_path, fields):
    run_job(compare("ab", **fields), out := tmp_path / "out")
    mine = {"notes.txt": b"mine", "features/notes/mine.npz": b"mine", "001-seed=0/mine.txt": b"mine"}
    write(out, mine)
    before = contents(out)
    with pytest.raises(InputError):
        run_job(compare("ac", layers=[["nowhere"], ["nowhere"]]), out)
    assert contents(out) == before

    run_job(compare("ac"), out)
    fresh = contents(run_job(compare("ac")).folder)
    assert set(contents(out)) == {*fresh, *mine}
    assert contents(out)["summary.json"] == fresh["summary.json"]


def test_a_run_writes_neither_among_its_samples_nor_over_its_inputs(run_job, compare, tmp_path):
    dataset = write(tmp_path / "pets", pets())
    with pytest.raises(InputError, match="inside the dataset"):
        run_job(
            {"kind": "dependence", "dataset": str(dataset), "models": ["convnet4:random"]}, dataset / "out"
        )
    assert not (dataset / "out").exists()

    with output_folder(out := tmp_path / "out") as folder:
        np.save(folder.draft / "features.npy", np.eye(30))
        folder.replace_result()
    with pytest.raises(InputError, match="would replace it"):
        run_job(compare(["a", "out/features"]), out)


def test_checkpoints_are_neither_resumed_nor_removed_by_another_spec(run_job, compare):
    out = run_job(TRAIN).folder
    (out / "spec.json").write_text(
        json.dumps(json.loads((out / "spec.json").read_text()) | {"learning_rate": 0.3})
    )
    before = contents(out)
    for other, cause in [(out / "spec.json", "learning_rate"), (compare("ab", seeds=[0, 1]), "checkpoints")]:
        with pytest.raises(InputError, match=cause):
            run_job(other, out)
        assert contents(out) == before


def add(folder, files):
    with output_folder(folder) as out:
        write(out.draft, files)
        out.add()


def test_added_files_overwrite_only_what_dcorlab_wrote_and_nobody_edited(tmp_path):
    write(tmp_path, {"paper.tex": b"mine"})
    add(tmp_path, {"table.tex": b"first"})
    add(tmp_path, {"table.tex": b"second"})
    with pytest.raises(InputError, match=r"paper\.tex is not dcorlab's"):
        add(tmp_path, {"a.csv": b"new", "paper.tex": b"new"})
    assert contents(tmp_path) == {"paper.tex": b"mine", "table.tex": b"second"}
    write(tmp_path, {"table.tex": b"polished"})
    with pytest.raises(InputError, match="edited"):
        add(tmp_path, {"table.tex": b"third"})


def test_a_folder_has_one_writer_and_its_list_reaches_nothing_outside(tmp_path):
    listing = json.dumps({"result": ["../mine.txt", str(tmp_path / "mine.txt")], "added": {}})
    write(tmp_path, {"mine.txt": b"mine", f"out/{BOOKKEEPING}/files.json": listing.encode()})
    with output_folder(tmp_path / "out") as out:
        with pytest.raises(InputError, match="Another run"):
            add(tmp_path / "out", {})
        out.replace_result()
    assert contents(tmp_path) == {"mine.txt": b"mine"}
