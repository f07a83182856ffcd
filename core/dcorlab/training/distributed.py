"""One job on several processes."""

import os


def is_main_rank() -> bool:
    return os.environ.get("RANK", "0") == "0"
