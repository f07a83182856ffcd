import io

import numpy as np
import pytest
from PIL import Image

from dcorlab.base.errors import InputError
from dcorlab.data.folders import read_folder
from dcorlab.data.images.decoding import read_image, thumbnail
from tests.data.fixtures import encoded, pets, picture, write

COLOUR = picture()
GREY = COLOUR.convert("L")
PALETTE = COLOUR.quantize(256)
SIXTEEN_BITS = np.asarray(GREY).astype(np.uint16) * 257


def rotated(format, **options):
    """As a camera on its side stores it: turned anticlockwise, with a note to turn it back."""
    exif = Image.Exif()
    exif[0x0112] = 6
    return encoded(COLOUR.transpose(Image.Transpose.ROTATE_90), format, exif=exif, **options)


SAVED = {
    "upper.PNG": (encoded(COLOUR), COLOUR),
    "png-as.jpg": (encoded(COLOUR), COLOUR),
    "no-extension": (encoded(COLOUR), COLOUR),
    "image.dat": (encoded(COLOUR, "BMP"), COLOUR),
    "a.webp": (encoded(COLOUR, "WEBP", lossless=True), COLOUR),
    "a.tiff": (encoded(COLOUR, "TIFF", compression="tiff_lzw"), COLOUR),
    "grey.png": (encoded(GREY), GREY),
    "grey-alpha.png": (encoded(GREY.convert("LA")), GREY),
    "palette.png": (encoded(PALETTE), PALETTE),
    "palette.gif": (encoded(PALETTE, "GIF"), PALETTE),
    "alpha.png": (encoded(COLOUR.convert("RGBA")), COLOUR),
    "cmyk.tif": (encoded(COLOUR.convert("CMYK"), "TIFF"), COLOUR),
    "16.png": (encoded(Image.fromarray(SIXTEEN_BITS)), GREY),
    "16.tif": (encoded(Image.fromarray(SIXTEEN_BITS), "TIFF"), GREY),
    "16-big-endian.tif": (encoded(Image.fromarray(SIXTEEN_BITS.astype(">u2")), "TIFF"), GREY),
    "16.pgm": (encoded(Image.fromarray(SIXTEEN_BITS), "PPM"), GREY),
    "float.tif": (encoded(Image.fromarray(np.asarray(GREY, dtype=np.float32) / 255), "TIFF"), GREY),
    "rotated.png": (rotated("PNG"), COLOUR),
    "rotated.webp": (rotated("WEBP", lossless=True), COLOUR),
    "rotated.tif": (rotated("TIFF"), COLOUR),
}


@pytest.mark.parametrize("name", SAVED)
def test_lossless_forms_give_the_clean_pixels(tmp_path, name):
    content, clean = SAVED[name]
    images = read_folder(write(tmp_path, pets() | {f"cat/{name}": content}))
    image = images.image(images.ids.index(f"cat/{name}"))
    assert image.mode == "RGB"
    np.testing.assert_array_equal(image, clean.convert("RGB"))


@pytest.mark.parametrize(
    "content",
    [rotated("JPEG", quality=100, subsampling=0), encoded(COLOUR.convert("CMYK"), "JPEG", quality=100)],
    ids=["rotated", "cmyk"],
)
def test_jpeg_forms_come_close(tmp_path, content):
    image = read_image(write(tmp_path, {"a.jpg": content}) / "a.jpg")
    np.testing.assert_allclose(np.asarray(image, dtype=float), np.asarray(COLOUR), atol=6)


def test_transparency_shows_white_not_the_hidden_colour(tmp_path):
    pixels = np.array([[[9, 9, 9, 0], [0, 0, 0, 51], [200, 0, 0, 255]]], dtype=np.uint8)
    image = read_image(write(tmp_path, {"a.png": encoded(Image.fromarray(pixels))}) / "a.png")
    assert np.asarray(image).tolist() == [[[255, 255, 255], [204, 204, 204], [200, 0, 0]]]


def test_floats_with_no_known_white_are_refused(tmp_path):
    content = encoded(Image.fromarray(np.array([[0, 731.5]], dtype=np.float32)), "TIFF")
    with pytest.raises(InputError, match=r"'a\.tif'.*outside 0 to 1"):
        read_image(write(tmp_path, {"a.tif": content}) / "a.tif")


@pytest.mark.parametrize(
    ("size", "expected"), [((12, 8), (60, 40)), ((300, 600), (30, 60)), ((900, 1), (60, 1))]
)
def test_thumbnails_keep_their_shape(size, expected):
    assert Image.open(io.BytesIO(thumbnail(picture(size=size), 60))).size == expected
