import numpy as np
import pandas as pd
import pytest
import torch

from dcorlab.analysis.arguments import Arguments, as_classes, as_groups, check_fields
from dcorlab.base.errors import InputError
from dcorlab.results import Report
from dcorlab.specs.neighbors import NeighborsSpec

X = np.random.default_rng(0).normal(size=(12, 6))


@pytest.mark.parametrize(
    "given",
    [X, X.tolist(), X.reshape(12, 2, 3), pd.DataFrame(X), torch.tensor(X, requires_grad=True), {"last": X}],
)
def test_every_form_of_features_gives_the_same_rows(given):
    (rows,) = Arguments.read([given]).embeddings().values()
    assert np.array_equal(rows.numpy(), X)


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
        ([X], {"labels": X[:, 0]}, "must be classes"),
        ([X], {"labels": np.eye(12)}, "one value for each row"),
        ([X], {"groups": [None, *range(11)]}, "no value at index 0"),
        ([X], {"groups": "speaker"}, "one value for each row"),
    ],
)
def test_bad_arguments_are_named(features, keywords, message):
    with pytest.raises(InputError, match=message):
        Arguments.read(features, **keywords)


@pytest.mark.parametrize(
    "labels", [[10, 2, None, 10], np.array([10, 2, np.nan, 10]), pd.Series([10, 2, None, 10], dtype="Int64")]
)
def test_whole_numbers_are_classes(labels):
    column = as_classes(labels)
    assert (column.classes, column.codes.tolist()) == (("2", "10"), [1, 0, -1, 1])


def test_the_names_of_groups_change_nothing():
    assert (
        as_groups(["z", "a", "z"], 3).tolist() == as_groups(torch.tensor([5, 9, 5]), 3).tolist() == [0, 1, 0]
    )


def test_a_sample_is_balanced_and_stays_paired():
    given = Arguments.read([X], labels=[0] * 9 + [1] * 3, groups=np.arange(12) // 2).sample(6, seed=1)
    assert np.bincount(given.column().codes).tolist() == [3, 3]
    assert np.array_equal(given.embeddings()["model"], X[given.rows])
    assert np.array_equal(np.diff(given.groups) > 0, np.diff(given.rows // 2) > 0)


def test_keywords_are_held_to_the_spec():
    assert check_fields(NeighborsSpec, {"k": np.int64(3)}).samples is None
    with pytest.raises(InputError, match="k: Input should be greater"):
        check_fields(NeighborsSpec, {"k": 0})
    with pytest.raises(InputError, match="Did you mean 'temperature'"):
        check_fields(NeighborsSpec, {"temprature": 1})


def warnings_of(*features, **keywords):
    return Arguments.read(features, **keywords).finish(Report(results={}, summary={})).warnings


def test_repeats_and_reordered_frames_are_pointed_out():
    twice = np.tile(X, (2, 1))
    assert "'groups'" in warnings_of(twice)[0]
    assert warnings_of(X) == warnings_of(twice, groups=np.arange(24) % 12) == []
    assert "another order" in warnings_of(pd.DataFrame(X), pd.DataFrame(X)[::-1])[0]
