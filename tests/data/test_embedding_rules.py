"""Files of embeddings that could be read in more than one way."""

import io

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from safetensors.numpy import save

from dcorlab.base.errors import InputError
from dcorlab.data.embeddings import align, read_embeddings
from dcorlab.data.folders import read_folder
from dcorlab.specs.reading import split_options
from tests.data.fixtures import pets, write

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(12, 4)).round(3)
NUMBERS = pd.DataFrame(X).add_prefix("E")
SIZES = {"width": RANDOM.integers(200, 900, 12), "score": RANDOM.random(12)}
KINDS = np.repeat(["ant", "bee", "cat"], 4)
SHUFFLE = RANDOM.permutation(12)
TALL = RANDOM.normal(size=(200, 64)) + RANDOM.normal(size=64)
ROWS = NUMBERS.to_csv(index=False, header=False)


def read(folder, name, content, query="", **given):
    return read_embeddings(
        write(folder, {name: content}) / name, options=split_options(f"e?{query}")[1], **given
    )


def saved(save, *arrays, **named):
    stream = io.BytesIO()
    save(stream, *arrays, **named)
    return stream.getvalue()


def parquet(**columns):
    return saved(lambda stream: pq.write_table(pa.table(columns), stream))


def spark(indices):
    return [{"type": int(not indices), "size": 9, "indices": indices, "values": row} for row in X.tolist()]


def csv(spell):
    return pd.DataFrame({"out": map(spell, X), **SIZES}).to_csv(index=False)


VECTORS = {
    "nested.parquet": parquet(out=X.reshape(12, 2, 2).tolist(), **SIZES),
    "fixed.parquet": parquet(out=pa.FixedSizeListArray.from_arrays(X.ravel(), 4), **SIZES),
    "tensor.parquet": parquet(out=pa.FixedShapeTensorArray.from_numpy_ndarray(X.reshape(12, 1, 4)), **SIZES),
    "spark.parquet": parquet(out=pa.array(spark([])), **SIZES),
    "null-indices.parquet": parquet(out=pa.array(spark(None)), **SIZES),
    "numpy.csv": csv(str),
    "nested.csv": csv(lambda row: [row.tolist()]),
    "scalars.csv": csv(lambda row: repr(list(row))),
    "tensor.csv": csv(lambda row: f"tensor({row.tolist()}, device='cuda:0')"),
    "tuple.csv": csv(lambda row: tuple(row.tolist())),
    "postgres.csv": csv(lambda row: "{" + ",".join(map(str, row)) + "}"),
    "spaces.csv": csv(lambda row: " ".join(map(str, row))),
}


@pytest.mark.parametrize("name", VECTORS)
def test_a_column_of_vectors_is_never_passed_over_for_plain_numbers(tmp_path, name):
    np.testing.assert_array_equal(read(tmp_path, name, VECTORS[name]).values, X)


