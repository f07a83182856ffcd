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

_REPEATS = 5
_PICTURES = "figure img"
_SHOWN = """(heading) => document.querySelector("h1")?.textContent.includes(heading)
    && document.querySelector("[data-test-script-state=notRunning]")
    && !document.querySelector("[data-stale=true]")
    && [...document.querySelectorAll(".plot")].every((plot) => plot.querySelector(".main-svg"))
    && [...document.querySelectorAll("figure img")].every((image) => image.naturalWidth)"""


def _seconds(page: Page, prepare: Callable[[], Locator], heading: str) -> float:
    """From a click to the last chart and picture, once the page has been seen before."""
    times = []
    for _ in range(1 + _REPEATS):
        link = prepare()
        link.hover()
        started = time.perf_counter()
        link.dispatch_event("click")
        page.wait_for_function(_SHOWN, arg=heading, polling=20)
        times.append(time.perf_counter() - started)
    return median(times[1:])


def _menu(page: Page, title: str, coming_from: str | None = None) -> Locator:
    if coming_from:
        _menu(page, coming_from).click()
        page.wait_for_function(_SHOWN, arg=coming_from)
    return page.get_by_test_id("stSidebarNav").get_by_role("link", name=title)


def _job_link(page: Page, job_id: str) -> Locator:
    _menu(page, "Jobs").click()
    page.wait_for_function(_SHOWN, arg="Jobs")
    return page.locator(f"[data-pick='{job_id}']")


def main(url: str | None = None) -> None:
    client = Client(url)
    newest = {job.kind: job for job in reversed(client.jobs(limit=25).jobs) if job.state == "succeeded"}
    print(hardware())
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1366, "height": 800})
        started = time.perf_counter()
        page.goto(f"{client.url}/ui/")
        page.wait_for_function(_SHOWN, arg="dcorlab")
        print(f"{'first visit, empty browser cache':48} {time.perf_counter() - started:.2f} s")

        forms = [kind.question for kind in client.kinds() if kind.name in ("compare", "train")]
        for title in ["Workers", "dcorlab", "Jobs", "Data and models", *forms]:
            link = partial(_menu, page, title, "Jobs" if title == "Workers" else "Workers")
            print(f"{title:48} {_seconds(page, link, title):.2f} s")
        for kind, job in newest.items():
            seconds = _seconds(page, partial(_job_link, page, job.id), job.name or f"{kind}:")
            print(f"{f'{kind} job, {page.locator(_PICTURES).count()} pictures':48} {seconds:.2f} s")


if __name__ == "__main__":
    main(*sys.argv[1:])
