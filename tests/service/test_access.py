"""The token, the Host and Origin checks, and secrets in logs."""

import ssl
import subprocess
import sys
from contextlib import closing

import httpx
import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from dcorlab.client import ApiError, Client
from tests.live import clean_environment, live_service, wait_until
from tests.service import stand_in
from tests.service.backends import PASSWORD, Nginx, free_port

TOKEN = "token-for-tests-5521"
BEARER = {"Authorization": f"Bearer {TOKEN}"}


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    home = tmp_path_factory.mktemp("guarded")
    with live_service(home, token=TOKEN, env=stand_in.environment(home)) as service:
        yield service


@pytest.fixture
def browser(guarded):
    with httpx.Client(base_url=guarded.url, trust_env=False, timeout=60) as browser:
        yield browser


def open_websocket(url, trust=None, **headers):
    address = f"{url.replace('http', 'ws', 1)}/ui/_stcore/stream"
    with connect(address, additional_headers=headers, proxy=None, ssl=trust, open_timeout=60) as socket:
        return socket.response.status_code


@pytest.mark.slow
def test_the_token_guards_every_route_but_health(guarded, browser):
    routes = browser.get("/openapi.json", headers=BEARER).json()["paths"]
    requests = [(method, path) for path, methods in routes.items() for method in methods]
    requests += [
        ("get", path) for path in ("/", "/ui/", "/ui/_stcore/health", "/metrics", "/docs", "/openapi.json")
    ]
    for headers in ({}, {"Authorization": "Bearer wrong"}, {"Cookie": f"dcorlab_session={TOKEN}"}):
        answered = {
            path
            for method, path in requests
            if browser.request(method, path, headers=headers).status_code != 401
        }
        assert answered == {"/api/v1/health"}
    assert browser.get("/api/v1/jobs", headers={"Authorization": "Bearer é".encode()}).status_code == 401
    assert guarded.client.jobs().total >= 0
    with pytest.raises(ApiError, match="DCORLAB_TOKEN"):
        Client(guarded.url).jobs()


@pytest.mark.slow
def test_a_browser_signs_in_and_returns_to_its_page(guarded, browser):
    login = browser.get("/ui/?job=j1", headers={"Accept": "text/html"}, follow_redirects=True)
    assert login.url.path == "/login"
    assert browser.post(login.url, data={"token": "wrong"}).status_code == 401
    assert not browser.cookies
    with pytest.raises(InvalidStatus, match="403"):
        open_websocket(guarded.url)

    signed_in = browser.post(login.url, data={"token": TOKEN}, headers={"Origin": guarded.url})
    assert signed_in.headers["Location"] == "/ui/?job=j1"
    assert "HttpOnly" in signed_in.headers["Set-Cookie"]
    assert TOKEN not in signed_in.headers["Set-Cookie"]
    assert browser.get("/ui/").status_code == browser.get("/api/v1/jobs").status_code == 200
    cookie = f"dcorlab_session={browser.cookies['dcorlab_session']}"
    assert open_websocket(guarded.url, Cookie=cookie, Origin=guarded.url) == 101
    with pytest.raises(InvalidStatus, match="403"):
        open_websocket(guarded.url, Cookie=cookie, Origin="http://other.example")

    address = f"{guarded.url.replace('http', 'ws', 1)}/ui/_stcore/stream"
    with connect(address, additional_headers={"Cookie": cookie}, proxy=None) as second_window:
        browser.get("/logout")
        with pytest.raises(ConnectionClosed):
            second_window.recv(timeout=30)
    assert "Traceback" not in guarded.command.output


@pytest.mark.parametrize("destination", ["//other.example", "/\\other.example", "https://other.example"])
@pytest.mark.slow
def test_signing_in_leads_to_no_other_site(browser, destination):
    response = browser.post("/login", params={"next": destination}, data={"token": TOKEN})
    assert response.headers["Location"] == "/"


