"""The manual and the examples say what the code does."""

import re
from difflib import SequenceMatcher
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest

from dcorlab.specs.kinds import KINDS, OFFERED, parse_spec
from docs import reference, run_guides
from examples import library

ROOT = Path(__file__).resolve().parents[1]


def test_the_reference_is_current():
    assert reference.PAGE.read_text(encoding="utf-8") == reference.render(), "run `python -m docs.reference`"


@pytest.mark.parametrize("name", OFFERED)
def test_every_example_and_preset_is_a_valid_spec(name):
    example = parse_spec({"kind": name, **KINDS[name].example})
    assert example.kind == name
    for preset, fields in getattr(example, "presets", {}).items():
        left_to_the_user = example.model_dump(include={"dataset", "models"} - set(fields))
        assert parse_spec({"kind": name, **left_to_the_user, "preset": preset}).preset == preset


@pytest.mark.parametrize(
    "page",
    sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]),
    ids=lambda page: f"{page.parent.name}/{page.name}",
)
def test_links_lead_to_files_and_headings(page):
    prose = re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    links = re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", prose)
    broken = []
    for path, anchor in links:
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(f"{path}#{anchor}")
    assert broken == []


def anchors(page):
    headings = re.findall(r"^#+ (.+)$", page.read_text(encoding="utf-8"), re.MULTILINE)
    return [re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_the_kind_that_the_contributing_page_adds_runs(tmp_path, monkeypatch, run_job):
    (code,) = re.findall(
        r"```python\n(.*?)```", (ROOT / "CONTRIBUTING.md").read_text(encoding="utf-8"), re.DOTALL
    )
    (tmp_path / "norms.py").write_text(code)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(KINDS, "norms", import_module("norms").row)
    np.save(tmp_path / "a.npy", np.arange(1, 10)[:, None] * [3.0, 4.0])
    assert run_job({"kind": "norms", "models": [tmp_path / "a.npy"]}).summary == {"a.npy": 25}


@pytest.mark.slow
@pytest.mark.parametrize("page", run_guides.PAGES, ids=lambda page: page.stem)
def test_a_guide_prints_what_it_shows(page, tmp_path):
    """Digits, and a word that hangs on them, may differ between machines."""
    for shown, printed in zip(run_guides.shown_outputs(page), run_guides.run(page, tmp_path), strict=True):
        if shown is not None:
            words = (re.findall(r"[^\W\d]+", text) for text in (shown, printed))
            assert printed and SequenceMatcher(None, *words, autojunk=False).ratio() > 0.7, printed


def test_the_library_example_finds_the_papers_value_for_a_parabola():
    found = library.main()
    assert abs(found["Pearson"]) < 0.1
    assert found["95% low"] < 0.4915**2 < found["95% high"]  # the population's R is 0.49
    assert found["p"] == pytest.approx(0.001)
