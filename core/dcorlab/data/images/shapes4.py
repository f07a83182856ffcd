"""The built-in images: identical objects whose shape, texture, colour and count are independent.

Each image is drawn on demand from its own seed, so the set opens at once and takes no space.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np
from PIL import Image

from dcorlab.data.samples import LabelColumn, Samples

# Part of every fingerprint: raise it with any change to the pixels.
_DRAWING_VERSION = 1

# A function of an object's own coordinates, in which it spans the unit disc.
_Field = Callable[[np.ndarray, np.ndarray], np.ndarray]


def _polygon(sides: int) -> _Field:
    normals = [(np.cos(angle), np.sin(angle)) for angle in np.arange(sides) * 2 * np.pi / sides]
    apothem = np.cos(np.pi / sides)
    return lambda x, y: np.all([float(c) * x + float(s) * y < apothem for c, s in normals], axis=0)


def _star(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    from_tip = np.abs(np.arctan2(y, x) % (2 * np.pi / 5) - np.pi / 5)
    return np.hypot(x, y) * (np.cos(from_tip) + 2.2 * np.sin(from_tip)) < 1.05


def _cross(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    return (np.maximum(abs(x), abs(y)) < 0.95) & (np.minimum(abs(x), abs(y)) < 0.28)


# Where the object is.
_SHAPES: dict[str, _Field] = {
    "circle": lambda x, y: np.hypot(x, y) < 0.9,
    "triangle": _polygon(3),
    "square": _polygon(4),
    "cross": _cross,
    "ring": lambda x, y: abs(np.hypot(x, y) - 0.72) < 0.23,
    "bar": lambda x, y: (abs(x) < 0.95) & (abs(y) < 0.3),
    "star": _star,
    "crescent": lambda x, y: (np.hypot(x, y) < 0.95) & (np.hypot(x - 0.55, y) > 0.75),
    "dome": lambda x, y: (np.hypot(x, y + 0.3) < 0.95) & (y > -0.3),
    "hourglass": lambda x, y: (abs(y) < abs(x) * 0.8 + 0.08) & (abs(x) < 0.75),
}

# How much of the object's colour is shaded away, from 0 to 1.
_TEXTURES: dict[str, _Field] = {
    "plain": lambda x, y: np.full_like(x, 0.3),
    "stripes": lambda x, y: np.sin(12 * (x + y) / 2**0.5) > 0,
    "checks": lambda x, y: np.sin(6 * x) * np.sin(6 * y) > 0,
    "dots": lambda x, y: np.cos(10 * x) + np.cos(10 * y) > 0.6,
    "halves": lambda x, y: x > 0,
    "ripples": lambda x, y: np.cos(12 * np.hypot(x, y)) > 0,
    "grid": lambda x, y: np.maximum(np.cos(12 * x), np.cos(12 * y)) > 0.6,
    "spokes": lambda x, y: np.sin(8 * np.arctan2(y, x)) > 0,
    "waves": lambda x, y: np.sin(8 * x + 2 * np.sin(8 * y)) > 0,
    "fade": lambda x, y: np.clip(0.5 + 0.7 * x, 0, 1),
}

_COLORS = {
    "red": (240, 60, 60),
    "green": (60, 220, 80),
    "blue": (80, 120, 255),
    "yellow": (240, 225, 60),
    "magenta": (230, 80, 230),
    "cyan": (60, 220, 230),
    "orange": (255, 150, 40),
    "white": (235, 235, 235),
    "violet": (160, 100, 255),
    "pink": (255, 165, 185),
}
_SHADE_DEPTH = 0.5


@dataclass(frozen=True)
class _Drawing:
    """One size of the set, and the source of its pixels."""

    training: int
    held_out: int
    pixels: int
    grid: int  # cells a side; an object takes one
    values: int  # of shape, texture and colour
    counts: int
    supersampling: int

    def read(self, position: int) -> Image.Image:
        shape, texture, color, extra_objects = _factors(self)[position]
        random = np.random.default_rng([self.pixels, position])
        cell = self.pixels // self.grid
        cells = random.permutation(self.grid**2)[: extra_objects + 1]
        x, y = self._object_coordinates(len(cells), random)

        inside = list(_SHAPES.values())[shape](x, y).astype(np.float32)
        lit = inside * (1 - _SHADE_DEPTH * list(_TEXTURES.values())[texture](x, y)).astype(np.float32)
        layers = np.zeros((2, self.grid**2, cell, cell), dtype=np.float32)
        layers[:, cells] = np.stack([inside, lit]).mean(axis=2)
        tiled = layers.reshape(2, self.grid, self.grid, cell, cell).swapaxes(2, 3)
        coverage, brightness = tiled.reshape(2, self.pixels, self.pixels, 1)

        background = random.uniform(10, 45)
        picture = background * (1 - coverage) + brightness * np.float32(list(_COLORS.values())[color])
        return Image.fromarray(picture.round().astype(np.uint8))

    def version(self, position: int) -> str:
        return f"shapes4 {_DRAWING_VERSION} {self.pixels} {position}"

    def _object_coordinates(self, count: int, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Each object's turned, scaled and shifted frame over its cell: [count, subpixels, cell, cell]."""
        cell, fine = self.pixels // self.grid, self.supersampling
        axis = ((np.arange(cell * fine, dtype=np.float32) + 0.5) / (cell * fine) * 2 - 1).reshape(cell, fine)
        across = np.tile(axis.T, (fine, 1))[:, None, :]
        down = np.repeat(axis.T, fine, axis=0)[:, :, None]

        turn, size, shift_x, shift_y = random.random((4, count, 1, 1, 1), dtype=np.float32)
        radius = 0.8 + 0.15 * size
        across = (across - (1 - radius) * (2 * shift_x - 1)) / radius
        down = (down - (1 - radius) * (2 * shift_y - 1)) / radius
        cos, sin = np.cos(2 * np.pi * turn), np.sin(2 * np.pi * turn)
        return cos * across + sin * down, cos * down - sin * across


_SIZES = {
    "shapes4": _Drawing(8_000, 2_000, pixels=32, grid=2, values=6, counts=4, supersampling=3),
    "shapes4-large": _Drawing(50_000, 10_000, pixels=96, grid=4, values=10, counts=10, supersampling=2),
}


@cache
def _factors(drawing: _Drawing) -> np.ndarray:
    """[n, 4] class numbers of shape, texture, colour and count."""
    sizes = [drawing.values] * 3 + [drawing.counts]
    return np.random.default_rng(drawing.pixels).integers(
        sizes, size=(drawing.training + drawing.held_out, 4)
    )


def shapes4(name: str = "shapes4") -> Samples:
    """`shapes4` (10,000 images of 32 px) or `shapes4-large` (60,000 of 96 px)."""
    drawing = _SIZES[name]
    factors = _factors(drawing)
    classes = {
        "shape": tuple(_SHAPES)[: drawing.values],
        "texture": tuple(_TEXTURES)[: drawing.values],
        "color": tuple(_COLORS)[: drawing.values],
        "count": tuple(str(count + 1) for count in range(drawing.counts)),
    }
    positions = np.arange(len(factors))
    return Samples(
        name=name,
        ids=tuple(f"{position:05d}" for position in range(len(factors))),
        labels={
            column: LabelColumn(names, codes.copy())
            for (column, names), codes in zip(classes.items(), factors.T, strict=True)
        },
        held_out=positions >= drawing.training,
        source=drawing,
        positions=positions,
    )