@pytest.mark.slow
def test_signing_in_and_out_behind_an_https_proxy(guarded, tmp_path):
    with closing(Nginx(guarded.url, tmp_path)) as proxy:
        trust = ssl.create_default_context(cafile=proxy.certificate)
        with httpx.Client(base_url=proxy.url, verify=trust, trust_env=False, timeout=60) as browser:
            page, form = {"Accept": "text/html"}, {"Origin": proxy.url}

            def visit(path):
                return str(browser.get(path, headers=page, follow_redirects=True).url)

            login = visit("/ui/?job=j1")
            signed_in = browser.post(login, data={"token": TOKEN}, headers=form, follow_redirects=True)
            assert (signed_in.status_code, str(signed_in.url)) == (200, f"{proxy.url}/ui/?job=j1")
            assert "Secure" in signed_in.history[0].headers["Set-Cookie"]
            assert visit("/") == visit("/ui") == f"{proxy.url}/ui/"
            cookie = f"dcorlab_session={browser.cookies['dcorlab_session']}"
            assert open_websocket(proxy.url, trust, Cookie=cookie, Origin=proxy.url) == 101
            assert (
                browser.post("/api/v1/jobs/validate", json=stand_in.spec(), headers=form).status_code == 200
            )

            assert visit("/logout") == f"{proxy.url}/login"
            assert browser.get("/api/v1/jobs").status_code == 401


@pytest.mark.slow
def test_jobs_and_logs_never_see_the_token(guarded):
    job = guarded.client.wait(guarded.client.submit(stand_in.spec()))
    assert job.provenance["DCORLAB_TOKEN"] is None
    assert TOKEN not in guarded.command.output


def test_a_web_page_cannot_drive_a_local_instance(make_store, serve):
    with serve(make_store(allowed_hosts="Lab.example")) as client:

        def status(**headers):
            url = f"{client.url}/api/v1/jobs"
            return httpx.post(url, json=stand_in.spec(), headers=headers, trust_env=False).status_code

        for origin in ("http://other.example", "null", "http://127.0.0.1:1", f"{client.url}.other.example"):
            assert status(Origin=origin) == 403
        for host in ("other.example", "localhost.other.example", "127.0.0.1.other.example", "["):
            assert status(Host=host, Origin=f"http://{host}") == 403
        assert client.jobs().total == 0
        assert status() == status(Origin=client.url) == 202
        for host in ("localhost:9000", "[::1]:9000", "lab.example"):
            assert status(Host=host, Origin=f"https://{host}") == 202


@pytest.mark.parametrize(
    ("arguments", "settings", "words"),
    [
        (["up", "--host=0.0.0.0"], {}, "DCORLAB_TOKEN"),
        (["serve", "--host="], {}, "DCORLAB_TOKEN"),
        (
            ["worker"],
            {"DCORLAB_DATABASE_URL": "postgresql://me:{password}@127.0.0.1:{port}/x"},
            "Cannot open",
        ),
        (["worker"], {"DCORLAB_DATABASE_URL": "{password}"}, "must look like"),
        (["worker"], {"DCORLAB_LEASE_SECONDS": "soon"}, "DCORLAB_LEASE_SECONDS"),
    ],
)
@pytest.mark.slow
def test_a_wrong_set_up_is_refused_in_one_line(tmp_path, arguments, settings, words):
    settings = {name: value.format(password=PASSWORD, port=free_port()) for name, value in settings.items()}
    command = [sys.executable, "-m", "dcorlab.cli", *arguments, f"--home={tmp_path}"]
    run = subprocess.run(
        command, env=clean_environment(**settings), capture_output=True, text=True, timeout=180
    )
    assert (run.returncode, len(run.stderr.splitlines())) == (1, 1), run.stderr
    assert words in run.stderr
    assert PASSWORD not in run.stderr


def test_each_sign_in_has_a_session_that_ends_at_sign_out_at_expiry_or_with_the_token(
    make_store, database_url, serve
):
    with serve(store := make_store(token=TOKEN, database_url=database_url)) as client:

        def sign_in():
            return httpx.post(f"{client.url}/login", data={"token": TOKEN}, trust_env=False).cookies

        def status(cookies, path="/api/v1/jobs"):
            return httpx.get(f"{client.url}{path}", cookies=cookies, trust_env=False).status_code

        first, second = sign_in(), sign_in()
        assert (status(first), status(first, "/logout"), status(first), status(second)) == (
            200,
            303,
            401,
            200,
        )
        store.settings.session_seconds = 1
        stolen = dict(sign_in())  # without the expiry that a browser honours
        wait_until(lambda: status(stolen) == 401, "the expiry", timeout=10)
        assert status(second) == 200
    with serve(make_store(token="another", database_url=database_url)) as client:
        assert status(second) == 401
