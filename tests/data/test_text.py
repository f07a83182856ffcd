import json
import re
import subprocess
import sys

import pandas as pd
import pytest

from dcorlab.base.errors import InputError
from dcorlab.data.archives import unpack
from dcorlab.data.catalogue import open_dataset
from dcorlab.data.folders import read_folder
from dcorlab.data.limits import Limits
from dcorlab.specs.reading import ReadOptions, split_options
from tests.data.fixtures import labels_of, said, workbook, write, zipped

TEXTS = ["Dull; slow; long, sadly. ", 'A "gem" | truly', "Two\nlines", "NA", "```py", " café, 3,5"]
LABELS = ["bad", "good", "good", None, "bad", "good"]
FRAME = pd.DataFrame({"text": TEXTS, "label": LABELS})
CLEAN = FRAME.to_csv(index=False)

SAVED = {
    "clean.csv": CLEAN,
    "semicolons.csv": "\ufeff" + FRAME.to_csv(index=False, sep=";"),
    "tabs.tsv": FRAME[["label", "text"]].to_csv(index=False, sep="\t"),
    "title.csv": "Reviews; spring\n\n" + CLEAN.replace("text,label", "Text,LABEL"),
    "named-text.csv": "Text\n\n" + CLEAN,
    "index.csv": FRAME.to_csv(),
    "appended.csv": FRAME[:3].to_csv(index=False) + FRAME[3:].to_csv(index=False),
    "glue.tsv": FRAME.rename(columns={"text": "sentence"}).to_csv(index=False, sep="\t"),
    "lines.jsonl": FRAME.to_json(orient="records", lines=True),
    "lines.json": FRAME.to_json(orient="records", lines=True),
    "records.json": FRAME.to_json(orient="records", indent=2),
    "columns.json": FRAME.to_json(),
    "tokens.parquet": FRAME.assign(tokens=[[1, 2]] * 6).to_parquet(),
    "book.xlsx": workbook(reviews=FRAME),
}


def texts(samples):
    return [samples.text(index) for index in range(len(samples))]


def read(folder, files, **options):
    return read_folder(write(folder, files), options=ReadOptions(**options))


@pytest.mark.parametrize("name", SAVED)
def test_a_table_gives_its_sentences_to_the_letter(tmp_path, name):
    samples = open_dataset("reviews", write(tmp_path, {name: SAVED[name]}) / name, tmp_path / "cache")
    assert (samples.modalities, texts(samples), samples.warnings) == (("text",), TEXTS, ())
    assert (list(samples.labels), labels_of(samples)) == (["label"], dict(zip("012345", LABELS, strict=True)))


LINES = ['"Well, he said', "it rained all day", 'and stopped."', 'A "so-called" gem', '"Fine."', "the end"]
MOODS = ["sad", "very glad"] * 3
PAIRS = list(zip(LINES, MOODS, strict=True))
TSV = "".join(f"{line}\t{mood}\n" for line, mood in PAIRS)
SENTENCES, MOOD_LINES = "\n".join(LINES) + "\n\n", "\n".join(MOODS)
KEYED = pd.DataFrame({"id": list("abcdef"), "text": LINES, "mood": MOODS})
PUBLISHED = {
    "bare quotes": {"a.tsv": "sentence\tlabel\n" + TSV},
    "no header": {"a.tsv": TSV},
    "no header in a .txt": {"labelled.txt": TSV},
    "another name": {"a.tsv": "review\tmood\n" + TSV},
    "R's row names": {"a.tsv": KEYED.set_index("id").to_csv(sep="\t", index_label=False, quoting=2)},
    "R's spaces": {"a.txt": KEYED.set_index("id").to_csv(sep=" ", index_label=False, quoting=2)},
    "two files": {"texts.txt": SENTENCES, "labels.txt": MOOD_LINES, "label_names.txt": "sad\nvery glad"},
    "two files with other names": {"reviews.txt": SENTENCES, "moods.txt": MOOD_LINES},
    "two files for each split": {
        f"{split}_{kind}.txt": "\n".join(cells[rows])
        for split, rows in [("train", slice(4)), ("val", slice(4, 6))]
        for kind, cells in [("text", LINES), ("labels", MOODS)]
    },
    "labels with a header": {"a.csv": KEYED[["text"]].to_csv(), "y.csv": KEYED[["mood"]].to_csv(index=False)},
    "labels by id": {
        "a.csv": KEYED[["id", "text"]].to_csv(index=False),
        "b.csv": KEYED[["id", "mood"]][::-1].to_csv(index=False),
        "submission.csv": KEYED[["id"]].assign(label="sad").to_csv(index=False),
    },
    "pairs by split": {"a.json": json.dumps({"train": PAIRS[:4], "oos_test": PAIRS[4:]})},
    "columns by split": {
        "a.json": json.dumps({"train": KEYED[:4].to_dict("list"), "test": KEYED[4:].to_dict("list")})
    },
}


