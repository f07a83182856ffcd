"""One service, one browser and a few tiny finished jobs, which all journeys share."""

import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.journeys.browser import LAPTOP, Visit
from tests.journeys.lab import Lab
from tests.live import live_service

expect.set_options(timeout=Visit.PATIENCE_MS)


@pytest.fixture(scope="package")
def chromium():
    program = os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("chromium-browser")
    assert program, "Install Chromium (apt install chromium), or give its path in CHROMIUM."
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--disable-gpu"])


@pytest.fixture(scope="package")
def service(chromium, tmp_path_factory):
    """Behind a token, so that every picture and upload also proves that the login cookie carries it.

    While working on a page, name a folder in JOURNEYS_HOME to keep the finished jobs between runs.
    """
    home = os.environ.get("JOURNEYS_HOME") or tmp_path_factory.mktemp("home")
    roots = filter(None, [tmp_path_factory.getbasetemp(), os.environ.get("DCORLAB_TEST_DATA")])
    with live_service(home, data_roots=roots, token=Visit.TOKEN) as service:
        yield service


@pytest.fixture(scope="package")
def lab(service):
    return Lab(service.client)


@pytest.fixture(scope="package")
def open_tab(chromium, service):
    """Loading Streamlit costs more than most journeys do, so they take turns in one tab."""
    return Visit(chromium.new_context(viewport=LAPTOP, reduced_motion="reduce").new_page(), service)


@pytest.fixture
def visit(open_tab, service, tmp_path):
    page = open_tab.page
    if not page.request.get(f"{service.url}/api/v1/limits").ok:  # a new sign-in would end the tab's session
        page.request.post(f"{service.url}/login", form={"token": Visit.TOKEN}, max_redirects=0)
    page.set_viewport_size(LAPTOP)
    open_tab.problems.clear()
    open_tab.open("trash")  # a view that keeps nothing of the last journey
    yield open_tab
    page.screenshot(path=tmp_path / "last.png")
    for job in service.client.jobs(state=["queued", "running"]).jobs:
        service.client.cancel(job)
    assert open_tab.problems == []
