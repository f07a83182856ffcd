"""`python -m dcorlab_worker.ranks N COMMAND...`: torchrun on one node, dying with the supervisor.

The ranks inherit standard input, so each of them watches the supervisor's pipe for itself.
"""

import sys

from dcorlab_worker.child import die_with_parent


def main() -> None:
    die_with_parent()
    from torch.distributed.run import main as torchrun

    processes, *command = sys.argv[1:]
    torchrun(
        ["--standalone", "--local-addr=127.0.0.1", f"--nproc-per-node={processes}", "--no-python", *command]
    )


if __name__ == "__main__":
    main()
