"""Keep a job's memory below a limit, so that the job fails and the worker lives."""

from contextlib import suppress
from pathlib import Path

import psutil

from dcorlab.base.errors import InputError
from dcorlab.service.store.settings import Settings

_DEFAULT_SHARE = 0.9


def job_limit(settings: Settings) -> int:
    total = psutil.virtual_memory().total
    with suppress(OSError, ValueError):  # not in a container, or in one without a limit
        total = min(total, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return settings.job_memory or int(_DEFAULT_SHARE * total)


def volunteer(pid: int) -> None:
    """Should the machine run out between two checks, have the kernel kill this process first."""
    with suppress(OSError):
        Path(f"/proc/{pid}/oom_score_adj").write_text("1000")


def check(pid: int, limit: int) -> None:
    """Raise `InputError` if the process and its descendants hold more than `limit` bytes."""
    with suppress(psutil.Error):  # one has just ended
        family = [root := psutil.Process(pid), *root.children(recursive=True)]
        # Mapped files are left out, since the system can drop them.
        used = sum(held.rss - getattr(held, "shared", 0) for held in (each.memory_info() for each in family))
        # That counts a page once for each forked loader that shares it. The exact figure is slow to read.
        if used > limit and sum(getattr(each.memory_full_info(), "pss", used) for each in family) > limit:
            raise InputError(
                f"The job passed this worker's memory limit of {limit / 1e9:.3g} GB. Lower 'batch_size' or "
                "'samples', use fewer layers, or raise the limit with --job-memory."
            )
