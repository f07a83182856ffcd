"""`dcorlab.run` and the commands that need no service."""

import gc
import json

import numpy as np
import pandas as pd
import pytest
import yaml
from scipy import stats
from typer.testing import CliRunner

import dcorlab
from dcorlab.cli import app


@pytest.fixture
def spec(tmp_path):
    x = np.random.default_rng(0).normal(size=(60, 3))
    np.save(tmp_path / "a.npy", x)
    np.save(tmp_path / "b.npy", x**2)
    return {"kind": "compare", "models": [tmp_path / "a.npy", tmp_path / "b.npy"], "permutations": 19}


def spec_file(spec, folder):
    (folder / "spec.yaml").write_text(yaml.safe_dump({**spec, "models": list(map(str, spec["models"]))}))
    return folder / "spec.yaml"


def test_a_mapping_with_paths_and_a_file_give_the_statistics_own_value(spec, tmp_path):
    expected = float(dcorlab.stats.distance_correlation_sq(*map(np.load, spec["models"])))
    for given in (spec, spec_file(spec, tmp_path), str(tmp_path / "spec.yaml")):
        assert dcorlab.run(given, cache=tmp_path / "cache").summary["max_similarity"] == pytest.approx(
            expected, abs=1e-5
        )


def test_with_no_folder_the_files_last_as_long_as_any_result(spec, tmp_path):
    report = dcorlab.run(spec, cache=tmp_path / "cache")
    folder, result = report.folder, report.results["similarity"]
    assert (report.save(tmp_path / "kept") / "provenance.json").exists()
    del report
    gc.collect()
    assert folder.exists()
    del result
    gc.collect()
    assert not folder.exists()


def test_a_sweep_over_seeds_gives_their_mean_with_an_interval(spec, tmp_path):
    spec |= {"samples": 30, "seeds": [0, 1, 2]}
    sweep = dcorlab.run(spec, cache=tmp_path / "cache")
    values = [run.summary["max_similarity"] for run in sweep.runs.values()]
    row = sweep.results["seeds"].to_frame().set_index("figure").loc["Max similarity"]
    low, high = stats.ttest_1samp(values, 0).confidence_interval()
    assert len(set(values)) == 3
    assert [row["mean"], row["low"], row["high"]] == pytest.approx([np.mean(values), low, high])

    arguments = ["run", str(spec_file(spec, tmp_path)), f"--out={tmp_path}/out", f"--home={tmp_path}"]
    assert f"({low:.3f} to {high:.3f})" in CliRunner().invoke(app, arguments).stdout
    assert [entry["settings"] for entry in json.loads((tmp_path / "out/sweep.json").read_text())] == [
        {"seed": n} for n in range(3)
    ]


def test_export_writes_a_runs_figures_under_its_name(spec, tmp_path):
    report = dcorlab.run(spec, tmp_path / "my run", cache=tmp_path / "cache")
    formats = [f"--format={name}" for name in ("pdf", "csv", "html")]
    assert (
        CliRunner().invoke(app, ["export", str(report.folder), f"--out={tmp_path}/paper", *formats]).exit_code
        == 0
    )
    paper = tmp_path / "paper"
    assert (paper / "my-run_similarity.pdf").read_bytes().startswith(b"%PDF")
    assert pd.read_csv(paper / "my-run_similarity.csv")["low"].item() == pytest.approx(
        report.results["similarity"].low[0][0]
    )
    assert f"{report.summary['max_similarity']:.3f}" in (paper / "my-run_report.html").read_text()


def test_a_requirement_that_is_not_met_exits_3(spec, tmp_path):
    for least, status in ((0.999, 3), (0, 0)):
        given = {"kind": "diff", "models": spec["models"], "require": [f"neighbors_kept>={least}"]}
        arguments = ["run", str(spec_file(given, tmp_path)), f"--out={tmp_path}/out", f"--home={tmp_path}"]
        assert CliRunner().invoke(app, arguments).exit_code == status


def test_reading_large_files_advances_the_progress(tmp_path, monkeypatch):
    monkeypatch.setattr("dcorlab.jobs._files._LARGE_BYTES", 0)
    for seed in (0, 1):
        np.save(tmp_path / f"{seed}.npy", np.random.default_rng(seed).standard_normal((8000, 512), "f4"))
    spec, seen = {"kind": "compare", "models": list(tmp_path.glob("*.npy")), "samples": 50}, []
    dcorlab.run(spec, on_progress=lambda done, message: seen.append((done, message)))
    reading = [done for done, message in seen if message.startswith("Reading")]
    assert len(reading) > 4 and np.all(np.diff([0, *reading]) > 0)
    assert np.all(np.diff([done for done, _ in seen]) > -1e-12) and seen[-1][0] == pytest.approx(1)


def test_a_disentanglers_folder_is_refused_as_a_model(tmp_path):
    (tmp_path / "disentangler.safetensors").touch()
    with pytest.raises(ValueError, match="holds a disentangler"):
        dcorlab.run({"kind": "dependence", "dataset": "shapes4", "models": [tmp_path]})
