import json
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from dcorlab.base.errors import InputError
from dcorlab.data.folders import read_folder
from dcorlab.specs.reading import ReadOptions
from tests.data.fixtures import held_out_ids, labels_of, pets, write

FILES = [f"a{number}.jpg" for number in range(1, 6)]
CLEAN = "file,species,size\na1.jpg,cat,1.5\na2.jpg,café,2\na3.jpg,cat,\na4.jpg,,10\na5.jpg,cat,2\n"
SPECIES = dict(zip(FILES, ["cat", "café", "cat", None, "cat"], strict=True))
FRAME = pd.DataFrame(
    {"file": FILES, "species": SPECIES.values(), "size": [1.5, 2, None, 10, 2]},
)

RESAVED = {
    "clean.csv": CLEAN,
    "tabs.TSV": CLEAN.replace(",", "\t"),
    "bom-crlf.csv": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "cr.csv": CLEAN.replace("\n", "\r"),
    "german.csv": "sep=;\n" + CLEAN.replace(",", ";").replace("1.5", "1,5"),
    "blank-rows.csv": "\n" + CLEAN.replace("a3", "\n,,\n  \na3") + ",,\n\n",
    "title.csv": "Pets, spring survey\n\n" + CLEAN,
    "padded-title.csv": "Pets,,\nExported,2024-01-01,\n,,\n" + CLEAN,
    "case.csv": CLEAN.replace("file,species,size", "File ,SPECIES,Size").replace("a3.jpg,cat", "A3.JPG,Cat"),
    "spaces.csv": CLEAN.replace(",", " , "),
    "mac-accents.csv": CLEAN.replace("é", "e\u0301"),
    "trailing.csv": CLEAN.replace("\n", ",\n"),
    "stems.csv": CLEAN.replace(".jpg", ""),
    "paths.csv": CLEAN.replace("\na", "\n./images/a"),
    "windows-paths.csv": CLEAN.replace("\na", "\nC:\\Users\\me\\images\\a"),
    "missing-first.csv": CLEAN.replace("a1.jpg", "gone.jpg,dog,7\na1.jpg"),
    "repeated-row.csv": CLEAN + "a1.jpg,cat,1.5\n",
    "r.tsv": FRAME.set_index("file").to_csv(sep="\t", index_label=False, na_rep="NA"),
    "r.txt": FRAME.set_axis(range(1, 6)).to_csv(sep=" ", index_label=False, quoting=2, na_rep="NA"),
    "pandas.csv": FRAME.to_csv(),
    "pandas-nan.csv": FRAME.fillna({"species": ""}).iloc[::-1, ::-1].to_csv(na_rep="NaN", index=False),
    "pandas.jsonl": FRAME.to_json(orient="records", lines=True),
    "sparse.jsonl": "\n\n".join(json.dumps(row.dropna().to_dict()) for _, row in FRAME.iterrows()),
}


def with_table(folder, table, name="labels.csv"):
    return read_folder(write(write(folder, [f"images/{file}" for file in FILES]), {name: table}))


@pytest.mark.parametrize("name", RESAVED)
def test_resaved_tables_give_the_clean_labels(tmp_path, name):
    images = with_table(tmp_path, RESAVED[name], name)
    assert (list(images.labels), list(images.quantities)) == (["species"], ["size"])
    assert labels_of(images, "Species") == SPECIES
    np.testing.assert_array_equal(images.target("size"), FRAME["size"])


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (CLEAN.encode("cp1252"), "not UTF-8"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        ("", "is empty"),
        (CLEAN.replace("1.5", "1,5"), "line 2 has 4 cells, but the header names 3"),
        (CLEAN.replace("café", '"café'), "line 3: a quotation mark"),
        (CLEAN.replace("size", "Species"), "more than one column called 'species'"),
        (
            CLEAN + "a1.jpg,dog,1.5\n",
            "line 7 gives 'images/a1.jpg' the species 'dog', but another row.*'cat'",
        ),
        ("left,right\na1.jpg,a2.jpg\na3.jpg,a4.jpg\n", "Columns 1 and 2 .* name different images"),
    ],
)
def test_an_ambiguous_table_names_the_cause(tmp_path, table, message):
    with pytest.raises(InputError, match=message):
        with_table(tmp_path, table)


