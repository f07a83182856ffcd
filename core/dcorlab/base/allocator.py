"""A network on a CPU frees and asks for the same large blocks at every step."""

import ctypes
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_LARGEST_BLOCK = 32 * 2**20  # glibc's own thresholds rise as far as this, and twice this for trimming
_KEPT_BYTES = 512 * 2**20


@contextmanager
def reusing_memory() -> Iterator[None]:
    """Have glibc keep freed memory for the length of the block, unless the user has tuned it.

    Otherwise the kernel takes each block back and zeroes it anew, which can be a third of a step's time.
    """
    is_tuned = any(name.startswith(("MALLOC_MMAP", "MALLOC_TRIM", "GLIBC_TUNABLES")) for name in os.environ)
    if is_tuned or platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_MMAP_THRESHOLD, _LARGEST_BLOCK)
    libc.mallopt(_M_TRIM_THRESHOLD, _KEPT_BYTES)
    try:
        yield
    finally:
        libc.mallopt(_M_TRIM_THRESHOLD, 2 * _LARGEST_BLOCK)
        libc.malloc_trim(0)
