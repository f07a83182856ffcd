"""Which queue a job waits in, which queues a worker serves, and why a job has not started.

A queue is named `WORK.NEED`. The need is `any`, `gpuN` for N GPUs, or `several` for several processes on
whichever device.
"""

from collections.abc import Iterable, Sequence

from sqlalchemy import Row

from dcorlab.specs.base import Spec
from dcorlab.specs.kinds import KINDS

WORK = ("analysis", "training")


def queue_of(spec: Spec) -> str:
    work = "training" if KINDS[spec.kind].trains else "analysis"
    processes = getattr(spec, "processes", 1)
    if spec.device == "gpu":
        return f"{work}.gpu{processes}"
    return f"{work}.several" if spec.device == "auto" and processes > 1 else f"{work}.any"


def queues_served(work: Iterable[str], gpus: int) -> list[str]:
    needs = ["any", *(f"gpu{count}" for count in range(1, gpus + 1))]
    # Several processes cannot share one GPU, and nobody who has one wants them moved to the CPU.
    if gpus != 1:
        needs.append("several")
    return [f"{each}.{need}" for each in work for need in needs]


def why_waiting(queue: str, workers: Sequence[Row]) -> str:
    """`workers` are the living ones."""
    if not workers:
        return "No worker is running. Start one with `dcorlab worker`."
    if fitting := [worker for worker in workers if queue in worker.queues]:
        free = any(worker.job_id is None for worker in fitting)
        return "Waiting for a worker to pick it up." if free else "Every worker that fits is busy."
    work, _, need = queue.partition(".")
    for worker in workers:
        if (problem := worker.machine.get("gpu_problem")) and (need != "any" or not worker.queues):
            return f"Worker {worker.id} cannot use its GPU. {problem}"
    if not any(f"{work}.any" in worker.queues for worker in workers):
        return f"No running worker takes {work} jobs."
    if need == "gpu1":
        return f"The job asks for a GPU, and no worker for {work} jobs has one."
    count = need.removeprefix("gpu")
    return f"The job needs {count} GPUs in one worker. Start one with `dcorlab worker --gpus 0,1,...`."
