"""Each file, column and folder of a dataset is used or named, and an option settles each doubt."""

import json

import numpy as np
import pandas as pd
import pytest

from dcorlab.base.errors import InputError
from dcorlab.data.embeddings import write_embeddings
from dcorlab.data.folders import read_folder
from dcorlab.specs.reading import NO_OPTIONS, split_options
from tests.data.fixtures import encoded, held_out_ids, labels_of, pets, picture, said, workbook, write

PICTURE = encoded(picture())
FLAT = {f"p{number}.png": ["cat", "dog"][number % 2] for number in range(6)}
FRAME = pd.DataFrame({"file": list(FLAT), "label": list(FLAT.values())})


def read(folder, files, query=""):
    return read_folder(write(folder, files), options=split_options(f"set?{query}")[1])


def flat(folder, tables, query=""):
    return read(folder, dict.fromkeys(FLAT, PICTURE) | tables, query)


@pytest.mark.parametrize(
    ("training", "held_out"),
    [
        ("train", "test1"),
        ("trainval", "test"),
        ("TrainSet", "TestSet"),
        ("train2017", "val2014"),
        ("my_train", "holdout"),
    ],
)
def test_splits_under_other_names(tmp_path, training, held_out):
    images = read(tmp_path, pets(f"{training}/") | pets(f"{held_out}/"))
    assert (images.column().classes, images.warnings) == (("cat", "dog"), ())
    assert held_out_ids(images) == set(pets(f"{held_out}/"))


def test_splits_below_the_classes(tmp_path):
    paths = [f"{kind}/{split}/1.png" for kind in ("cat", "dog") for split in ("train", "val")]
    assert held_out_ids(read(tmp_path, paths)) == {"cat/val/1.png", "dog/val/1.png"}