REFUSED = {
    "bytes.parquet": (parquet(embedding=[row.tobytes() for row in X], **SIZES), "'embedding' holds no plain"),
    "text.parquet": (parquet(vec=[str(row) for row in X], **SIZES), "'vec' holds no plain"),
    "sparse.parquet": (parquet(features=spark([0, 2, 4, 6]), **SIZES), "sparse vectors"),
    "tokens.parquet": (parquet(out=[[[1.0]]] * 3 + [[[1.0], [2.0]]]), "row 4 has 2 vectors"),
    "boxes.parquet": (parquet(box=[[1, 2]] * 12, **NUMBERS), "any of 'box', 'e0'"),
    "elided.csv": (csv(lambda row: f"[{row[0]} ... {row[3]}]"), r"'\.\.\.' is not a plain number"),
    "counted.csv": (saved(np.savetxt, np.c_[1:13, X]), "Column 1 of"),
    "counts.csv": (saved(np.savetxt, np.c_[:12, np.rint(9 * X)], fmt="%d"), "Column 1 of"),
    "timed.csv": (saved(np.savetxt, np.c_[np.arange(12) * 0.04, X]), "Column 1 of"),
    "signs.csv": (saved(np.savetxt, np.c_[X, np.sign(X[:, 0])], delimiter=","), "Column 5 of"),
    "appended.csv": (pd.DataFrame(X).to_csv(index=False) * 2, "line 14 repeats the header"),
    "x-then-y.npy": (saved(np.save, X) + saved(np.save, np.arange(12)), "several arrays"),
    "rows.npy": (b"".join(saved(np.save, row) for row in X), "several arrays"),
    "batches.npz": (saved(np.savez, X[:6], X[6:]), "any of 'arr_0', 'arr_1'"),
    "splits.npz": (saved(np.savez, x_train=X[:6], x_test=X[6:]), "any of 'x_train', 'x_test'"),
    "twice.npz": (saved(np.savez, x=X[:6]) + saved(np.savez, x=X[6:]), "more than once"),
    "opaque.parquet": (parquet(out=[row.tobytes() for row in X], **SIZES), "'out' holds no plain"),
    "encoded.csv": (pd.DataFrame({"embedding": KINDS, **SIZES}).to_csv(), "'embedding' holds no plain"),
    "gaps.csv": (pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "c": [0.5] + [None] * 11}).to_csv(), "'c' holds"),
    "middle.csv": (saved(np.savetxt, np.c_[X[:, :2], 7 * SHUFFLE + 100, X[:, 2:]]), "Column 3 of"),
    "counted.npy": (saved(np.save, np.c_[X[:, :2], SHUFFLE, X[:, 2:]]), "column 3 numbers the rows"),
    "totals.csv": (pd.DataFrame(np.r_[X, [X.sum(0)]]).to_csv(index=False), "row 13 is the sum"),
    "totals-first.npy": (saved(np.save, np.r_[[X.sum(0)], X]), "row 1 is the sum"),
    "described.csv": (pd.concat([NUMBERS, NUMBERS.agg(["mean", "std"])]).to_csv(), "row 13 is the mean"),
    "unfilled.npy": (saved(np.save, np.r_[X, np.zeros((3, 4))]), "only zeros"),
    "missing.csv": (NUMBERS.replace(X[3, 2], -9999).to_csv(), "'E2' holds -9999"),
    "wavelengths.csv": (f"400,410,425,430\n{ROWS}", "'header'"),
    "named-rows.csv": (
        pd.DataFrame(X, [f"s{n}" for n in SHUFFLE], [1, 2, 5, 9]).to_csv(index_label="nm"),
        "header",
    ),
    "seconds.csv": (f"0.1,0.5,0.7,1.5\n{ROWS}", "'header'"),
    "turned.csv": (NUMBERS.T.to_csv(), "transposed"),
    "files.csv": (pd.DataFrame(X.T).add_suffix(".jpg").to_csv(index=False), "transposed"),
    "turned.npy": (saved(np.save, TALL.T), "numbers=transposed"),
    "turned.npz": (saved(np.savez, x=X.T, labels=KINDS), "numbers=transposed"),
    "ubinary.npy": (saved(np.save, np.packbits(TALL > 0, axis=1)), "numbers=bits"),
    "binary.parquet": (
        parquet(vec=(np.packbits(TALL > 0, axis=1).astype(int) - 128).tolist()),
        "numbers=bits",
    ),
    "nan.npz": (saved(np.savez, early=X * np.nan, late=X), "'early' in .* NaN or infinity in 12 rows"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_what_would_be_a_guess_is_refused(tmp_path, name):
    with pytest.raises(InputError, match=REFUSED[name][1]):
        read(tmp_path, name, REFUSED[name][0])


@pytest.mark.parametrize(
    ("name", "query", "expected"),
    [
        ("boxes.parquet", "values=e*", X),
        ("boxes.parquet", "ignore=box", X),
        ("counted.csv", "id=column 1", X),
        ("counted.csv", "values=*", np.c_[1:13, X]),
        ("signs.csv", "labels=column 5", X),
        ("middle.csv", "id=column 3", X),
        ("gaps.csv", "ignore=c", X[:, :2]),
        ("totals.csv", "numbers=as_is", np.r_[X, [X.sum(0)]]),
        ("wavelengths.csv", "header=1", X),
        ("seconds.csv", "header=none", np.r_[[[0.1, 0.5, 0.7, 1.5]], X]),
        ("turned.npy", "numbers=transposed", TALL),
        ("turned.npz", "numbers=transposed", X),
        ("ubinary.npy", "numbers=bits", TALL > 0),
        ("binary.parquet", "numbers=bits", TALL > 0),
        ("splits.npz", "values=X_test&ignore=x_train", X[6:]),
    ],
)
def test_an_option_settles_it(tmp_path, name, query, expected):
    embeddings = read(tmp_path, name, REFUSED[name][0], query)
    np.testing.assert_allclose(embeddings.values, expected, rtol=1e-15)


def ordinary_arrays(random):
    rows, width = random.integers(4, 90), random.choice([1, 2, 3, 4, 5, 8, 30, 100])
    normal = random.normal(size=(rows, width))
    spectra = np.cumsum(random.normal(size=(rows, 300)), axis=1) + 50 * normal[:, :1]
    codes = random.normal(size=(rows, 32))
    yield from (normal, normal - normal.mean(axis=0), normal.round(1) + 5, np.abs(normal).cumsum(axis=1))
    yield from (
        np.maximum(normal, 0),
        random.integers(1, 6, (rows, width)),
        random.random(normal.shape) < 0.2,
    )
    yield from (np.asfortranarray(spectra), np.asfortranarray(normal), np.eye(rows))
    yield np.r_[normal[:2] + 300, normal, normal, normal]  # outliers
    yield np.rint(255 * (codes - codes.min()) / np.ptp(codes)).astype("u1")  # quantized to 8 bits
    yield np.rint(255 * (spectra - spectra.min()) / np.ptp(spectra)).astype("u1")  # pixels


def test_ordinary_arrays_are_never_refused(tmp_path):
    random = np.random.default_rng(0)
    for _ in range(20):
        for array in ordinary_arrays(random):
            np.testing.assert_array_equal(read(tmp_path, "a.npy", saved(np.save, array)).values, array)


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_the_names_say_which_columns_are_dimensions(tmp_path, suffix):
    def table(frame):
        return read(tmp_path, f"e.{suffix}", getattr(frame, f"to_{suffix}")(index=False))

    embeddings = table(NUMBERS.assign(seconds=SIZES["score"]))
    np.testing.assert_array_equal(embeddings.values, X)
    np.testing.assert_array_equal(embeddings.table.quantities["seconds"], SIZES["score"])
    measurements = NUMBERS.set_axis(["bmi", "s1", "s2", "bp"], axis=1).assign(age=SIZES["width"])
    assert set(table(measurements).columns) == set(measurements)
    genes = [f"ZNF{n}" for n in range(20)] + [a + b for a in "ABCDEFGH" for b in "KLMNOPQRS"]
    assert table(pd.DataFrame(RANDOM.poisson(3, (12, 92)), columns=genes)).columns == tuple(genes)


def test_a_class_that_sounds_like_a_column_makes_no_header(tmp_path):
    content = NUMBERS.assign(kind=["target", "other"] * 6).to_csv(index=False, header=False)
    np.testing.assert_array_equal(read(tmp_path, "a.csv", content).values, X)


def test_batches_saved_to_one_open_file_are_all_read(tmp_path):
    embeddings = read(tmp_path, "e.npy", b"".join(saved(np.save, part) for part in np.split(X, [5, 10])))
    np.testing.assert_array_equal(embeddings.values, X)


@pytest.mark.parametrize("suffix", ["npz", "safetensors"])
def test_layers_keep_their_order_and_follow_the_ids(tmp_path, suffix):
    layers = {"Block.2": X[:, :2].copy(), "Block.10": X.reshape(12, 2, 2)}
    arrays = layers | {"attention_mask": np.ones((12, 3)), "ids": SHUFFLE, "label": SHUFFLE % 2}
    embeddings = read(tmp_path, f"e.{suffix}", saved(np.savez, **arrays) if suffix == "npz" else save(arrays))
    assert (list(embeddings.layers), list(embeddings.labels)) == (list(layers), ["label"])
    assert "attention_mask" in embeddings.facts["left out"]
    aligned = align([read(tmp_path, "a.npz", saved(np.savez, x=X, ids=np.arange(12))), embeddings])
    np.testing.assert_array_equal(
        embeddings.layers["Block.2"][aligned.pairs[1][1]], X[np.argsort(SHUFFLE), :2]
    )
    np.testing.assert_array_equal(aligned.values[1], X[np.argsort(SHUFFLE)])
    assert aligned.facts[1]["paired"] == "with a.npz, by id"


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize("column", ["Session", "image_id", "E4"])
def test_a_column_of_groups_is_no_dimension(tmp_path, suffix, column):
    frame = NUMBERS.assign(**{column: np.arange(12) // 2 + 0.5})
    embeddings = read(
        tmp_path, f"e.{suffix}", getattr(frame, f"to_{suffix}")(index=False), keep=[column, None]
    )
    np.testing.assert_array_equal(embeddings.values, X)
    assert embeddings.columns == ("E0", "E1", "E2", "E3")
    assert align([embeddings]).samples.group_codes(column).tolist() == (np.arange(12) // 2).tolist()


def test_the_fingerprint_follows_the_content_and_not_the_format(tmp_path):
    frame = NUMBERS.assign(label=KINDS)
    first = read(tmp_path, "e.parquet", frame.to_parquet()).fingerprint
    edits = (frame, frame.assign(E0=0.5), frame.assign(label=KINDS[::-1]), frame.assign(id=SHUFFLE))
    prints = [read(tmp_path, "e.csv", edit.to_csv(index=False)).fingerprint for edit in edits]
    assert (prints[0], len(set(prints))) == (first, 4)


LABELLED = NUMBERS.assign(label=KINDS)
RENUMBERED = LABELLED.iloc[SHUFFLE].reset_index(drop=True)
REORDERED = {
    "default index": RENUMBERED.to_csv(),
    "counted from 1": RENUMBERED.set_axis(range(1, 13)).to_csv(),
    "index column": RENUMBERED.reset_index().to_csv(index=False),
    "class for label": RENUMBERED.rename(columns={"label": "class"}).to_csv(),
    "codes for names": RENUMBERED.assign(label=SHUFFLE // 4).to_csv(),
    "counted ids": RENUMBERED.rename_axis("id").to_csv(),
}


@pytest.mark.parametrize("case", REORDERED)
def test_row_numbers_do_not_vouch_for_the_order(tmp_path, case):
    with pytest.raises(InputError, match="seem to be in another order"):
        align([read(tmp_path, "a.csv", LABELLED.to_csv()), read(tmp_path, "b.csv", REORDERED[case])])


def test_an_index_pairs_by_position_unless_another_shuffles_it(tmp_path):
    first = read(tmp_path, "a.csv", NUMBERS.to_csv())
    assert "position" in align([first, read(tmp_path, "b.csv", NUMBERS.to_csv())]).facts[1]["paired"]
    shuffled = read(tmp_path, "b.csv", NUMBERS.iloc[SHUFFLE].to_csv())
    with pytest.raises(InputError, match=r"a\.csv the reading option 'id=index'"):
        align([first, shuffled])
    np.testing.assert_array_equal(
        *align([read(tmp_path, "a.csv", NUMBERS.to_csv(), "id=index"), shuffled]).values
    )
    np.testing.assert_array_equal(
        align([first], read_folder(write(tmp_path / "pets", pets(each=6)))).values[0], X
    )
    with pytest.raises(InputError, match="id=index"):
        align([first], read_folder(write(tmp_path / "numbered", [f"{number}.png" for number in range(12)])))


def test_an_array_beside_class_folders_is_in_the_order_of_image_folder(tmp_path):
    from torchvision.datasets import ImageFolder

    paths = ["cat/z.png", "cat/a/1.png", "cat-big/1.png", "cat-big/10.png", "cat big/2.png", "Dog/1.png"]
    folder = write(tmp_path / "pets", paths)
    aligned = align([read(tmp_path, "a.npy", saved(np.save, X[:6]))], read_folder(folder))
    theirs = [path for path, _ in ImageFolder(folder).samples]
    rows = [theirs.index(str(folder / sample)) for sample in aligned.samples.ids]
    np.testing.assert_array_equal(aligned.values[0], X[rows])


def test_unused_parquet_columns_are_not_read(tmp_path):
    large = {"image": [RANDOM.bytes(9000) for _ in X], "page": [RANDOM.bytes(9000).hex() for _ in X]}
    content = bytearray(parquet(embedding=X.tolist(), label=KINDS, tokens=[[1, 2]] * 12, **large))
    group = pq.read_metadata(io.BytesIO(content)).row_group(0)
    for column in map(group.column, (2, 3, 4)):  # reading any of these would now fail
        start = column.dictionary_page_offset or column.data_page_offset
        content[start : start + 40] = b"\xff" * 40
    embeddings = read(tmp_path, "e.parquet", bytes(content))
    np.testing.assert_array_equal(embeddings.values, X)
    assert all(name in embeddings.facts["left out"] for name in ("tokens", "image", "page"))


def test_rows_follow_a_table_of_text_by_their_sentences(tmp_path):
    frame = NUMBERS.assign(text=[f"Line {at}, and so on " for at in range(12)])
    texts = read_folder(write(tmp_path / "set", {"a.csv": frame[["text"]].to_csv(index=False)}))
    aligned = align([read(tmp_path, "e.csv", frame.iloc[SHUFFLE].to_csv(index=False))], texts)
    np.testing.assert_array_equal(aligned.values[0], X)


def test_ids_are_the_column_that_tells_the_rows_apart(tmp_path):
    embeddings = read(tmp_path, "e.npz", saved(np.savez, x=X, id=SHUFFLE // 2, ids=SHUFFLE))
    assert (embeddings.ids, list(embeddings.labels)) == (tuple(map(str, SHUFFLE)), ["id"])


def test_a_shuffled_table_of_text_is_paired_by_its_index_or_refused(tmp_path):
    texts = pd.DataFrame({"text": [f"Line {at}" for at in range(12)]}).iloc[SHUFFLE]
    file = read(tmp_path, "e.csv", NUMBERS.iloc[SHUFFLE].to_csv())
    indexed, bare = (
        read_folder(write(tmp_path / "set", {"a.csv": texts.to_csv(index=i)})) for i in (True, False)
    )
    np.testing.assert_array_equal(align([file], indexed).values[0], X[SHUFFLE])
    with pytest.raises(InputError, match="id=index"):
        align([file], bare)


@pytest.mark.parametrize("separator", " ,")
def test_numpys_commented_header(tmp_path, separator):
    content = saved(np.savetxt, X, delimiter=separator, header=separator.join(NUMBERS))
    embeddings = read(tmp_path, "a.csv", content)
    np.testing.assert_array_equal(embeddings.values, X)
    assert embeddings.columns == tuple(NUMBERS)


def test_logits_and_captions_do_not_displace_the_features_and_the_paths(tmp_path):
    np.testing.assert_array_equal(read(tmp_path, "a.npz", saved(np.savez, pool=X, logits=X[:, :2])).values, X)
    frame = NUMBERS.assign(caption=[f"take {n}" for n in range(12)], photo=[f"{n}.jpg" for n in range(12)])
    assert read(tmp_path, "a.csv", frame.to_csv(index=False)).ids == tuple(frame.photo)


def test_a_split_is_credited_to_the_file_that_gives_it(tmp_path):
    second = read(tmp_path, "b.csv", NUMBERS.assign(split=["train", "test"] * 6).to_csv(index=False))
    samples = align([read(tmp_path, "a.npy", saved(np.save, X)), second]).samples
    assert samples.facts["split"] == "6 to train on, 6 held out (as b.csv says)"
