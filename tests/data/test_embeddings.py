import io
import json
import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import save_file

from dcorlab.base.errors import InputError
from dcorlab.data.embeddings import (
    Embeddings,
    align,
    check_suffix,
    read_embeddings,
    without_pickles,
    write_embeddings,
)
from dcorlab.data.folders import read_folder
from tests.data.fixtures import pets, write

VALUES = np.array([[0.5, -1.25, 3], [1200.5, 0, 1e-5], [2, 0.125, -7.5], [4.5, 8, 1], [-0.75, 6, 2.5]])
IDS = ("s1", "s2", "s3", "s4", "s5")
LABELS = ["cat", "dog", "cat", None, "dog"]
NUMBERS = pd.DataFrame(VALUES, columns=["e0", "e1", "e2"])
FRAME = pd.concat([pd.DataFrame({"id": IDS, "label": LABELS}), NUMBERS], axis=1)
VECTORS = FRAME[["id", "label"]].assign(embedding=VALUES.tolist())
CLEAN = FRAME.to_csv(index=False)


def read(folder, content, name="e.csv"):
    return read_embeddings(write(folder, {name: content}) / name)


def saved(save, *arrays, **options):
    stream = io.BytesIO()
    save(stream, *arrays, **options)
    return stream.getvalue()


def classes(labelled, column="label"):
    return [labelled.labels[column].class_of(row) for row in range(len(labelled.ids))]


WITH_IDS = {
    "clean.csv": CLEAN,
    "tabs.TSV": CLEAN.replace(",", "\t"),
    "bom-crlf.csv": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "german.csv": FRAME.to_csv(index=False, sep=";", decimal=","),
    "quoted-commas.csv": FRAME.to_csv(index=False, decimal=","),
    "title.csv": "Embeddings, layer 4\nRows,5\n\n" + CLEAN,
    "blank-rows.csv": CLEAN.replace("s3", "\n,,,,\ns3") + ",,,,\n",
    "appended.csv": FRAME[:3].to_csv(index=False) + FRAME[3:].to_csv(index=False),
    "upper-case.csv": CLEAN.replace("id,label,e0", "ID,Label ,E0"),
    "minus-sign.csv": CLEAN.replace(",-", ",−"),
    "row-numbers.csv": FRAME.to_csv(),
    "index-as-id.csv": FRAME.set_index("id").rename_axis(None).to_csv(),
    "numbered.csv": CLEAN.replace("e0,e1,e2", "0,1,2"),
    "wavelengths.csv": CLEAN.replace("e0,e1,e2", "400,410,420"),
    "reversed.csv": FRAME.iloc[:, ::-1].to_csv(index=False),
    "text-key.csv": CLEAN.replace("id,", "word,"),
    "vectors.csv": VECTORS.to_csv(index=False),
    "r.tsv": FRAME.set_index("id").to_csv(sep="\t", index_label=False),
    "r.txt": FRAME.set_index("id").to_csv(sep=" ", index_label=False, quoting=2),
    "columns.parquet": FRAME.to_parquet(),
    "indexed.parquet": FRAME.set_index("id").rename_axis(None).to_parquet(),
    "vectors.parquet": VECTORS.to_parquet(),
    "a.npz": saved(np.savez_compressed, X=VALUES, ids=IDS, label=[text or "" for text in LABELS], layer=4),
}
WITHOUT_IDS = {
    "a.npy": saved(np.save, VALUES),
    "maps.npy": saved(np.save, np.asfortranarray(VALUES.astype(">f8"))[:, :, None]),
    "a.npz": saved(np.savez, VALUES),
    "savetxt.txt": saved(np.savetxt, VALUES),
    "savetxt.csv": saved(np.savetxt, VALUES),
    "commas.csv": saved(np.savetxt, VALUES, delimiter=","),
    "commented.csv": saved(np.savetxt, VALUES, delimiter=",", header="a,b,c"),
    "numbered.csv": pd.DataFrame(VALUES).to_csv(index=False),
    "title.csv": "Layer 4\n\n" + NUMBERS.to_csv(index=False, header=False),
    "german.csv": NUMBERS.to_csv(index=False, header=False, sep=";", decimal=","),
}


@pytest.mark.parametrize("name", WITH_IDS)
def test_files_with_ids_and_labels(tmp_path, name):
    embeddings = read(tmp_path, WITH_IDS[name], name)
    np.testing.assert_array_equal(embeddings.values, VALUES)
    assert (embeddings.ids, list(embeddings.labels), classes(embeddings)) == (IDS, ["label"], LABELS)


@pytest.mark.parametrize("name", WITHOUT_IDS)
def test_files_of_numbers_alone(tmp_path, name):
    embeddings = read(tmp_path, WITHOUT_IDS[name], name)
    np.testing.assert_array_equal(embeddings.values, VALUES)
    assert (embeddings.ids, embeddings.labels) == (None, {})


