import csv

import pytest

from dcorlab.data.images.shapes4 import shapes4


@pytest.fixture(scope="session")
def small_folder(tmp_path_factory):
    """64 training and 24 held-out drawn images, in class folders by shape."""
    folder = tmp_path_factory.mktemp("drawn")
    images = shapes4()
    shapes = images.column("shape")
    for index in range(88):
        file = (
            folder
            / ("train" if index < 64 else "test")
            / shapes.classes[shapes.codes[index]]
            / f"{index}.png"
        )
        file.parent.mkdir(parents=True, exist_ok=True)
        images.image(index).save(file)
    return folder


@pytest.fixture
def small_spec(small_folder):
    """A `train` spec that runs in a moment."""
    return {
        "kind": "train",
        "dataset": str(small_folder),
        "model": "convnet4:random",
        "device": "cpu",
        "epochs": 2,
        "batch_size": 16,
        "predictor_hidden": 4,
    }


@pytest.fixture(scope="session")
def drawn_folder(tmp_path_factory):
    """96 training and 40 held-out images, with a table in which every eighth has no shape."""
    folder, images = tmp_path_factory.mktemp("drawn"), shapes4()
    with (folder / "labels.csv").open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow(["file", "split", "color", "shape"])
        for index in range(136):
            images.image(index).save(folder / f"{index:03d}.png")
            color, shape = (
                images.labels[n].classes[images.labels[n].codes[index]] for n in ("color", "shape")
            )
            table.writerow(
                [f"{index:03d}.png", "train" if index < 96 else "test", color, shape if index % 8 else ""]
            )
    return folder


@pytest.fixture(scope="session")
def robustness(drawn_folder):
    return {
        "kind": "robustness",
        "dataset": str(drawn_folder),
        "label": "color",
        "model": "convnet4:random",
        "device": "cpu",
        "image_size": 16,
        "epochs": 1,
        "batch_size": 32,
        "dcor_weight": 1.0,
        "epsilons": [0.1],
        "pgd_steps": 1,
        "attack_samples": 8,
    }


@pytest.fixture(scope="session")
def disentangle(drawn_folder):
    return {
        "kind": "disentangle",
        "preset": "shapes4-disentangle",
        "dataset": str(drawn_folder),
        "device": "cpu",
        "image_size": 16,
        "epochs": 1,
        "judge_epochs": 1,
    }
