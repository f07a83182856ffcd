"""Buttons that act on one job or on several."""

from collections.abc import Callable
from typing import Any

import streamlit as st

from dcorlab.service.schemas import Job
from dcorlab_dashboard import api, drafts, navigation


def buttons(jobs: list[Job]) -> None:
    """Only the actions that some of `jobs` allow."""
    client = api.client()
    _apply("Cancel", ":material/stop:", client.cancel, [job for job in jobs if not job.done])
    stopped = [job for job in jobs if job.state in ("failed", "cancelled")]
    _apply("Resume", ":material/play_arrow:", client.resume, stopped)
    if len(jobs) == 1 and st.button("Clone and edit", icon=":material/content_copy:"):
        navigation.edit(drafts.overrides(api.kinds()[jobs[0].kind], jobs[0].spec))
    if ended := [job for job in jobs if job.done]:
        with st.popover("Delete", icon=":material/delete:"):
            which = "this job" if len(ended) == 1 else f"these {len(ended)} jobs"
            st.text(f"Delete {which}, with results, weights and checkpoints? This cannot be undone.")
            if st.button("Delete for good", type="primary"):
                for job in ended:
                    client.delete(job)
                navigation.go("jobs")


def _apply(text: str, icon: str, action: Callable[[Job], Any], jobs: list[Job]) -> None:
    if jobs and st.button(text, icon=icon):
        for job in jobs:
            action(job)
        st.rerun()