def test_safetensors_with_ids_in_the_metadata(tmp_path):
    tensors = {"pooled": VALUES.astype(np.float16), "labels": np.array([1, 0, 1, 1, 0])}
    save_file(tensors, tmp_path / "a.safetensors", {"ids": json.dumps(IDS)})
    embeddings = read_embeddings(tmp_path / "a.safetensors")
    np.testing.assert_array_equal(embeddings.values, VALUES.astype(np.float16))
    assert (embeddings.values.dtype, embeddings.ids, classes(embeddings, "labels")) == (
        "f4",
        IDS,
        list("10110"),
    )


def test_bfloat16(tmp_path):
    import safetensors.torch
    import torch

    tensor = torch.tensor(VALUES).bfloat16()
    safetensors.torch.save_file({"x": tensor}, tmp_path / "a.safetensors")
    np.testing.assert_array_equal(read_embeddings(tmp_path / "a.safetensors").values, tensor.float().numpy())


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_numeric_ids_and_labels_do_not_become_dimensions(tmp_path, suffix):
    frame = NUMBERS.assign(trial_id=[9, 8, 7, 6, 5], subject=[1, 1, 2, 2, 3], target=[0, 1, 0, 1, 0])
    embeddings = read(tmp_path, getattr(frame, f"to_{suffix}")(index=False), f"e.{suffix}")
    np.testing.assert_array_equal(embeddings.values, VALUES)
    assert (embeddings.ids, classes(embeddings, "subject")) == (tuple("98765"), list("11223"))


def test_two_rows_are_enough_for_the_vectors_of_classes(tmp_path):
    assert read(tmp_path, FRAME[:2].to_csv(index=False)).ids == IDS[:2]


def test_measurements_are_not_taken_for_ids(tmp_path):
    assert read(tmp_path, saved(np.savez, x=VALUES, score=VALUES[:, 0]), "e.npz").ids is None


def test_a_first_sample_that_counts_up_is_no_header(tmp_path):
    assert read(tmp_path, "a,b,c,d\n" + "0,1,2,3\n" * 4).values.shape == (4, 4)


@pytest.mark.parametrize("name", ["glove.txt", "fasttext.vec"])
def test_word_vectors(tmp_path, name):
    words = (",", '"', "1990", "{", "total")
    lines = [f"{word} {' '.join(map(str, row))} \n" for word, row in zip(words, VALUES, strict=True)]
    embeddings = read(tmp_path, "5 3\n" * name.endswith("vec") + "".join(lines), name)
    np.testing.assert_array_equal(embeddings.values, VALUES)
    assert embeddings.ids == words


def test_torch_files_are_read_here_and_converted_for_the_service(tmp_path):
    import torch

    tensor, codes = torch.tensor(VALUES, requires_grad=True), torch.tensor([0, 1, 0, 1, 1])
    forms = [tensor, list(tensor.split(2)), (tensor, codes), {"z": tensor, "ids": list(IDS), "note": None}]
    for form in forms:
        torch.save(form, file := tmp_path / "e.pt")
        for embeddings in read_embeddings(file), read_embeddings(without_pickles(file, tmp_path)):
            np.testing.assert_array_equal(embeddings.values, VALUES)
    assert embeddings.ids == IDS
    with pytest.raises(InputError, match="pickle"):
        check_suffix("e.pt")
    torch.save({"z": tensor, "other": LeavesAMark(tmp_path / "mark")}, file)
    with pytest.raises(InputError, match="never loaded"):
        read_embeddings(file)
    assert not (tmp_path / "mark").exists()


