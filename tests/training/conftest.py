import pytest

from dcorlab.data.shapes4 import shapes4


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
