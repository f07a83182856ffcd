"""The dashboard as an ASGI app, for the server to mount."""

from importlib.resources import files
from pathlib import Path

import streamlit as st
from starlette.convertors import StringConvertor, register_url_convertor
from starlette.requests import Request
from starlette.responses import FileResponse, HTMLResponse
from starlette.routing import Route

from dcorlab_dashboard.elements import asset


def _plotly_script(request: Request) -> FileResponse:
    script = files("plotly") / "package_data" / "plotly.min.js"
    return FileResponse(str(script), media_type="text/javascript", headers={"Cache-Control": "max-age=86400"})


class _PageName(StringConvertor):
    regex = "[a-z_]+"


def _page(request: Request) -> HTMLResponse:
    """Streamlit's page, with our own script ahead of its."""
    page = files("streamlit").joinpath("static", "index.html").read_text(encoding="utf-8")
    head = f"<head><script>{{{asset('page.js')}}}</script>"  # the braces keep its names to itself
    return HTMLResponse(page.replace("<head>", head, 1), headers={"Cache-Control": "no-cache"})


def create_app() -> st.App:
    """The dashboard. It reaches the API at `DCORLAB_URL`, with `DCORLAB_TOKEN`."""
    register_url_convertor("page_name", _PageName())
    routes = [Route("/plotly.js", _plotly_script), Route("/", _page), Route("/{name:page_name}", _page)]
    app = st.App(Path(__file__).with_name("main.py"), routes=routes)
    # Reading .streamlit/config.toml resets the loggers, so it must come before the server sets its own.
    st.get_option("server.headless")
    return app
