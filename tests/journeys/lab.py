"""Tiny inputs and jobs for the journeys. Each is made when a test first asks for it."""

import hashlib
import io
import uuid

import numpy as np

from tests.live import PATIENCE

MARKUP = "![x](/markdown.png) <img src=/html.png> **b** :red[r] $x$ %{y} :smile: `c` -> www.a.example"

NETS = ["convnet4:random", "resnet18_cifar:random"]
_IMAGES = {"dataset": "shapes4", "models": NETS, "samples": 48}
_TRAINING = {"epochs": 1, "samples": 256, "dependence_samples": 64, "reference_samples": 256}
_BRIEFLY = {"dataset": "shapes4", "epochs": 1, "samples": 128, "evaluation_samples": 48}
SPECS = {
    "files": {"kind": "compare", "models": ["plane", "bowl"]},
    "layers": {"kind": "compare", **_IMAGES, "permutations": 19},
    "information": {"kind": "information", **_IMAGES, "label": "color", "targets": "onehot"}
    | {"other_targets": [], "other_poolings": []},
    "maps": {"kind": "gradcam", **_IMAGES, "targets": "onehot", "samples": 16, "images": 8},
    "neighbors": {"kind": "neighbors", **_IMAGES, "k": 3, "queries": "all"},
    "redundancy": {"kind": "dependence", "models": ["wasteful"]},
    "diff": {"kind": "diff", **_IMAGES, "models": NETS[:1] * 2, "k": 3},
    "sweep": {"kind": "train", "preset": "shapes4-adversarial", **_TRAINING}
    | {"margin": [0.2, 0.4], "seed": [0, 1]},
    "finetune": {"kind": "finetune", **_BRIEFLY, "models": NETS[:1] * 2, "targets": "onehot", "images": 2},
    "robustness": {"kind": "robustness", "preset": "shapes4-robustness", **_BRIEFLY}
    | {"attack_samples": 16, "pgd_steps": 2},
    "disentangle": {"kind": "disentangle", "preset": "shapes4-disentangle", **_BRIEFLY}
    | {"judge_epochs": 1, "labelled_fraction": 1},
}


def unique(prefix):
    return f"{prefix}-{uuid.uuid4().hex[:6]}"


class Lab:
    def __init__(self, client):
        self.client = client
        random = np.random.default_rng(0)
        plane = random.normal(size=(200, 4))
        arrays = {
            "plane": plane,
            "bowl": plane**2 + random.normal(scale=0.3, size=plane.shape),
            "wasteful": np.column_stack([plane, plane[:, 1], np.zeros(200)]),
            "short": plane[:150],
        }
        for name in arrays.keys() - {file.name for file in client.embeddings()}:
            self.upload(name, arrays[name])

    def upload(self, name, values=None):
        file = io.BytesIO()
        np.save(file, np.random.default_rng(1).normal(size=(200, 3)) if values is None else values)
        return self.client.upload_embeddings(name, file, "values.npy").name

    def finished(self, name):
        """The job of `SPECS[name]`, or a sweep's first, once all of them have succeeded."""
        return self.run(SPECS[name])

    def run(self, spec):
        key = hashlib.sha256(repr(self.client.validate(spec)).encode()).hexdigest()  # so that it runs once
        submitted = self.client.group(self.client.submit(spec, idempotency_key=key))
        jobs = [self.client.wait(job, timeout=3 * PATIENCE) for job in submitted]
        assert all(job.state == "succeeded" for job in jobs), [job.error for job in jobs]
        return jobs[0]

    def waiting(self, **fields):
        """A job that stays queued, since it asks for a GPU."""
        return self.client.submit({**SPECS["files"], "device": "gpu", **fields})

    def stopped(self, **fields):
        return self.client.cancel(self.waiting(**fields))

    def exists(self, job):
        return job.id in {each.id for each in self.client.jobs(search=job.id).jobs}