@pytest.mark.parametrize(
    ("files", "named", "query"),
    [
        (pets("lernen/") | pets("pruefen/"), "pruefen", "held_out=pruefen"),
        (pets("photo/") | pets("sketch/"), "sketch", "labels=subfolder"),
        (pets("images/") | pets("masks/"), "masks", "ignore=masks"),
        (pets("set/") | {"paper/figure.png": PICTURE}, "paper", "ignore=paper/"),
        (pets() | {"fox/1.dcm": b"DICM"}, "fox/1.dcm", "ignore=*.dcm"),
        (pets() | {f"fox/{number}.pdf": b"%PDF" for number in range(3)}, "fox/*.pdf (3 files)", "ignore=fox"),
        (pets() | {"fox/0.json": "{}"}, "fox/0.json", "ignore=fox"),
        (pets() | {"fox/den.txt": "Words"}, "fox/den.txt", "ignore=fox"),
        (pets("train/") | {f"rest/{n}.png": PICTURE for n in range(9)}, "may be a split", "ignore=rest"),
        (pets() | {"more.zip": b"PK"}, "more.zip", "ignore=more.zip"),
        (pets("a/b/") | {"preview.png": PICTURE}, "preview.png", "ignore=preview.png"),
        (pets("train/all/") | pets("val/") | {"train/grid.png": PICTURE}, "grid.png", "ignore=grid.png"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_doubt_is_named_and_an_option_settles_it(tmp_path, files, named, query):
    assert named in said(read(tmp_path, files))
    settled = read(tmp_path, files, query)
    assert (settled.column().classes, settled.warnings) == (("cat", "dog"), ())


def test_a_stray_picture_leaves_the_classes_apart(tmp_path):
    assert read(tmp_path, pets("a/b/") | {"preview.png": PICTURE}).column().classes == ("cat", "dog")


def test_the_facts_account_for_everything(tmp_path):
    (tmp_path / "fox").mkdir()
    table = "file,age,unused\n" + "".join(f"{path},{path[4]},\n" for path in pets())
    images = read(tmp_path, pets() | {"ages.csv": table, "README.md": "", ".DS_Store": ""})
    assert images.facts == {
        "samples": "6 (image)",
        "layout": "class folders and a label table",
        "labels": "'class' (2 classes: 'cat', 'dog'), 'age' (3 classes: '0', '1', '2')",
        "split": "4 to train on, 2 held out (a seeded, stratified fifth is held out)",
        "tables": "ages.csv (6 rows, paired by 'file')",
        "left out": "'.DS_Store', 'fox/' (hidden or empty); 'README.md' (not needed); 'unused' (empty)",
    }


TABLES = {
    "labels.parquet": FRAME.assign(pixels=[PICTURE] * 6).to_parquet(),
    "labels.xlsx": workbook(labels=FRAME),
    "mapping.json": json.dumps(FLAT),
    "nested.json": FRAME.set_index("file").to_json(orient="index"),
    "records.json": FRAME.to_json(orient="records"),
    "columns.json": json.dumps(FRAME.to_dict("list")),
    "pairs.json": json.dumps({"labels": FRAME.to_numpy().tolist()}),
    "wrapped.json": json.dumps({"annotations": FRAME.to_dict("records")}),
    "lists.json": json.dumps({file: [label] for file, label in FLAT.items()}),
    "pandas.json": FRAME.to_json(),
    "labels.txt": FRAME.to_csv(sep=" ", index=False, header=False),
    "v2/labels.csv": FRAME.to_csv(index=False),
}


@pytest.mark.parametrize("name", TABLES)
def test_label_tables_in_every_format(tmp_path, name):
    images = flat(tmp_path, {name: TABLES[name]})
    assert (labels_of(images), list(images.labels), images.warnings) == (FLAT, ["label"], ())


UNREAD = {
    "labels.yaml": "p0.png: cat",
    "labels.npy": b"\x93NUMPY",
    "p0.xml": "<name>cat</name>",
    "p0.txt": "0 0.5 0.5 0.2 0.2",
    "coco.json": json.dumps({"images": [{"file_name": "p0.png"}], "categories": [{"id": 1}, {"id": 2}]}),
    "spaces.txt": "p0.png tabby cat\np1.png dog\n",
    "phrases.txt": "p0.png tabby cat\np1.png small dog\n",
    "submission.csv": FRAME.to_csv(index=False),
}


@pytest.mark.parametrize("name", UNREAD)
def test_labels_that_are_not_read_are_named(tmp_path, name):
    images = flat(tmp_path, {name: UNREAD[name]})
    assert not images.labels
    assert name in said(images)
    assert name in images.facts["left out"]


def test_sheets_that_disagree_need_a_choice(tmp_path):
    book = {"book.xlsx": workbook(draft=FRAME.assign(label="cat"), final=FRAME)}
    with pytest.raises(InputError, match=r"book\.xlsx:final, line 3 .* option 'table'"):
        flat(tmp_path, book)
    assert labels_of(flat(tmp_path, book, "table=book.xlsx:final")) == FLAT
    assert not flat(tmp_path, book, "table=none").labels


@pytest.mark.parametrize(("name", "default"), [("predictions.csv", "class"), ("eyes.csv", "label")])
def test_a_table_that_contradicts_the_folders(tmp_path, name, default):
    table = pd.DataFrame({"file": list(pets()), "label": ["left", "right"] * 3}).to_csv(index=False)
    images = read(tmp_path, pets() | {name: table})
    assert images.column_name() == default
    assert f"'label' in {name} and the class folders disagree" in said(images)
    assert read(tmp_path, {}, "labels=class").column_name() == "class"
    chosen = read(tmp_path, {}, f"table={name}")
    assert (chosen.column_name(), chosen.warnings) == ("label", ())


@pytest.mark.parametrize(
    ("folders", "labels"),
    [
        (("n01440764", "n02102040"), ["class", "age"]),
        (("0", "1"), ["class", "age"]),
        (("images_1", "images_2"), ["age"]),
    ],
)
def test_numbered_folders_beside_a_table(tmp_path, folders, labels):
    paths = [f"{folder}/{age}.png" for folder in folders for age in ("old", "young")]
    table = "file,age\n" + "".join(f"{path},{path.split('/')[1][:-4]}\n" for path in paths)
    assert list(read(write(tmp_path, paths), {"ages.csv": table}).labels) == labels


def test_folders_that_differ_in_case_merge_only_across_splits(tmp_path):
    beside = read(tmp_path / "a", [f"{name}/{n}.png" for name in ("Cardigan", "cardigan") for n in "12"])
    assert beside.column().classes == ("Cardigan", "cardigan")
    across = read(tmp_path / "b", ["train/cat/1.png", "train/dog/1.png", "test/Cat/1.png", "test/Dog/1.png"])
    assert across.column().codes.tolist() == [0, 1, 0, 1]


def test_a_split_column_that_is_not_understood(tmp_path):
    table = {"a.csv": FRAME.assign(split=["fit"] * 4 + ["check"] * 2).to_csv(index=False)}
    assert "'split' is not used as the split, since it holds 'check', 'fit'" in said(flat(tmp_path, table))
    assert held_out_ids(flat(tmp_path, table, "held_out=check")) == {"p4.png", "p5.png"}
    table = {"a.csv": FRAME.assign(usage=["train"] * 4 + ["test"] * 2).to_csv(index=False)}
    assert "'usage' looks like a split" in said(flat(tmp_path, table))
    assert held_out_ids(flat(tmp_path, table, "split=usage")) == {"p4.png", "p5.png"}


def test_the_column_of_names_can_be_named(tmp_path):
    table = {"a.csv": FRAME.assign(nearest_file=list(FLAT)[::-1]).to_csv(index=False)}
    with pytest.raises(InputError, match="option 'id'"):
        flat(tmp_path, table)
    assert labels_of(flat(tmp_path, table, "id=file")) == FLAT


@pytest.mark.parametrize("option", ["table", "id", "text", "labels", "split", "held_out", "values"])
def test_an_option_that_names_nothing_is_refused(tmp_path, option):
    with pytest.raises(InputError, match=f"no 'typo' for the reading option '{option}'"):
        flat(tmp_path, {"a.csv": FRAME.to_csv(index=False)}, f"{option}=typo")


def test_options_in_a_path(tmp_path):
    path, options = split_options("my pets.zip?ignore=a%26b&ignore=c&table=x.csv")
    assert (path, options.ignore, options.table) == ("my pets.zip", ["a&b", "c"], "x.csv")
    (odd := tmp_path / "what?a=b").touch()
    assert split_options(str(odd)) == (str(odd), NO_OPTIONS)
    with pytest.raises(InputError, match="Did you mean 'table'"):
        split_options("pets.zip?tabel=x.csv")


def test_long_cells_stay_apart_and_cost_little(tmp_path):
    notes = ["x" * 200_000 + end for end in "ab"] + ["fine"] * 4
    images = flat(tmp_path, {"a.csv": FRAME.assign(note=notes).to_csv(index=False)})
    many = images.select(np.arange(3000) % 6)
    write_embeddings(tmp_path / "f.npz", np.zeros((3000, 1), "f4"), many.ids, many.labels)
    with np.load(tmp_path / "f.npz") as arrays:
        assert (len(set(arrays["note"])), arrays["note"].nbytes) == (3, 3000 * 150 * 4)
    assert (tmp_path / "f.npz").stat().st_size < 100_000


RECORDS = FRAME.to_dict("records")
SAME_LABELS = {
    "split.json": FRAME.to_json(orient="split"),
    "table.json": FRAME.to_json(orient="table"),
    "versioned.json": json.dumps({"version": 1, "data": RECORDS}),
    "by-split.json": json.dumps({"train": RECORDS[:3], "test": RECORDS[3:]}),
    "patients.csv": FRAME.assign(patient_id=[1, 2, 3] * 2, dx=FRAME.label).drop(columns="label").to_csv(),
    "quotes.tsv": "file\tlabel\ttext\n" + "".join(f'{file}\t{FLAT[file]}\t"so" cute\n' for file in FLAT),
}


@pytest.mark.parametrize("name", SAME_LABELS)
def test_ordinary_tables_are_read_without_a_word(tmp_path, name):
    samples = flat(tmp_path, {name: SAME_LABELS[name], "README.pdf": "x", "data.yaml": "a: 1"})
    assert (labels_of(samples), samples.warnings) == (FLAT, ())


def test_one_hot_columns_make_one_label(tmp_path):
    kinds = pd.Series(["ant", "bee", "cat"] * 2, index=pd.Index(FLAT, name="file"))
    samples = flat(tmp_path, {"truth.csv": pd.get_dummies(kinds, dtype=float).to_csv()})
    assert labels_of(samples) == kinds.to_dict()


@pytest.mark.parametrize(
    ("files", "named"),
    [
        ({"p0_mask.png": PICTURE}, "p0_mask.png"),
        ({"cats.txt": "\n".join(FLAT)}, "cats.txt"),
        ({"labels.csv": FRAME.assign(is_valid=[False, True] * 3).to_csv()}, "is_valid"),
    ],
)
def test_masks_bare_lists_and_split_flags_are_named(tmp_path, files, named):
    assert named in said(flat(tmp_path, files))