def test_a_broken_json_line_is_named(tmp_path):
    with pytest.raises(InputError, match="line 2 is not a whole JSON object"):
        with_table(tmp_path, '{"file": "a1.jpg", "label": 1}\n{"file": "a2', "labels.jsonl")


def test_whatever_is_merged_or_unmatched_is_said(tmp_path):
    images = with_table(tmp_path, "file,label\na1.jpg,cat\na2.jpg,CAT\na3.jpg,cat\na4.jpg,NA\ngone.jpg,dog\n")
    assert list(labels_of(images).values()) == ["cat", "cat", "cat", None, None]
    assert "cat = CAT" in images.facts["spellings of one class"]
    assert all(name in " ".join(images.warnings) for name in ("gone.jpg", "images/a5.jpg"))


@pytest.mark.parametrize(
    "classes", [("A", "a"), ("1.1", "1.10"), ("007", "12"), ("None", "mild"), ("EU", "NA")]
)
def test_classes_that_only_look_alike_stay_as_they_are(tmp_path, classes):
    images = with_table(tmp_path, f"file,label\na1.jpg,{classes[0]}\na2.jpg,{classes[1]}\n")
    assert list(labels_of(images).values())[:2] == list(classes)


def test_a_column_is_found_by_the_name_in_its_header(tmp_path):
    images = with_table(tmp_path, CLEAN.replace("size", "Size"))
    assert images.column_name("Size") == "size"
    with pytest.raises(InputError, match="Did you mean 'size'"):
        images.column_name("sise")


def test_a_stated_header_with_no_row_below_it_gives_no_labels(tmp_path):
    write(write(tmp_path, FILES), {"a.csv": "a1.jpg,cat\na2.jpg,dog\n"})
    assert "a.csv" in read_folder(tmp_path, options=ReadOptions(header="2")).facts["left out"]


def test_a_table_with_no_header(tmp_path):
    images = with_table(tmp_path, "".join(f"{file},{number % 2}\n" for number, file in enumerate(FILES)))
    assert list(labels_of(images, "label").values()) == ["0", "1", "0", "1", "0"]


