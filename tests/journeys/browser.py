"""A user at the dashboard, with a record of anything that the browser complains of."""

import json
import os
import re
from pathlib import Path
from urllib.parse import parse_qs, urlencode, urlsplit

from playwright.sync_api import expect

from tests.live import PATIENCE

LAPTOP = {"width": 1366, "height": 800}
PHONE = {"width": 390, "height": 800}

# Without a GPU, drawing spinners and fades takes most of the browser's time.
_NO_ANIMATION = """const sheet = new CSSStyleSheet();
sheet.replaceSync("* { animation: none !important; transition: none !important; caret-color: transparent }");
document.adoptedStyleSheets = [sheet];"""


class Visit:
    PATIENCE_MS = int(os.environ.get("JOURNEYS_PATIENCE_MS", 90_000))
    TOKEN = "a-token-for-the-browser-tests"

    def __init__(self, page, service):
        self.page, self.service, self.problems = page, service, []
        page.set_default_timeout(self.PATIENCE_MS)
        page.on("console", lambda message: message.type == "error" and self.problems.append(message.text))
        page.on("pageerror", lambda error: self.problems.append(str(error)))
        page.on("request", self._check_address)
        page.add_init_script(_NO_ANIMATION)

    def _check_address(self, request):
        if not request.url.startswith((f"{self.service.url}/", "data:", "blob:", "file:")):
            self.problems.append(f"request to {request.url}")

    def open(self, path, **query):
        address = f"{self.service.url}/ui/{path}?{urlencode(query, doseq=True)}".rstrip("?")
        if self.page.evaluate("'dcorlabGo' in window"):
            self.page.evaluate("address => dcorlabGo(address)", address)
        else:
            self.page.goto(address)
            self.page.locator("h1, .notice").first.wait_for()
        self.settle()

    def open_form(self, kind, advanced=False, **fields):
        self.open(kind, spec=json.dumps(fields), **({"advanced": "true"} if advanced else {}))

    def back(self, heading):
        self.page.go_back()
        self.sees_heading(heading)

    def settle(self):
        """Wait for the page's script to end, as a user waits for the page to stop changing."""
        self.page.wait_for_timeout(250)
        self.page.locator("[data-test-script-state=notRunning]").wait_for()
        expect(self.page.locator("[data-stale=true]")).to_have_count(0)
        assert not self.page.get_by_test_id("stException").count(), self.service.command.output[-3000:]

    def sees_heading(self, text):
        expect(self.page.locator("h1")).to_contain_text(text)
        self.settle()

    def follow(self, link):
        self.page.get_by_test_id("stSidebarNav").get_by_role("link", name=link).click()
        self.sees_heading(link)

    def button(self, name):
        """An icon's name may come before a button's own, and a menu's arrow after it."""
        return self.page.get_by_role(
            "button", name=re.compile(rf"^([a-z_]+ (icon )?)?{re.escape(name)}( expand_\w+)?$")
        ).first

    def press(self, name):
        self.button(name).click()
        self.settle()

    def press_twice(self, name):
        """Two clicks that both reach the server, as a slow double click's do."""
        self.button(name).evaluate(
            "async (b) => { b.click(); await new Promise(r => setTimeout(r, 40)); b.click() }"
        )
        self.settle()

    def tab(self, name):
        self.page.get_by_role("tab", name=name, exact=True).click()
        self.settle()

    def box(self, label):
        return self.page.get_by_role("textbox", name=label, exact=True)

    def type(self, label, text):
        self.box(label).fill(text)
        self.box(label).blur()
        self.settle()

    def picker(self, label):
        return self.page.get_by_role(
            "combobox", name=re.compile(rf"(^|\. |` ){re.escape(label)}( `)?$")
        ).first

    def _open_picker(self, label):
        """A list closes when the page scrolls, and a scroll is reported only at the next frame."""
        self.picker(label).evaluate(
            """async (box) => {
                box.scrollIntoView({block: "center", behavior: "instant"});
                for (const _ of [1, 2, 3]) await new Promise(requestAnimationFrame);
            }"""
        )
        self.picker(label).click()

    def choose(self, label, option):
        self._open_picker(label)
        self.picker(label).fill(option)
        self.page.get_by_role("option", name=option, exact=True).click()
        self.settle()
        self.page.locator("h1").click()

    def options(self, label):
        """The first few that a picker offers."""
        self._open_picker(label)
        self.page.get_by_role("option").first.wait_for()
        offered = self.page.get_by_role("option").all_inner_texts()
        self.page.keyboard.press("Escape")
        return [option for option in offered if not option.startswith("Select ")]

    def download(self, button):
        """The file's name and content."""
        with self.page.expect_download() as started:
            button.click()
        return started.value.suggested_filename, Path(started.value.path()).read_bytes()

    @property
    def draft(self):
        return json.loads(self.query.get("spec", "{}"))

    @property
    def query(self):
        return {name: values[0] for name, values in parse_qs(urlsplit(self.page.url).query).items()}

    def finished_job(self, kind):
        """Watch the job page that is opening until its job ends."""
        self.page.wait_for_url("**/ui/job?*id=*")
        self.sees_heading(f"{kind}:")
        job = self.service.client.wait(self.query["id"], timeout=3 * PATIENCE)
        assert (job.kind, job.state) == (kind, "succeeded"), job.error
        self.page.get_by_role("button", name="Report").wait_for()
        self.settle()
        return job

    def result(self, name):
        return self.page.locator(f".st-key-result-{name}")

    def chart(self, name):
        plot = self.result(name).locator(".js-plotly-plot").first
        plot.locator(".main-svg").first.wait_for()
        plot.scroll_into_view_if_needed()
        return plot

    def pictures(self):
        """How many pictures the page shows, once every one has loaded."""
        self.page.locator("figure img").first.wait_for()
        self.page.wait_for_function("[...document.querySelectorAll('figure img')].every(i => i.naturalWidth)")
        return self.page.locator("figure img").count()
