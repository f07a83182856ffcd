"""The script that Streamlit runs for every view."""

from collections.abc import Callable
from functools import partial
from typing import Any

import streamlit as st

from dcorlab.results import markup
from dcorlab_dashboard import api, elements, navigation
from dcorlab_dashboard.screens import ask, data, home, job, jobs, runs, trash, workers

st.set_page_config(layout="wide", initial_sidebar_state=260, page_icon="📐")
st.html(f"<style>{markup.style()}{elements.asset('style.css')}</style>")


def _page(path: str, title: str, show: Callable[[], None], **options: Any) -> Any:
    return st.Page(show, title=title, url_path=path, **options)


def _questions(trains: bool) -> list[Any]:
    kinds = [kind for kind in api.kinds().values() if kind.trains == trains]
    return [_page(kind.name, kind.question, partial(ask.show, kind)) for kind in kinds]


with elements.refusals_shown():
    sections = {
        "": [
            _page("home", "dcorlab", home.show, default=True, icon=":material/home:"),
            _page("jobs", "Jobs", jobs.show, icon=":material/list:"),
            _page("data", "Data and models", data.show, icon=":material/folder:"),
            _page("workers", "Workers", workers.show, icon=":material/memory:"),
            _page("trash", "Trash", trash.show, icon=":material/delete:"),
            _page("job", "Job", job.show, visibility="hidden"),
            _page("runs", "Compare runs", runs.show, visibility="hidden"),
        ],
        "Analyse": _questions(trains=False),
        "Train": _questions(trains=True),
    }
    if api.needs_sign_in():
        st.sidebar.html('<a href="/logout" data-sign-out>Sign out</a>')
    navigation.show(st.navigation(sections, expanded=True))
