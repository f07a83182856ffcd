"""What a worker has for its jobs: GPUs that torch can really use, and memory."""

from dataclasses import dataclass

from dcorlab.service.gpus import Card, DriverError, choose_cards, gpu_problem
from dcorlab.service.store.settings import Settings
from dcorlab_worker.memory import job_limit


@dataclass(frozen=True)
class Equipment:
    cards: list[Card]
    visible_devices: str | None  # None leaves that to the environment
    gpu_problem: str | None
    takes_jobs: bool
    memory_limit: int


def examine(choice: str | None, settings: Settings) -> Equipment:
    """`choice` is the value of `--gpus`."""
    try:
        cards = choose_cards(choice)
        # Another job command may run another torch, of which ours says nothing.
        problem = gpu_problem(cards) if cards and not settings.job_command else None
    except DriverError as error:
        cards, problem = [], str(error)
    # A worker that was told to use its GPUs leaves the jobs to others. Any other says why it is on the CPU.
    takes_jobs = not (choice and problem)
    if choice == "all" and not cards and not problem:
        problem = "nvidia-smi is not installed, or shows no GPU."
    cards = [] if problem else cards
    visible = ",".join(card.uuid for card in cards) if cards or choice or problem else None
    return Equipment(cards, visible, problem, takes_jobs, job_limit(settings))
