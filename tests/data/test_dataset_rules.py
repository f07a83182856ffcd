"""Each file, column and folder of a dataset is used or named, and an option settles what is unclear."""

import json

import numpy as np
import pandas as pd
import pytest

from dcorlab.base.errors import InputError
from dcorlab.data.embeddings import align, read_embeddings, write_embeddings
from dcorlab.data.folders import read_folder
from dcorlab.data.splits import SEEDED_SPLIT
from dcorlab.results import Report
from dcorlab.specs.reading import NO_OPTIONS, split_options
from tests.data.fixtures import encoded, held_out_ids, labels_of, left_out, pets, picture, workbook, write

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
    ("files", "query"),
    [
        (pets("lernen/") | pets("pruefen/"), "held_out=pruefen"),
        (pets("photo/") | pets("sketch/"), "labels=subfolder"),
        (pets("images/") | pets("masks/"), "ignore=masks"),
        (pets("set/") | {"paper/figure.png": PICTURE}, "ignore=paper/"),
        (pets("train/") | {f"rest/{n}.png": PICTURE for n in range(9)}, "ignore=rest"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_where_either_level_of_folders_may_be_the_classes_an_option_settles_it(tmp_path, files, query):
    with pytest.raises(InputError, match="'class', 'subfolder'"):
        read(tmp_path, files).column()
    assert read(tmp_path, files, query).column().classes == ("cat", "dog")


@pytest.mark.parametrize(
    ("files", "named"),
    [
        ({f"fox/{number}.dcm": b"DICM" for number in range(3)}, "fox/*.dcm (3 files)"),
        ({"fox/0.json": "{}"}, "fox/0.json"),
        ({"fox/den.txt": "Words"}, "fox/den.txt"),
        ({"more.zip": b"PK"}, "more.zip"),
        ({"cat/0_mask.png": PICTURE}, "cat/0_mask.png"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_no_sample_is_listed(tmp_path, files, named):
    samples = read(tmp_path, pets() | files)
    assert (set(samples.ids), named in left_out(samples)) == (set(pets()), True)


def test_a_result_saved_inside_the_dataset_is_no_class(tmp_path):
    Report(results={}, summary={}, files={"preview.png": PICTURE}).save(write(tmp_path, pets()) / "out")
    assert read_folder(tmp_path).column().classes == ("cat", "dog")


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
        "split": f"4 to train on, 2 held out ({SEEDED_SPLIT})",
        "tables": "ages.csv (6 rows, paired by 'file')",
        "left out": left_out(images),
    }
    assert all(name in left_out(images) for name in (".DS_Store", "fox/", "README.md", "unused"))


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
    assert name in images.facts["left out"]


def test_sheets_that_disagree_need_a_choice(tmp_path):
    book = {"book.xlsx": workbook(draft=FRAME.assign(label="cat"), final=FRAME)}
    with pytest.raises(InputError, match=r"book\.xlsx:final, line 3 .* option 'table'"):
        flat(tmp_path, book)
    assert labels_of(flat(tmp_path, book, "table=book.xlsx:final")) == FLAT
    assert not flat(tmp_path, book, "table=none").labels


@pytest.mark.parametrize("name", ["predictions.csv", "eyes.csv"])
def test_a_table_that_contradicts_the_folders(tmp_path, name):
    table = pd.DataFrame({"file": list(pets()), "label": ["left", "right"] * 3}).to_csv(index=False)
    images = read(tmp_path, pets() | {name: table})
    assert images.default_label == ("class" if name == "predictions.csv" else None)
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
    assert "'check', 'fit'" in flat(tmp_path, table).facts["split not used"]
    assert held_out_ids(flat(tmp_path, table, "held_out=check")) == {"p4.png", "p5.png"}
    table = {"a.csv": FRAME.assign(usage=["train"] * 4 + ["test"] * 2).to_csv(index=False)}
    assert held_out_ids(flat(tmp_path, table)) == {"p4.png", "p5.png"}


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
    "pairs-by-split.json": json.dumps({"train": list(FLAT.items())[:3], "val": list(FLAT.items())[3:]}),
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


def table_of(folder, query="", **columns):
    """Sixty sentences with these columns."""
    frame = pd.DataFrame({"text": [f"Line {number}" for number in range(60)], **columns})
    return read(folder, {"a.csv": frame.to_csv(index=False)}, query)


RANDOM = np.random.default_rng(0)
KINDS, SCORES, AGES = ["nv", "mel"] * 30, RANDOM.normal(size=60), 18 + np.arange(60) % 40


def test_measurements_are_a_quantity(tmp_path):
    scores = np.where(np.arange(60) == 7, np.nan, SCORES)
    samples = table_of(tmp_path, site=KINDS, target=scores, dose=[0.5, 1, 2] * 20)
    np.testing.assert_array_equal(samples.target(), scores)
    assert samples.column("dose").classes == ("0.5", "1", "2")


def test_measurements_that_are_not_plain_never_become_classes(tmp_path):
    with pytest.raises(InputError, match="#DIV/0!"):
        table_of(tmp_path, target=["#DIV/0!", *SCORES[1:].round(1)]).target()
    with pytest.raises(InputError, match="1,018"):
        table_of(tmp_path, "quantities=size", size=[f"{age + 1000:,}" for age in AGES])
    commas = [str(score).replace(".", ",") for score in SCORES]
    with pytest.raises(InputError, match="quantities=size"):
        table_of(tmp_path, size=commas).target()
    np.testing.assert_array_equal(table_of(tmp_path, "quantities=size", size=commas).target(), SCORES)


@pytest.mark.parametrize("title", ["age", "label", "target"])
def test_many_whole_numbers_are_asked_about(tmp_path, title):
    with pytest.raises(InputError, match=f"'quantities={title}'.*'labels={title}'"):
        table_of(tmp_path, **{title: AGES}).target()
    assert table_of(tmp_path, **{title: AGES}).group_codes(title).max() == 39
    np.testing.assert_array_equal(table_of(tmp_path, f"quantities={title}", **{title: AGES}).target(), AGES)
    assert len(table_of(tmp_path, f"labels={title}", **{title: AGES}).column().classes) == 40


@pytest.mark.parametrize("columns", [{"label": AGES - 18}, {"class": AGES}, {"breed_id": AGES}])
def test_many_numbered_classes_are_classes(tmp_path, columns):
    assert len(table_of(tmp_path, **columns).column().classes) == 40


def test_the_label_among_several_columns_is_asked_for(tmp_path):
    columns = {"lesion": [f"L{number // 2}" for number in range(60)], "dx": KINDS}
    samples = table_of(tmp_path, **columns)
    with pytest.raises(InputError, match="'lesion', 'dx'"):
        samples.column()
    assert (len(samples.sample(10, seed=0)), samples.column("dx").classes) == (10, ("mel", "nv"))
    assert table_of(tmp_path, "labels=dx", **columns).column_name() == "dx"
    assert table_of(tmp_path, **columns, label=KINDS).column_name() == "label"
    assert not table_of(tmp_path, dx=KINDS, label=[f"n{number}" for number in range(60)]).has_default_label


def test_a_split_is_used_only_if_it_suits_every_label_that_may_be_chosen(tmp_path):
    split, dx = ["train"] * 40 + ["test"] * 20, KINDS[:40] + [None] * 20
    assert table_of(tmp_path, split=split, site=KINDS, dx=dx).has_seeded_split
    assert not table_of(tmp_path, "labels=site", split=split, site=KINDS, dx=dx).has_seeded_split


def test_minus_one_is_unlabelled_only_where_nothing_to_train_on_has_it(tmp_path):
    split = ["train"] * 40 + ["val"] * 10 + ["test"] * 10
    hidden = table_of(tmp_path, label=[0, 1] * 25 + [-1] * 10, split=split)
    assert (hidden.column().classes, hidden.column().class_of(55)) == (("0", "1"), None)
    assert table_of(tmp_path, label=[-1, 1] * 30, split=split).column().classes == ("-1", "1")
    assert not table_of(tmp_path, label=[-1] * 60).labels


@pytest.mark.parametrize(
    "files",
    [
        pets("train/", 2) | {"test/cat/0.png": PICTURE, "test/dog/0.png": PICTURE},
        dict.fromkeys(FLAT, PICTURE) | {"labels.csv": FRAME[::-1].to_csv(index=False)},
    ],
    ids=["splits", "table"],
)
def test_an_array_without_ids_is_refused_where_two_orders_are_possible(tmp_path, files):
    samples = read(tmp_path / "set", files)
    np.save(file := tmp_path / "a.npy", values := RANDOM.normal(size=(6, 3)))
    with pytest.raises(InputError, match="'id=none'"):
        align([read_embeddings(file)], samples)
    confirmed = read_embeddings(file, options=split_options("a?id=none")[1])
    np.testing.assert_array_equal(align([confirmed], samples).values[0], values)
