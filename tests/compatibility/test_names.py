"""A program that was written against a release still finds all that it used."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.compatibility import surface


@pytest.mark.parametrize("release", sorted(Path(__file__).parent.glob("*.txt")), ids=lambda file: file.stem)
def test_every_public_name_argument_default_flag_and_route_remains(release):
    released = set(release.read_text(encoding="utf-8").splitlines())
    assert len(released) > 1000
    assert sorted(released - set(surface.lines())) == []


def test_subpackages_load_on_first_use_and_results_need_no_torch():
    script = """import sys, dcorlab
dcorlab.results.Matrix, dcorlab.export.to_csv
assert "torch" not in sys.modules and not hasattr(dcorlab, "nothing")"""
    subprocess.run([sys.executable, "-c", script], check=True)
