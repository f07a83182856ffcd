"""A job on files gives the numbers that its function gives on the same arrays."""

import inspect

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

import dcorlab
from dcorlab import stats
from dcorlab.results import Matrix, Table
from dcorlab.specs.measures import MEASURES

NAMES = ["a.npz", "b.npz"]

# By kind: its models, the fields that only the job needs, its own options, and the call.
KINDS = {
    "compare": (
        2,
        {},
        {"measure": st.sampled_from(sorted(MEASURES)), "permutations": st.just(19), "k": st.integers(2, 5)},
        lambda a, b, labels, **options: dcorlab.compare_features(a, b, names=NAMES, **options),
    ),
    "diff": (
        2,
        {},
        {"k": st.integers(1, 8)},
        lambda a, b, labels, **options: dcorlab.diff(a, b, labels=labels, names=NAMES, **options),
    ),
    "neighbors": (
        2,
        {},
        {"k": st.integers(1, 8), "queries": st.sampled_from(["all", "held_out"])},
        lambda a, b, labels, **options: dcorlab.find_neighbors({"a.npz": a, "b.npz": b}, labels, **options),
    ),
    "information": (
        2,
        {"targets": "onehot", "other_targets": []},
        {"semi": st.booleans()},
        lambda a, b, labels, **options: dcorlab.measure_information(a, b, labels, names=NAMES, **options),
    ),
    "dependence": (
        1,
        {},
        {"hidden": st.just(4)},
        lambda a, b, labels, **options: dcorlab.measure_redundancy(a, names="a.npz", **options),
    ),
}


def numbers(report):
    shown = {name: each for name, each in report.results.items() if isinstance(each, Table | Matrix)}
    return {name: each.to_frame() for name, each in shown.items() if name != "inputs"}


@pytest.mark.parametrize("kind", KINDS)
@settings(
    max_examples=4, phases=[Phase.generate], suppress_health_check=[HealthCheck.function_scoped_fixture]
)
@given(
    data=st.data(),
    structure=st.sampled_from(["groups", "copies", "independent"]),
    samples=st.sampled_from([48, None]),
    seed=st.integers(0, 3),
)
def test_a_job_gives_the_numbers_of_its_function(
    run_job, tmp_path_factory, kind, data, structure, samples, seed
):
    count, job_only, strategies, call = KINDS[kind]
    options = data.draw(st.fixed_dictionaries(strategies)) | {"samples": samples, "seed": seed}
    random, sources = np.random.default_rng(seed), np.arange(72) // 2
    a = random.normal(size=(72, 5)).astype("f4")
    b = np.tanh(a[:, :4]) + random.normal(size=(72, 4)).astype("f4")
    if structure == "copies":
        a, b = a[sources], b[sources]
    # These two draw evenly from a file's classes, and their functions take no labels.
    labels = None if kind in ("compare", "dependence") else np.array(["x", "y", "z"])[sources % 3]
    columns = ({} if labels is None else {"label": labels}) | (
        {"source": sources} if structure == "groups" else {}
    )
    folder = tmp_path_factory.mktemp("files")
    np.savez(folder / "a.npz", embeddings=a, **columns)
    np.savez(folder / "b.npz", embeddings=b)

    spec = {"kind": kind, "models": [str(folder / name) for name in NAMES[:count]], **job_only, **options}
    job = run_job(spec | {"groups": "source" if structure == "groups" else None})
    function = call(a, b, labels, groups=columns.get("source"), **options)
    assert job.summary == dcorlab.Report.load(function.save(folder / "saved")).summary
    assert numbers(job).keys() == numbers(function).keys()
    for name, frame in numbers(job).items():
        pd.testing.assert_frame_equal(frame, numbers(function)[name], obj=name)


def public_calls():
    for module in (dcorlab, stats):
        for name in module.__all__:
            public = getattr(module, name)
            if inspect.isfunction(public):
                yield public
            elif inspect.isclass(public):
                own = inspect.getmembers(public, inspect.isfunction)
                yield from (each for _, each in own if each.__module__.startswith("dcorlab"))


def test_no_public_function_hides_its_keywords():
    hiding = [
        call.__qualname__
        for call in public_calls()
        if any(each.kind is each.VAR_KEYWORD for each in inspect.signature(call).parameters.values())
    ]
    assert hiding == []
