import os
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.dashboard.browser import Visit
from tests.live import live_service

expect.set_options(timeout=Visit.PATIENCE_MS)


@pytest.fixture(scope="package")
def chromium():
    program = os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("chromium-browser")
    if not program:
        pytest.skip("needs Chromium on PATH, or its path in CHROMIUM")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture(scope="package")
def service(chromium, tmp_path_factory):
    """Behind a token, so that every picture and upload also proves that the login cookie carries it."""
    real_images = Path(__file__).resolve().parents[3] / "shared" / "data"
    roots = [real_images] if real_images.is_dir() else []
    with live_service(tmp_path_factory.mktemp("home"), data_roots=roots, token=Visit.TOKEN) as service:
        yield service


@pytest.fixture
def visit(chromium, service, tmp_path):
    context = chromium.new_context(viewport={"width": 1366, "height": 800})
    visit = Visit(context.new_page(), service)
    visit.log_in()
    yield visit
    visit.page.screenshot(path=tmp_path / "last.png")
    context.close()
    for job in service.client.jobs(state=["queued", "running"]).jobs:
        service.client.cancel(job)
    assert visit.problems == []
