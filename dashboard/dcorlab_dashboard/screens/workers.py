"""The workers and the disk."""

import streamlit as st

from dcorlab.results import Cell, Table, markup
from dcorlab.results.wording import size
from dcorlab.service.schemas import Worker
from dcorlab_dashboard import api, elements, job_text

_COLUMNS = ["Worker", "State", "Device", "Takes", "Memory", "GPU memory", "Job", "Last heartbeat"]


def show() -> None:
    elements.html(markup.heading("Workers", 1))
    _workers()
    disk = api.client().disk_use()
    sizes = {"jobs": disk.jobs, "uploads": disk.uploads, "cache": disk.cache, "free": disk.free}
    elements.html(
        markup.heading("Disk", 2), markup.facts({name: size(value) for name, value in sizes.items()})
    )
    st.caption("`dcorlab prune` empties the cache and the trash.")


@st.fragment(run_every=3)
@elements.refusals_shown()
def _workers() -> None:
    workers = api.client().workers()
    if not any(worker.alive for worker in workers):
        elements.notice(
            "No worker is running, so jobs will wait. Start one with `dcorlab worker`.", "warning"
        )
    for worker in workers:
        if worker.alive and worker.gpu_problem:
            elements.notice(f"{worker.host}, process {worker.pid}: {worker.gpu_problem}", "error")
    if workers:
        elements.html(markup.table(Table(title="Workers", columns=_COLUMNS, rows=[_row(w) for w in workers])))
    if running := api.client().jobs(state="running").jobs:
        elements.html(markup.heading("Running now", 2))
        elements.job_table(job_text.table(running), "running")


def _row(worker: Worker) -> list[Cell]:
    state = (
        "lost"
        if not worker.alive
        else "busy"
        if worker.job_id
        else "GPU fault"
        if worker.gpu_problem
        else "idle"
    )
    gpus = ", ".join(f"{size(gpu.memory_used)} of {size(gpu.memory_total)}" for gpu in worker.gpus)
    return [
        f"{worker.host}, process {worker.pid}",
        state,
        worker.device,
        ", ".join(worker.takes) or "nothing",
        f"{size(worker.memory_used)} of {size(worker.memory_total)}",
        gpus or "–",
        worker.job_id or "–",
        job_text.ago(worker.heartbeat_at),
    ]
