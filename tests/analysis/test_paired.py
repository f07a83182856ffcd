import numpy as np
import pandas as pd
import pytest
import torch

from dcorlab.analysis.columns import as_classes, as_groups
from dcorlab.analysis.paired import Paired
from dcorlab.base.errors import InputError
from dcorlab.features.sources import Rows, loaded
from dcorlab.results import Report

X = np.random.default_rng(0).normal(size=(12, 6))


@pytest.mark.parametrize(
    "given",
    [X, X.tolist(), X.reshape(12, 2, 3), pd.DataFrame(X), torch.tensor(X, requires_grad=True), {"last": X}],
)
def test_every_form_of_features_gives_the_same_rows(given):
    assert np.array_equal(Paired.of([given]).models[0].embedding().numpy(), X)


@pytest.mark.parametrize(
    ("features", "keywords", "message"),
    [
        ([X, X[:9]], {"names": ["a", "b"]}, "b has 9 rows, but a has 12"),
        ([{"one": X, "two": X[:5]}], {}, "two of model has 5 rows"),
        ([np.where(np.arange(12)[:, None] == 7, np.nan, X)], {}, "1 of its rows, first at index 7"),
        ([pd.DataFrame(X).assign(id=list("abcdefghijkl"))], {}, "Column 'id'"),
        ([torch.nn.Linear(2, 2)], {}, "extract_features"),
        (["a.npy"], {}, "dcorlab.run"),
        ([{}], {}, "no layers"),
        ([X[:3]], {}, "at least 4"),
        ([X, X], {"names": ["a", "a"]}, "2 different names"),
        ([X], {"labels": [0, 1]}, "label has 2 rows"),
        ([X], {"labels": np.eye(12)}, "one value for each row"),
        ([X], {"groups": [None, *range(11)]}, "no value at index 0"),
        ([X], {"groups": "speaker"}, "one value for each row"),
        ([pd.DataFrame(X, list("abcdefghijkl")), pd.DataFrame(X, list("abcdefghijkz"))], {}, "'z'"),
    ],
)
def test_bad_arguments_are_named(features, keywords, message):
    with pytest.raises(InputError, match=message):
        Paired.of(features, **keywords).models[0].embedding()


@pytest.mark.parametrize(
    "labels", [[10, 2, None, 10], np.array([10, 2, np.nan, 10]), pd.Series([10, 2, None, 10], dtype="Int64")]
)
def test_whole_numbers_are_classes(labels):
    column = as_classes(labels)
    assert (column.classes, column.codes.tolist()) == (("2", "10"), [1, 0, -1, 1])


def test_labels_are_taken_as_given_and_fractions_are_a_quantity():
    samples = Paired.of([X], labels={"formula": ["CO", "Co", "co."] * 4, "mass": X[:, 0]}).samples
    assert samples.column().classes == ("CO", "Co", "co.")
    assert np.array_equal(samples.target("mass"), X[:, 0])
    with pytest.raises(InputError, match="measurements"):
        samples.column("mass")


def test_a_held_out_part_that_is_all_minus_one_is_unlabelled():
    held_out = np.arange(12) >= 8
    assert Paired.of([X], labels=[0, 1] * 4 + [-1] * 4, held_out=held_out).samples.column().classes == (
        "0",
        "1",
    )
    assert Paired.of([X], labels=[-1, 1] * 6, held_out=held_out).samples.column().classes == ("-1", "1")


def test_the_names_of_groups_change_nothing():
    assert as_groups(["z", "a", "z"]).tolist() == as_groups(torch.tensor([5, 9, 5])).tolist() == [0, 1, 0]


def test_a_draw_is_balanced_and_stays_paired():
    paired = Paired.of([X], labels=[0] * 9 + [1] * 3, groups=np.arange(12) // 2).draw(6, seed=1)
    assert np.bincount(paired.samples.column().codes).tolist() == [3, 3]
    assert np.array_equal(paired.models[0].embedding(), X[paired.rows])
    assert np.array_equal(np.diff(paired.samples.groups) > 0, np.diff(paired.rows // 2) > 0)
    assert list(paired.samples.ids) == [str(row) for row in paired.rows]


def test_a_draw_from_many_small_classes_keeps_classmates():
    paired = Paired.of([np.zeros((3000, 1))], labels=np.arange(3000) % 500).draw(200, seed=0)
    assert np.unique(paired.samples.column().codes, return_counts=True)[1].tolist() == [5] * 40
    assert paired.samples.held_out.sum() == 40 and "40 of the 500 classes" in paired.samples.notes["used"]


def test_frames_and_series_pair_by_their_index():
    frame = pd.DataFrame(X, index=list("abcdefghijkl"))
    paired = Paired.of([frame, {"last": frame[::-1]}], labels=(frame[0] > 0).sample(frac=1, random_state=0))
    assert all(np.array_equal(model.embedding(), X) for model in paired.models)
    assert np.array_equal(paired.samples.column().codes, X[:, 0] > 0)
    assert list(paired.samples.ids) == list(frame.index)


def test_copies_become_groups_unless_groups_are_given():
    twice = np.tile(np.random.default_rng(0).normal(size=(40, 16)), (2, 1))
    found = Paired.of([twice]).grouping_copies(torch.from_numpy(twice))
    assert np.array_equal(found.samples.groups, np.arange(80) % 40)
    assert np.array_equal(*found.samples.held_out.reshape(2, 40))
    report = found.describe(Report(results={}, summary={}))
    assert not report.warnings and "40 samples are copies" in str(report.results["inputs"].rows)
    assert Paired.of([twice], groups=range(80)).grouping_copies(torch.from_numpy(twice)).samples.units == 80


class Counting:
    """An array on disk that notes how many rows are read."""

    shape, dtype, read = (1000, 3), np.dtype("f2"), 0

    def __len__(self):
        return 1000

    def __getitem__(self, rows):
        values = np.arange(1000, dtype="f2")[rows, None].repeat(3, axis=1)
        self.read += len(values)
        return values


def test_only_the_drawn_rows_of_an_array_on_disk_are_read():
    paired = Paired.of([array := Counting()]).draw(50, seed=0)
    (view,) = paired.models[0].read_lazily(["embedding"]).values()
    assert isinstance(view, Rows) and array.read == 0
    values = loaded(view)
    assert (values.dtype, array.read) == (torch.float32, 50) and np.array_equal(values[:, 0], paired.rows)
