"""A job that needs no torch: twenty steps, a checkpoint at every fifth, and behaviour chosen by its tags.

It replaces `execute` alone. The worker's own child process, host and reporter run around it.
"""

import json
import logging
import os
import shlex
import signal
import sys
import time
from pathlib import Path

from dcorlab.base.errors import InputError
from dcorlab.base.home import default_home

STEPS = 20
HOLDS_AT = 12
LAST_CHECKPOINT = 10  # of a job that holds
JOB_MEMORY = 500 * 10**6


def spec(*tags, **fields):
    return {"kind": "train", "preset": "shapes4-baseline", "tags": list(tags), **fields}


def environment(home):
    """Settings that make the service in `home` run this on one worker, and import torch nowhere."""
    from dcorlab_server.model_catalogue import catalogue_file

    names = catalogue_file(Path(home) / "cache")
    names.parent.mkdir(parents=True, exist_ok=True)
    pretrained = ["resnet18", "resnet18.a1_in1k", "resnet50", "resnet50.a1_in1k"]
    names.write_text(
        json.dumps({"pretrained": pretrained, "architectures": ["convnet4", "resnet18", "resnet50"]})
    )
    return {"DCORLAB_JOB_COMMAND": shlex.join([sys.executable, "-P", __file__]), "CUDA_VISIBLE_DEVICES": ""}


def gate(home, job_id, attempt="all"):
    """The file whose existence lets a job with the tag `hold` go on."""
    return Path(home) / f"{job_id}-{attempt}.go"


def execute(spec, host):
    job_id, attempt = sys.argv[1:3]
    gates = [gate(default_home(), job_id), gate(default_home(), job_id, attempt)]
    seen = {
        name: os.environ.get(name) for name in ("CUDA_VISIBLE_DEVICES", "DCORLAB_TOKEN", "DCORLAB_NEEDS_GPU")
    }
    host.report_provenance(seen)
    saved = host.find_checkpoint("state")
    start = int(saved.read_text()) if saved else 0
    host.discard_metrics_after(start)
    logging.getLogger("dcorlab.stand_in").info("Starting after step %d.", start)
    if "loader" in spec.tags and os.fork() == 0:
        time.sleep(600)  # a data loader that would never notice its parent's death
        os._exit(0)
    for step in range(start + 1, STEPS + 1):
        host.report_metrics(step, {"loss": 1 / step, f"attempt {attempt}": 1})
        host.report_progress(step / STEPS, f"Step {step} of attempt {attempt}")
        if step == HOLDS_AT and not any(file.exists() for file in gates):
            _misbehave(spec.tags, host)
            while "hold" in spec.tags and not any(file.exists() for file in gates):
                time.sleep(0.05)
        if step % 5 == 0 and os.environ.get("RANK", "0") == "0":
            file = host.output_dir.parent / "state"
            file.write_text(str(step))
            host.keep_checkpoint("state", file)
    results = {"note": {"type": "text", "title": "Note", "text": f"attempt {attempt}"}}
    (host.output_dir / "results.json").write_text(json.dumps(results))
    parts = [
        each if isinstance(each, str) else (each / "results.json").exists() for each in host.find_parts()
    ]
    return {"resumed_after": start, "attempt": int(attempt), "seed": spec.seed, "parts": parts}


def _misbehave(tags, host):
    if "segfault" in tags:
        signal.raise_signal(signal.SIGSEGV)
    if "refuse" in tags:
        raise InputError("resnet18 has no layer 'layer5'. Did you mean 'layer4'?")
    if "second rank dies" in tags and sys.argv[2] == "1":
        if os.environ["RANK"] == "1":
            time.sleep(1)  # so that the echo is sure to come first
            signal.raise_signal(signal.SIGKILL)
        raise RuntimeError("Connection closed by peer")
    if "second rank refuses" in tags and os.environ["RANK"] == "1":
        raise InputError("Rank 1 cannot read its images.")
    if "bug" in tags:
        try:
            {}["missing"]
        except KeyError:
            logging.getLogger("dcorlab.stand_in").exception("About to fail")
            print("chatter on standard output")
            raise RuntimeError(f"no luck at {os.environ.get('DCORLAB_DATABASE_URL')}") from None
    if "greedy" in tags:
        # Half of it in a data loader, and neither half past the limit.
        os.fork()
        held = b"x" * (JOB_MEMORY // 2)
        time.sleep(600)
        del held
    if "full device" in tags:
        Path("/dev/full").write_text("a checkpoint")
    if "fill the disk" in tags:
        with (host.output_dir / "huge").open("wb", buffering=0) as file:
            for _ in range(2**14):
                file.write(bytes(4096))


if __name__ == "__main__":
    from dcorlab_worker.child import main

    main(execute)
