import json
import shutil
from functools import partial

import pytest
import typer
from scipy import stats
from typer.testing import CliRunner

from dcorlab.base.errors import InputError
from dcorlab.cli import reproduce as command
from dcorlab.reproduce import STUDIES, reproduce
from dcorlab.reproduce.tables import paper_tables
from dcorlab.specs.kinds import parse_spec
from tests.training.conftest import drawn_folder  # noqa: F401
from tests.training.test_resume import Killed, kill_at

TINY = {"epochs": 1, "batch_size": 32, "image_size": 16, "device": "cpu"}


def test_every_run_is_a_valid_spec_and_one_name_means_one_run():
    known = {}
    for study in STUDIES.values():
        for plan in study.plans.values():
            assert plan.rows[0].name.startswith("untrained")
            for row in plan.rows:
                spec = parse_spec(row.run.spec)
                assert known.setdefault(row.run.name, spec) == spec
        assert all(set(values) <= set(study.columns) for values in study.published.values())


def test_a_stopped_table_resumes_and_holds_its_runs_figures(drawn_folder, job_cache, tmp_path):  # noqa: F811
    changes = {**TINY, "label": "color", "pgd_steps": 1, "attack_samples": 16}
    settings = {"seeds": 2, "data": drawn_folder, "changes": changes, "cache": job_cache}
    with pytest.raises(Killed):
        reproduce("robustness", tmp_path, **settings, on_progress=kill_at(0.6))
    so_far = reproduce("robustness", tmp_path, **settings, finished_only=True)
    assert so_far.to_frame().seeds.dropna().tolist() == [1] * 5

    messages = []
    table = reproduce("robustness", tmp_path, **settings, on_progress=lambda _, text: messages.append(text))
    assert {message.split(":")[0] for message in messages} == {"Run 1 of 2", "Run 2 of 2"}
    files = sorted(tmp_path.glob("runs/cifar10-robustness-tuned/seed-*/summary.json"))
    kept = [100 * json.loads(file.read_text())["baseline_transferred_accuracy"]["PGD 0.03"] for file in files]
    rows = table.to_frame().set_index("run")
    assert rows.loc["control", ["PGD 0.03 %", "PGD 0.03 % low", "PGD 0.03 % high"]].tolist() == pytest.approx(
        [sum(kept) / 2, min(kept), max(kept)]
    )
    assert (
        "| published: penalty on features | – | 87.6 | 74.8 | 72.8 |"
        in (tmp_path / "robustness.md").read_text()
    )
    assert r"\toprule" in (tmp_path / "robustness.tex").read_text()
    assert (tmp_path / "robustness.pdf").read_bytes().startswith(b"%PDF")

    with pytest.raises(InputError, match="no finished run"):
        reproduce("robustness", tmp_path, **{**settings, "changes": TINY}, finished_only=True)


def test_a_table_spares_the_users_files_and_is_never_of_changed_data(drawn_folder, job_cache, tmp_path):  # noqa: F811
    data = shutil.copytree(drawn_folder, tmp_path / "data")
    changes = {**TINY, "label": "color", "pgd_steps": 1, "attack_samples": 16}
    table = partial(
        reproduce, "robustness", tmp_path / "out", seeds=1, data=data, changes=changes, cache=job_cache
    )
    (notes := tmp_path / "out" / "robustness.md").parent.mkdir()
    notes.write_text("mine")
    with pytest.raises(InputError, match="would be overwritten"):
        table()
    assert notes.rename(tmp_path / "moved.md").read_text() == "mine"
    first = table()
    shutil.rmtree(tmp_path / "out" / ".dcorlab-output")  # as 0.1.0 left it
    (data / "000.png").touch()
    assert table().rows == first.rows
    shutil.copy(data / "135.png", data / "000.png")
    with pytest.raises(InputError, match="no finished run"):
        table(finished_only=True)
    with pytest.raises(InputError, match="checkpoint"):
        table()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "size", "changes"),
    [
        ("classifier", "small", {"label": "shape"}),
        ("disentanglement", "small", {"judge_epochs": 1, "attributes": ["shape"]}),
        (
            "linear-evaluation",
            "full",
            {"model": "convnet4:random", "label": "color", "projection_hidden": 8, "learning_rate": 0.01},
        ),
    ],
)
def test_every_row_finds_its_figures(name, size, changes, drawn_folder, job_cache, tmp_path, monkeypatch):  # noqa: F811
    # One epoch leaves the separate classifier at chance, and its figures would rightly be withheld.
    monkeypatch.setattr("dcorlab.analysis.edits._is_readable", lambda *scores: True)
    changes = {**TINY, **changes} | (
        {"predictor_hidden": 1, "predictor_learning_rate": 0.01} if size == "full" else {}
    )
    table = reproduce(name, tmp_path, size, seeds=1, data=drawn_folder, changes=changes, cache=job_cache)
    ours = table.to_frame().dropna(subset="seeds")
    assert len(ours) == len(STUDIES[name].plans[size].rows)
    assert ours["shape %"].notna().all() if size == "small" else ours["trained classifier %"].notna().iloc[-1]


def test_chosen_runs_are_averaged_over_seeds_alone_and_backbones_stand_beside_backbones():
    def run(color, figures=None, **fields):
        spec = parse_spec({"kind": "train", "dataset": "shapes4", **fields})
        summary = {"method": spec.method, "label": "shape", "knn": {"shape": 1.0, "color": color}}
        return spec.model_dump(), {**summary, "mean_dcor_sq": 0.3, "embedding_norm": 2.0, **(figures or {})}

    colors = [0.5, 0.52, 0.57]
    runs = [run(color, seed=seed) for seed, color in enumerate(colors)]
    runs += [run(0.9, margin=0.8), run(0.2, {"backbone_mean_dcor_sq": 0.7}, game="raw", projection_dim=8)]
    results = paper_tables(runs)
    table = results["table_4"]
    assert set(results) == {"figure_4", "table_1", "table_4"} and table.column("seeds") == [3, 1, 1]
    mean, *others = table.column("color %")
    interval = stats.ttest_1samp(colors, 0).confidence_interval()
    assert (mean.low, mean.high, *others) == pytest.approx((100 * interval.low, 100 * interval.high, 90, 20))
    assert table.column("mean dCor²")[1:] == [0.3, 0.7]
    accuracy = results["figure_4"].series[0]
    assert (accuracy.x, accuracy.y) == ([0.4, 0.8], pytest.approx([0.53, 0.9]))


def test_the_command_lists_the_tables_and_names_what_is_missing(tmp_path):
    app = typer.Typer()
    app.command()(command.reproduce)

    def invoke(*arguments):
        return CliRunner().invoke(app, arguments)

    assert all(name in invoke().stdout for name in STUDIES)
    for arguments, message in {
        ("clasifier", "--out", str(tmp_path)): "Did you mean 'classifier'",
        ("classifier",): "--out",
        ("classifier", "--out", str(tmp_path), "--size", "full"): "your copy of Clevr-4",
    }.items():
        assert message in str(invoke(*arguments).exception)