@pytest.mark.parametrize("spelling", ["{:03d}.png", "{:03d}", "{}"])
def test_row_numbers_and_labels_are_not_taken_for_numbered_images(tmp_path, spelling):
    write(tmp_path, [f"{number:03d}.png" for number in range(6)])
    numbers = [3, 5, 0, 1, 4, 2]
    frame = pd.DataFrame({"label": [n // 3 for n in numbers], "id": [spelling.format(n) for n in numbers]})
    images = read_folder(write(tmp_path, {"labels.csv": frame.to_csv()}))
    assert list(images.labels) == ["label"]
    assert list(labels_of(images).values()) == ["0", "0", "0", "1", "1", "1"]


@pytest.mark.parametrize("place", ["{}.csv", "{}_labels.csv", "{}/metadata.csv"])
def test_each_split_may_have_its_own_table_with_the_same_names(tmp_path, place):
    write(tmp_path, [f"{split}/{number}.png" for split in ("train", "test") for number in (1, 2)])
    tables = {
        place.format("train"): "file_name,label\n1.png,cat\n2.png,dog\n",
        place.format("test"): "file_name,label\n1.png,dog\n2.png,cat\n",
        "sample_submission.csv": "file_name,label\ntest/1.png,cat\ntest/2.png,cat\n",
    }
    images = read_folder(write(tmp_path, tables))
    expected = {"test/1.png": "dog", "test/2.png": "cat", "train/1.png": "cat", "train/2.png": "dog"}
    assert (labels_of(images), held_out_ids(images)) == (expected, {"test/1.png", "test/2.png"})


def test_a_missing_training_image_does_not_label_its_namesake(tmp_path):
    write(tmp_path, ["train/1.png", "train/2.png", "val/3.png", "test/4.png"])
    tables = {"train.csv": "id,label\n1,cat\n2,dog\n3,dog\n", "test.csv": "id\n4\n"}
    images = read_folder(write(tmp_path, tables))
    assert labels_of(images)["val/3.png"] is None
    assert [text for text in images.warnings if "No image" in text] == [
        "No image matches 1 row of train.csv: '3'."
    ]


def test_a_split_folder_with_no_table_stays_held_out(tmp_path):
    write(tmp_path, pets("train/", 1) | pets("val/", 1) | pets("test/", 1))
    images = read_folder(write(tmp_path, {"test.csv": "file,age\ncat/0.png,old\ndog/0.png,young\n"}))
    assert {sample.partition("/")[0] for sample in held_out_ids(images)} == {"val", "test"}


def test_a_training_log_is_no_label_table_for_numbered_images(tmp_path):
    images = read_folder(write(tmp_path, pets() | {"log.csv": "epoch,loss\n0,0.9\n1,0.5\n2,0.4\n"}))
    assert list(images.labels) == ["class"]


def test_a_split_column_is_the_split_and_no_label(tmp_path):
    rows = [f"{file},{'Test.' if file > 'a3' else 'train'},x" for file in FILES]
    images = with_table(tmp_path, "\n".join(["file,Split,label", *rows]))
    assert (list(images.labels), held_out_ids(images)) == (["label"], {"a3.jpg", "a4.jpg", "a5.jpg"})


def test_a_name_that_fits_several_images_is_refused(tmp_path):
    write(tmp_path, pets() | {"ages.csv": "file,age\n0.png,young\n1.png,old\n"})
    with pytest.raises(InputError, match=r"line 2: several images are called '0\.png'"):
        read_folder(tmp_path)


def test_class_folders_gain_a_tables_columns_and_survive_stray_ones(tmp_path):
    tables = {
        "ages.csv": "file,age\ncat/0.png,young\ndog/0.png,old\n",
        "loss.csv": "a,b\n.1,.2\n",
        "x.csv": b"\xff",
    }
    images = read_folder(write(tmp_path, pets() | tables))
    assert list(images.labels) == ["class", "age"]
    assert labels_of(images, "age")["dog/0.png"] == "old"
    assert "loss.csv" in images.facts["left out"]
    assert "x.csv is not UTF-8" in images.warnings[0]


def test_editing_a_label_moves_the_fingerprint(tmp_path):
    before = with_table(tmp_path, CLEAN).fingerprint
    assert with_table(tmp_path, CLEAN.replace("a5.jpg,cat", "a5.jpg,café")).fingerprint != before


@pytest.mark.parametrize("name", ["padded-title.csv", "german.csv", "pandas.jsonl"])
def test_a_mangled_table_never_crashes(tmp_path, name):
    random, read = np.random.default_rng(0), 0
    for _ in range(25):
        text = list(RESAVED[name])
        for at in random.integers(len(text), size=3):
            text[at] = random.choice([*',;"\n\r\0[{1.-e²', "", "\\ud800"])
        with suppress(InputError):
            read += len(with_table(tmp_path, "".join(text), name)) == len(FILES)
    assert read


def test_a_table_for_each_of_many_sites_labels_every_picture(tmp_path):
    for site in range(30):
        Image.new("RGB", (8, 8), (site, 0, 0)).save(tmp_path / f"p{site}.png")
        Image.new("RGB", (8, 8), (0, site, 0)).save(tmp_path / f"q{site}.png")
        (tmp_path / f"site{site}.csv").write_text(f"file,label\np{site}.png,cat\nq{site}.png,dog\n")
    assert np.bincount(read_folder(tmp_path).column().codes).tolist() == [30, 30]