@pytest.mark.parametrize("case", PUBLISHED)
def test_published_text_is_read_as_it_is_or_with_the_option_that_the_refusal_shows(tmp_path, case):
    try:
        samples = read(tmp_path, PUBLISHED[case])
    except InputError as refusal:
        option = re.search(r"'(text=.*?)'", str(refusal))[1]
        samples = read_folder(tmp_path, options=split_options(f"set?{option}")[1])
    assert (texts(samples), list(labels_of(samples).values())) == (LINES, MOODS)
    assert "split" not in case or texts(samples.split()[1]) == LINES[4:]


def test_a_file_of_lines_stays_in_step_with_its_labels_or_is_refused(tmp_path):
    assert texts(read(tmp_path, {"a.txt": SENTENCES})) == LINES
    gapped = {"a.txt": "a\n\nb\nc\nd\ne\n", "labels.txt": "x\ny\nx\n\ny\nx"}
    assert list(labels_of(read(tmp_path, gapped, text="a.txt")).values()) == ["x", "x", None, "y", "x"]
    with pytest.raises(InputError, match=r"5 rows of labels, but a\.txt has 6"):
        read(tmp_path, {"labels.txt": "x\ny\nx\ny\nx"}, text="a.txt")


def test_a_lone_column_keeps_its_commas(tmp_path):
    lines = ["one, two", "three; four", "five, six", "seven, eight"]
    assert texts(read(tmp_path, {"a.csv": "\n".join(["text", *lines])})) == lines


def test_a_file_a_folder_an_archive_and_an_upload_agree(tmp_path):
    write(tmp_path, {"in/a.csv": CLEAN, "in/README.md": "", "a.zip": zipped({"set/a.csv": CLEAN})})
    unpack(tmp_path / "in/a.csv", tmp_path / "up", Limits())
    opened = [
        open_dataset("a", tmp_path / path, tmp_path / "c") for path in ("in/a.csv", "in", "a.zip", "up")
    ]
    assert len({samples.fingerprint for samples in opened}) == 1


@pytest.mark.parametrize("place", ["{}.csv", "data/{}-00000-of-00001.csv", "{}/rows.csv"])
def test_tables_named_for_splits(tmp_path, place):
    parts = {"train": FRAME[:4].to_csv(index=False), "dev": FRAME[4:].to_csv(index=False)}
    samples = read(tmp_path, {place.format(split): part for split, part in parts.items()})
    assert [texts(part) for part in samples.split()] == [TEXTS[:4], TEXTS[4:]]


def test_options_name_the_column_the_table_and_the_split(tmp_path):
    frame = FRAME.rename(columns={"text": "review"}).assign(fold=[1, 1, 1, 2, 3, 3], key=list("abcdef"))
    files = {"a.csv": frame.to_csv(index=False), "copy.jsonl": frame.to_json(orient="records", lines=True)}
    with pytest.raises(InputError, match="'text=review'"):
        read(tmp_path, files)
    samples = read(tmp_path, files, text="review", table="a.csv", split="fold", held_out=["3"], id="key")
    assert (texts(samples), tuple(samples.split()[1].ids), samples.warnings) == (TEXTS, ("e", "f"), ())
    assert "copy.jsonl" in samples.facts["left out"]
    with pytest.raises(
        InputError, match=r"no 'labell' for the reading option 'labels'. Did you mean 'label'"
    ):
        read(tmp_path, files, text="review", labels=["labell"])


def test_rows_without_text_are_named_and_keep_the_others_numbers(tmp_path):
    samples = read(tmp_path, {"a.csv": "text,label\na,x\n,y\nb,x\nc,y\nd,y\n"})
    assert tuple(samples.ids) == ("0", "2", "3", "4")
    assert "a.csv, line 3" in said(samples)


