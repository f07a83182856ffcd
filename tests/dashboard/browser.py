"""A user at the dashboard, with a record of anything that the browser complains of."""

from pathlib import Path
from urllib.parse import parse_qs, urlsplit

from playwright.sync_api import expect

from tests.live import PATIENCE


class Visit:
    PATIENCE_MS = 90_000
    TOKEN = "a-token-for-the-browser-tests"

    def __init__(self, page, service):
        self.page, self.service, self.problems = page, service, []
        page.set_default_timeout(self.PATIENCE_MS)
        page.on("console", lambda message: message.type == "error" and self.problems.append(message.text))
        page.on("pageerror", lambda error: self.problems.append(str(error)))
        page.on("request", self._check_address)

    def _check_address(self, request):
        if not request.url.startswith((f"{self.service.url}/", "data:", "blob:", "file:")):
            self.problems.append(f"request to {request.url}")

    def log_in(self):
        self.page.goto(f"{self.service.url}/login")
        self.page.locator("input[type=password]").fill(self.TOKEN)
        self.page.keyboard.press("Enter")
        self.sees_heading("dcorlab")

    def open(self, path):
        self.page.goto(f"{self.service.url}/ui/{path}")
        self.page.locator("h1, .notice").first.wait_for()
        self.settle()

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

    def press(self, name):
        self.page.get_by_role("button", name=name).first.click()
        self.settle()

    def tab(self, name):
        self.page.get_by_role("tab", name=name, exact=True).click()
        self.settle()

    def type(self, label, text):
        field = self.page.get_by_role("textbox", name=label, exact=True)
        field.fill(text)
        field.blur()
        self.settle()

    def choose(self, label, option):
        box = self.page.get_by_role("combobox", name=label).first
        box.click()
        box.fill(option)
        self.page.get_by_role("option", name=option, exact=True).click()
        self.settle()
        self.page.locator("h1").click()

    def download(self, button):
        with self.page.expect_download() as started:
            button.click()
        return Path(started.value.path()).read_bytes()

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

    def chart(self, name):
        plot = self.page.locator(f".st-key-result-{name} .js-plotly-plot").first
        plot.locator(".main-svg").first.wait_for()
        plot.scroll_into_view_if_needed()
        return plot

    def pictures(self):
        """How many pictures the page shows, once every one has loaded."""
        self.page.locator("figure img").first.wait_for()
        self.page.wait_for_function("[...document.querySelectorAll('figure img')].every(i => i.naturalWidth)")
        return self.page.locator("figure img").count()
