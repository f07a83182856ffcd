"""A model trained here is scored on samples that it did not see."""

import json

import numpy as np
import pytest


@pytest.mark.slow
def test_each_analysis_leaves_out_the_training_images(run_job, small_spec):
    trained = run_job({**small_spec, "epochs": 1})
    spec = {"dataset": small_spec["dataset"], "models": [str(trained.folder), "convnet4:random"]}

    compared = run_job({"kind": "compare", **spec, "permutations": 0})
    assert compared.summary["n"] == 24 and "64 samples that a model" in str(compared.results["inputs"].rows)

    index = json.loads(
        (run_job({"kind": "neighbors", **spec, "queries": "all"}).folder / "neighbors.json").read_text()
    )
    assert [index["ids"][query].split("/")[0] for query in index["queries"]] == ["test"] * 24

    maps = {"kind": "gradcam", **spec, "targets": "onehot", "images": 3}
    drawn = run_job(maps)
    assert drawn.results["maps"].method["references"] == "12 and 12 images"
    assert all(sample.startswith("test/") for sample in np.load(drawn.folder / "maps.npz")["ids"])
    seen = next(sample for sample in index["ids"] if sample.startswith("train/"))
    assert "memorized" in run_job({**maps, "ids": [seen]}).results["warnings"].text