def test_an_unquoted_comma_is_refused(tmp_path):
    with pytest.raises(InputError, match="line 3 has 3 cells"):
        read(tmp_path, {"a.csv": "text,label\na,x\nb, c,y\nd,x\ne,y\n"})


def test_two_stray_quotation_marks_do_not_swallow_the_rows_between_them(tmp_path):
    with pytest.raises(InputError, match="line 2: a quotation mark"):
        read(tmp_path, {"a.csv": 'text,label\n"Well,x\nb,y\n"Fine,x\nc,y\nd,x\ne,y\n'})


@pytest.mark.parametrize("name", ["records.json", "lines.jsonl", "columns.json"])
def test_json_is_read_across_the_ends_of_its_pieces(tmp_path, monkeypatch, name):
    monkeypatch.setattr("dcorlab.data.tables.json_files._PIECE", 7)
    assert texts(read(tmp_path, {name: SAVED[name]})) == TEXTS


def test_a_json_list_that_was_cut_after_a_record_is_refused(tmp_path):
    with pytest.raises(InputError, match="not a whole JSON"):
        read(tmp_path, {"a.json": SAVED["records.json"].rstrip("]")})


def test_labels_are_no_part_of_the_contents_fingerprint(tmp_path):
    before = read(tmp_path, {"a.csv": CLEAN})
    relabelled = read(tmp_path, {"a.csv": CLEAN.replace("bad", "poor")})
    reworded = read(tmp_path, {"a.csv": CLEAN.replace("Dull", "Dim")})
    contents = [samples.content_fingerprint("text") for samples in (before, relabelled, reworded)]
    assert contents[0] == contents[1] != contents[2]
    assert len({samples.fingerprint for samples in (before, relabelled, reworded)}) == 3
    with pytest.raises(InputError, match="holds text, not images"):
        before.content_fingerprint("image")


def test_captions_follow_their_pictures(tmp_path):
    write(tmp_path, [f"{number}.png" for number in range(6)])
    rows = FRAME.assign(file=[f"{number}.png" for number in range(6)])[::-1]
    samples = read(tmp_path, {"metadata.csv": rows.to_csv(index=False)})
    assert (samples.modalities, texts(samples), list(samples.labels)) == (("image", "text"), TEXTS, ["label"])
    assert texts(samples.select([4, 1])) == [TEXTS[4], TEXTS[1]]

    gapped = read(tmp_path, {"metadata.csv": rows[1:].to_csv(index=False) + "Another,bad,0.png\n"})
    assert gapped.text(0) == TEXTS[0]
    assert "1 more" in gapped.facts["captions"]
    assert gapped.content_fingerprint("image") == samples.content_fingerprint("image")
    with pytest.raises(InputError, match=r"no text for 1 sample: '5\.png'"):
        gapped.content_fingerprint("text")


def test_groups_come_from_a_column_of_any_number_of_values(tmp_path):
    authors = [f"a{number}" for number in range(38)] + ["A0", "a1"]
    rows = [json.dumps({"text": f"Line {at}", "Author": name}) for at, name in enumerate(authors)]
    samples = read(tmp_path, {"a.jsonl": "\n".join(rows)})
    assert pd.factorize(samples.group_codes("Author"))[0].tolist() == [*range(39), 1]
    assert samples.select([1, 5, 39]).group_codes("author").tolist() == [0, 1, 0]
    with pytest.raises(InputError, match="Did you mean 'author'"):
        samples.group_codes("autor")
    with pytest.raises(InputError, match="gives no group to 1 sample: '3'"):
        read(tmp_path, {"a.jsonl": FRAME.to_json(orient="records", lines=True)}).group_codes("label")


def test_reading_needs_no_torch(tmp_path):
    write(tmp_path, {"a.parquet": SAVED["tokens.parquet"], "b.xlsx": SAVED["book.xlsx"]})
    code = (
        "import sys, dcorlab.data.previews, dcorlab.data.embeddings, dcorlab.data.catalogue as c;"
        "print(len(c.read_folder(sys.argv[1])), 'torch' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code, tmp_path], text=True) == "12 False\n"
