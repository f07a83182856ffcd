"""How long pages take to show in Chromium: `python -m benchmarks.dashboard [URL]`.

It times the pages of a running `dcorlab up` without a token, and the newest finished job of each kind.
The peer is the same click on Streamlit's lightest page here, the list of workers.
"""

import shutil
import sys
import time
from collections.abc import Callable
from functools import partial
from statistics import median

from playwright.sync_api import Locator, Page, sync_playwright

from benchmarks.timing import hardware
from dcorlab.client import Client

_REPEATS = 3
_SHOWN = """(heading) => document.querySelector("h1")?.textContent.includes(heading)
    && document.querySelector("[data-test-script-state=notRunning]")
    && !document.querySelector("[data-stale=true]")"""
_DRAWN = """() => [
    [...document.querySelectorAll(".js-plotly-plot")].filter((p) => p.querySelector(".main-svg")).length,
    [...document.querySelectorAll("figure img")].filter((image) => image.naturalWidth).length]"""
_COMPLETE = f"([heading, counts]) => ({_SHOWN})(heading) && String(({_DRAWN})()) == String(counts)"


def _report(page: Page, title: str, prepare: Callable[[], Locator], heading: str) -> None:
    """Time a page from the click to its last chart and picture, which a first visit counts."""
    prepare().click()
    page.wait_for_function(_SHOWN, arg=heading)
    page.wait_for_timeout(3000)
    charts, pictures = counts = page.evaluate(_DRAWN)

    def seconds(cached: bool) -> float:
        link = prepare()
        if not cached:
            page.context.new_cdp_session(page).send("Network.clearBrowserCache")
        link.hover()
        started = time.perf_counter()
        link.dispatch_event("click")
        page.wait_for_function(_COMPLETE, arg=[heading, counts], polling=20)
        return time.perf_counter() - started

    warm, emptied = (median(seconds(cached) for _ in range(_REPEATS)) for cached in (True, False))
    print(f"{title:34} {charts} charts {pictures:3} pictures {warm:.2f} s; cache emptied {emptied:.2f} s")


def _menu(page: Page, title: str, coming_from: str | None = None) -> Locator:
    if coming_from:
        _menu(page, coming_from).click()
        page.wait_for_function(_SHOWN, arg=coming_from)
    return page.get_by_test_id("stSidebarNav").get_by_role("link", name=title)


def _job_link(page: Page, job_id: str) -> Locator:
    page.evaluate("address => dcorlabGo(address)", f"/ui/jobs?search={job_id}")
    page.wait_for_function(_SHOWN, arg="Jobs")
    return page.locator(f"a[href$='id={job_id}']")


def _gallery_tab(page: Page, job_id: str, heading: str) -> Locator:
    _job_link(page, job_id).click()
    page.wait_for_function(_SHOWN, arg=heading)
    return page.get_by_role("tab", name="Gallery")


def main(url: str | None = None) -> None:
    client = Client(url)
    newest = {job.kind: job for job in reversed(client.jobs(state="succeeded", limit=500).jobs)}
    print(hardware())
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-gpu"])
        page = browser.new_page(viewport={"width": 1366, "height": 800})
        started = time.perf_counter()
        page.goto(f"{client.url}/ui/")
        page.wait_for_function(_SHOWN, arg="dcorlab")
        print(f"{'first visit, empty browser cache':34} {time.perf_counter() - started:.2f} s")

        forms = [kind.question for kind in client.kinds() if kind.name in ("compare", "train")]
        for title in ["Workers", "dcorlab", "Jobs", "Data and models", "Trash", *forms]:
            link = partial(_menu, page, title, "Jobs" if title == "Workers" else "Workers")
            _report(page, title, link, title)
        for kind, job in newest.items():
            heading = job.name or kind
            _report(page, f"{kind} job", partial(_job_link, page, job.id), heading)
            if kind == "neighbors":
                _report(page, "its gallery", partial(_gallery_tab, page, job.id, heading), heading)


if __name__ == "__main__":
    main(*sys.argv[1:])
