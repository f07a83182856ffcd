import colorsys
import itertools
import pickle

import numpy as np
import pytest
from scipy.stats import chi2_contingency, contingency

from dcorlab.data.images.shapes4 import shapes4


@pytest.mark.parametrize(
    ("name", "sizes", "classes"),
    [("shapes4", [8000, 2000], [6, 6, 6, 4]), ("shapes4-large", [50_000, 10_000], [10, 10, 10, 10])],
)
def test_the_factors_are_independent(name, sizes, classes):
    images = shapes4(name)
    assert [len(part) for part in images.split()] == sizes
    assert list(images.labels) == ["shape", "texture", "color", "count"]
    assert [len(column.classes) for column in images.labels.values()] == classes
    for first, second in itertools.combinations(images.labels.values(), 2):
        assert chi2_contingency(contingency.crosstab(first.codes, second.codes).count).pvalue > 0.001


@pytest.mark.parametrize(("name", "grid"), [("shapes4", 2), ("shapes4-large", 4)])
def test_the_count_label_is_the_number_of_objects(name, grid):
    images = shapes4(name)
    count = images.column("count")
    for index in range(100):
        brightness = np.asarray(images.image(index)).max(axis=2)
        cells = brightness.reshape(grid, -1, grid, len(brightness) // grid).max(axis=(1, 3))
        assert (cells > 60).sum() == int(count.classes[count.codes[index]])


def test_the_colour_label_is_the_objects_hue():
    degrees = {"red": 0, "yellow": 60, "green": 120, "cyan": 180, "blue": 240, "magenta": 300}
    images = shapes4()
    color = images.column("color")
    for index in range(100):
        hue = 360 * colorsys.rgb_to_hsv(*np.asarray(images.image(index)).mean(axis=(0, 1)))[0]
        assert abs((hue - degrees[color.classes[color.codes[index]]] + 180) % 360 - 180) < 20


def test_an_image_depends_on_its_position_alone():
    images = shapes4()
    elsewhere = pickle.loads(pickle.dumps(shapes4().select([9000, 7])))
    assert elsewhere.image(1).tobytes() == images.image(7).tobytes()
    assert len({images.image(index).tobytes() for index in range(200)}) == 200