REFUSED = [
    ("e.csv", CLEAN.replace("-1.25", "nan"), r"NaN or infinity in 1 row, first in row 1 \('s1'\)"),
    ("e.csv", CLEAN.replace("-1.25", ""), "line 2: a number is missing"),
    ("e.csv", CLEAN.replace("0.125", "#DIV/0!"), "line 4: '#DIV/0!' is not a plain number"),
    ("e.csv", CLEAN.replace("1200.5", '"1,200"'), "decimals or thousands"),
    ("e.csv", CLEAN.replace("1200.5", "1200,5"), "line 3 has 6 cells, but the header names 5"),
    ("e.csv", CLEAN.replace("s3", "s1"), "more than one row has the id 's1'"),
    ("e.csv", CLEAN + "Total,,1.5,2,3\n", "last row of e.csv is 'Total'"),
    ("e.csv", CLEAN.encode("utf-16"), "not UTF-8"),
    ("e.csv", NUMBERS.to_csv(header=False), "Column 1 of e.csv could be an id"),
    ("e.csv", "0.5,1.5,\n" + "0.5,1.5,2.5\n" * 4, "line 1 is neither a whole row"),
    ("e.csv", "value\n" + "0,5\n1,25\n" * 2, "line 1 is neither a whole row nor a name"),
    ("e.csv", "id,0,1\n", "a header, but no rows"),
    ("e.csv", "id,e0,e1\n", "no column of numbers"),
    ("e.npy", saved(np.save, VALUES[:1]), "at least 2 rows"),
    ("e.npy", saved(np.save, VALUES)[:-9], "Cannot read e.npy"),
    ("e.npy", saved(np.save, VALUES * 1j), "real numbers"),
    ("e.npz", saved(np.savez, a=VALUES, b=VALUES[:3]), "any of 'a', 'b' could be the embeddings"),
    ("e.npz", saved(np.savez, a=VALUES, ids=IDS[:4]), "5 rows, but 4 entries in 'ids'"),
    ("e.parquet", VECTORS.assign(embedding=[[1.0]] * 4 + [[1.0, 2.0]]).to_parquet(), "row 5 has 2 numbers"),
    ("e.parquet", CLEAN, "Cannot read e.parquet"),
    ("e.safetensors", CLEAN, "Cannot read e.safetensors"),
    ("e.vec", "6 3\n" + NUMBERS.set_axis(IDS).to_csv(sep=" ", header=False), "5 rows, but.*announces 6"),
    ("e.xlsx", b"", r"Use \.npy"),
]


@pytest.mark.parametrize(("name", "content", "message"), REFUSED, ids=[case[2] for case in REFUSED])
def test_a_bad_file_names_the_cause(tmp_path, name, content, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, content, name)


class LeavesAMark:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


def test_nothing_is_unpickled(tmp_path):
    objects = np.array([LeavesAMark(tmp_path / "mark")] * 5)
    files = {"a.npy": saved(np.save, objects), "b.npz": saved(np.savez, x=VALUES, ids=objects)}
    for name, content in (files | {"c.npy": pickle.dumps(objects), "d.npz": pickle.dumps(objects)}).items():
        with pytest.raises(InputError, match="pickled" if name in files else "Cannot read"):
            read(tmp_path, content, name)
    assert not (tmp_path / "mark").exists()


@given(st.permutations(range(5)), st.permutations(range(5)))
def test_rows_are_matched_by_id_in_any_order(first, second):
    files = [Embeddings("e", VALUES[order], tuple(IDS[at] for at in order)) for order in (first, second)]
    aligned = align(files)
    assert aligned.samples.ids == files[0].ids
    np.testing.assert_array_equal(aligned.values, [VALUES[first]] * 2)


def test_differing_rows_are_never_matched(tmp_path):
    first, bare = Embeddings("a", VALUES, IDS), Embeddings("bare", VALUES)
    with pytest.raises(InputError, match=r"1 only in b \('s9'\); 1 only in a \('s5'\)"):
        align([first, Embeddings("b", VALUES, (*IDS[:4], "s9"))])
    with pytest.raises(InputError, match="short has 4 rows, but a has 5"):
        align([first, Embeddings("short", VALUES[:4])])
    with pytest.raises(InputError, match="bare has no ids, and a and b are in different orders"):
        align([bare, first, Embeddings("b", VALUES, IDS[::-1])])
    with pytest.raises(InputError, match="seem to be in another order"):
        align([read(tmp_path, CLEAN), read(tmp_path, FRAME.drop(columns="id")[::-1].to_csv(index=False))])
    assert "position" in align([first, bare]).facts[1]["paired"]


def test_rows_follow_a_datasets_images_and_skip_its_unreadable_ones(tmp_path):
    images = read_folder(write(tmp_path, pets(each=2) | {"cat/bad.png": b""}))
    ids = ("dog/1", "/home/me/pets/cat/bad.png", "cat\\0.png", "dog/0.png", "CAT/1.PNG")
    aligned = align([Embeddings("e", VALUES, ids)], images)
    np.testing.assert_array_equal(aligned.values[0], VALUES[[2, 4, 3, 0]])
    assert (aligned.samples.ids, classes(aligned.samples, "class")) == (
        images.ids,
        ["cat", "cat", "dog", "dog"],
    )
    with pytest.raises(InputError, match="2 could mean several images"):
        align([Embeddings("e", VALUES[:4], ("0.png", "1.png", "dog/0.png", "dog/1.png"))], images)


def test_written_features_load_in_numpy_and_here(tmp_path):
    labels = read(tmp_path, CLEAN).labels
    write_embeddings(tmp_path / "f.npz", VALUES, IDS, {**labels, "file": labels["label"]})
    with np.load(tmp_path / "f.npz") as arrays:
        np.testing.assert_array_equal(arrays["embeddings"], VALUES)
        assert tuple(arrays["ids"]) == IDS
    again = read_embeddings(tmp_path / "f.npz")
    assert (again.ids, classes(again), classes(again, "file")) == (IDS, LABELS, LABELS)
