"""The wheel, installed outside the checkout, is all that a user needs."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

ROOT = Path(__file__).resolve().parents[1]
# `None` makes an import fail, as on a machine without the service's packages.
EVERY_FUNCTION = """
import sys
sys.modules |= dict.fromkeys(["celery", "sqlalchemy", "fastapi", "streamlit", "httpx", "pydantic_settings"])
import numpy as np, torch, dcorlab
assert dcorlab.__file__.startswith(sys.argv[1]), dcorlab.__file__

torch.manual_seed(0)
labels = torch.arange(60) % 3
x = torch.randn(60, 4) + 9 * torch.eye(4)[labels]
y, images = x + torch.randn(60, 4), torch.rand(60, 3, 8, 8)
model = torch.nn.Sequential(torch.nn.Conv2d(3, 4, 3), torch.nn.ReLU(), torch.nn.Conv2d(4, 4, 3))
np.save("x.npy", x), np.save("y.npy", y)
reports = [
    dcorlab.compare_features(x, y),
    dcorlab.run({"kind": "compare", "models": ["x.npy", "y.npy"]}, cache="cache"),
    dcorlab.measure_information(x, y, labels),
    dcorlab.measure_redundancy(x),
    dcorlab.find_neighbors(x, labels),
    dcorlab.dependence_maps(model, images, labels),
]
expected = float(dcorlab.stats.distance_correlation_sq(x, y))
assert all(abs(report.summary["max_similarity"] - expected) < 1e-5 for report in reports[:2])
assert abs(float(dcorlab.DCorLoss(unbiased=True)(x, y)) - expected) < 1e-4
for number, report in enumerate(reports):
    assert report._repr_html_()
    for name, result in dcorlab.Report.load(report.save(str(number))).results.items():
        for suffix in (".html", *dcorlab.results.export.formats(result)[:1], ".tex", ".csv"):
            assert result.save(f"figures/{number}/{name}{suffix}").stat().st_size
"""


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """Runs Python with the wheel ahead of the checkout, in an empty folder."""
    site, work = tmp_path_factory.mktemp("site"), tmp_path_factory.mktemp("work")
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-build-isolation"]
    subprocess.run([*pip, "--target", site, ROOT], check=True)

    def python(*arguments):
        environment = os.environ | {"PYTHONPATH": str(site), "DCORLAB_HOME": str(work / "home")}
        done = subprocess.run(
            [sys.executable, *arguments], cwd=work, env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    return site, work, python


def test_each_function_works_and_each_result_saves_itself(installed):
    site, _, python = installed
    python("-c", EVERY_FUNCTION, site)
    assert (site / "dcorlab" / "py.typed").exists()


def test_the_example_goes_from_two_models_to_a_figure(installed):
    _, work, python = installed
    assert "resnet50.a1_in1k" in python(ROOT / "examples" / "two_models.py").splitlines()[-1]
    assert (work / "figures" / "similarity.pdf").read_bytes().startswith(b"%PDF")


def test_subpackages_load_on_first_use_and_results_need_no_torch(installed):
    script = """import sys, dcorlab
print(dcorlab.results.Matrix.__name__, "torch" in sys.modules, hasattr(dcorlab, "nothing"))"""
    assert installed[2]("-c", script).split() == ["Matrix", "False", "False"]
