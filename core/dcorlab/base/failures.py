"""Why a job failed, in a sentence for the user and without a traceback."""

import errno
import re

from dcorlab.base.errors import InputError

# Libraries that write from C++ or Rust report a full disk in their own words.
_FULL_DISK = re.compile(
    r"No space left on device|Disk quota exceeded|database or disk is full"
    r"|file write failed|unexpected pos \d+"  # torch.save
)
_LAST_EXCEPTION = re.compile(r"^([\w.]+(?:Error|Exception)): (.*)", re.MULTILINE)


def explain(error: BaseException) -> str | None:
    """The message for a failure that the user can put right; None for a fault in dcorlab."""
    if is_full_disk(error):
        return "The disk is full. Free some space (see `dcorlab prune`) and resume from the last checkpoint."
    return _own_words(error) if isinstance(error, InputError | OSError) else None


def name_fault(error: BaseException) -> str:
    first_line = _own_words(error).strip().partition("\n")[0]
    return f"Unexpected {type(error).__name__}: {first_line[:500].rstrip('.')}."


def _own_words(error: BaseException) -> str:
    # A DataLoader raises its process's error again, with the traceback inside the message.
    before, traceback, rest = str(error).partition("Traceback (most recent call last)")
    if traceback and (found := _LAST_EXCEPTION.findall(rest)):
        return found[-1][1]
    return before


def is_full_disk(error: BaseException | None) -> bool:
    while error is not None:
        if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT) or _FULL_DISK.search(str(error)):
            return True
        error = error.__cause__ or error.__context__
    return False
