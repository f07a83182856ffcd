import os
import platform
import subprocess
import sys

import pytest

PAGE_FAULTS = """
import resource
from dcorlab.base.allocator import reusing_memory

def faults():
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    blocks = [bytearray(b"x") * 2**23 for _ in range(12)]
    del blocks
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before

with reusing_memory():
    print(faults(), faults())
print(faults())
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc is tuned")
def test_freed_blocks_are_reused_within_the_block_and_given_back_after_it():
    plain = {name: value for name, value in os.environ.items() if not name.startswith(("MALLOC", "GLIBC"))}
    printed = subprocess.check_output([sys.executable, "-c", PAGE_FAULTS], env=plain)
    first, again, afterwards = map(int, printed.split())
    assert again < first / 10 < afterwards
