import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from dcorlab.base.errors import InputError
from dcorlab.data.folders import read_folder
from dcorlab.data.images.decoding import central_part, read_image, thumbnail
from dcorlab.data.previews import thumbnail_of
from tests.data.fixtures import encoded, pets, picture, said, write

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


def packed_twelve_bits(values):
    """A TIFF that declares 12 bits. Pillow cannot write one, so an 8-bit file of equal size is relabelled."""
    bits = np.unpackbits(values.astype(">u2").view(np.uint8).reshape(-1, 2), axis=1)[:, 4:]
    content = encoded(Image.fromarray(np.packbits(bits).reshape(len(values), -1)), "TIFF")
    width = values.shape[1]
    for tag, kind, old, new in [(256, 4, width * 3 // 2, width), (258, 3, 8, 12)]:
        content = content.replace(*(struct.pack("<HHII", tag, kind, 1, value) for value in (old, new)))
    return content


def white_is_zero(values):
    entry = (struct.pack("<HHII", 262, 3, 1, value) for value in (1, 0))
    return encoded(Image.fromarray(values), "TIFF").replace(*entry)


RAMP = np.linspace(0, 255, 96).round().reshape(8, 12)
DEEP = {
    "12-in-16.png": encoded(Image.fromarray(np.rint(RAMP * 4095 / 255).astype("u2"))),
    "10-in-16.tif": encoded(Image.fromarray(np.rint(RAMP * 1023 / 255).astype("u2")), "TIFF"),
    "8-in-16.png": encoded(Image.fromarray(RAMP.astype("u2"))),
    "offset.png": encoded(Image.fromarray((32_000 + 4 * RAMP).astype("u2"))),
    "faint.tif": encoded(Image.fromarray((RAMP * 1e-7).astype("f4")), "TIFF"),
    "packed.tif": packed_twelve_bits(np.rint(RAMP * 4095 / 255)),
    "inverted-8.tif": white_is_zero((255 - RAMP).astype("u1")),
    "inverted-16.tif": white_is_zero((257 * (255 - RAMP)).astype("u2")),
    "inverted-float.tif": white_is_zero((1 - RAMP / 255).astype("f4")),
    "bad-exif.png": encoded(Image.fromarray(RAMP.astype("u1")), exif=b"Exif\0\0not a TIFF header"),
}


@pytest.mark.parametrize("name", DEEP)
def test_black_and_white_are_found(tmp_path, name):
    images = read_folder(write(tmp_path, pets() | {f"cat/{name}": DEEP[name]}))
    np.testing.assert_array_equal(np.asarray(images.image(images.ids.index(f"cat/{name}")))[..., 0], RAMP)


def png_of_16_bits(values):
    """Pillow cannot write colour of 16 bits. Each row is stored as its difference from the one above."""
    rows = values.astype(">u2").view("u1").reshape(len(values), -1)
    filtered = np.c_[np.full(len(rows), 2, "u1"), np.diff(rows, axis=0, prepend=np.zeros_like(rows[:1]))]
    header = struct.pack(">IIBBBBB", *values.shape[1::-1], 16, {3: 2, 4: 6}[values.shape[2]], 0, 0, 0)
    chunks = [b"IHDR" + header, b"IDAT" + zlib.compress(filtered.tobytes()), b"IEND"]
    framed = (
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks
    )
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


def tiff_of_16_bits(values, order, is_compressed):
    content = values.astype(f"{order}u2").tobytes()
    content = zlib.compress(content) if is_compressed else content
    tags = {256: values.shape[1], 257: len(values), 258: 16, 259: 8 if is_compressed else 1, 262: 2, 273: 110}
    tags |= {277: 3, 279: len(content)}
    entries = b"".join(struct.pack(f"{order}HHIHxx", tag, 3, 1, value) for tag, value in tags.items())
    return (
        (b"II" if order == "<" else b"MM")
        + struct.pack(f"{order}HIH", 42, 8, 8)
        + entries
        + bytes(4)
        + content
    )


DEEP_COLOUR = {
    "png": png_of_16_bits,
    "alpha.png": lambda values: png_of_16_bits(np.dstack([values, np.full(values.shape[:2], 65535)])),
    "tif": lambda values: tiff_of_16_bits(values, "<", False),
    "big-endian.tif": lambda values: tiff_of_16_bits(values, ">", False),
    "deflated.tif": lambda values: tiff_of_16_bits(values, ">", True),
    "ppm": lambda values: b"P6 12 8 65535 " + values.astype(">u2").tobytes(),
}


@pytest.mark.parametrize("bits", [12, 16])
@pytest.mark.parametrize("suffix", DEEP_COLOUR)
def test_colour_of_12_or_16_bits_in_files_of_16(tmp_path, suffix, bits):
    content = DEEP_COLOUR[suffix](np.rint(np.asarray(COLOUR) / 255 * (2**bits - 1)))
    images = read_folder(write(tmp_path, {f"{number}.{suffix}": content for number in range(4)}))
    np.testing.assert_array_equal(images.image(0), COLOUR)
    assert images.warnings == ()


def test_one_white_holds_for_a_whole_set_and_is_part_of_its_fingerprint(tmp_path):
    files = {
        f"{top}.png": encoded(Image.fromarray(np.array([[0, top]], "u2"))) for top in (1365, 2730, 4095, 819)
    }
    images = read_folder(write(tmp_path, files))
    assert [images.image(at).getpixel((1, 0))[0] for at in range(4)] == [85, 170, 255, 51]
    assert "4,095 white" in images.facts["levels"]

    mixed = read_folder(write(tmp_path, {"full.png": SAVED["16.png"][0]}))
    assert "Nearly blank" in said(mixed)
    assert mixed.select(range(4)).content_fingerprint("image") != images.content_fingerprint("image")


def test_a_nearly_black_picture_of_8_bits_is_named(tmp_path):
    mask = encoded(Image.fromarray((RAMP > 99).astype("u1")))
    assert "cat/mask.png" in said(read_folder(write(tmp_path, pets() | {"cat/mask.png": mask})))


def test_a_picture_that_changes_after_opening_is_not_read_as_the_old_one(tmp_path):
    images = read_folder(write(tmp_path, pets()))
    write(tmp_path, pets() | {"cat/0.png": encoded(picture("new"))})
    with pytest.raises(InputError, match=r"'cat/0\.png': it has changed"):
        images.image(0)
    assert images.image(1).tobytes() == picture("cat/1.png").tobytes()


@pytest.mark.parametrize("format", ["TIFF", "PNG"])
def test_a_reduced_thumbnail_is_upright_and_true(tmp_path, format):
    scene = picture(size=(3, 2)).resize((600, 400), Image.Resampling.BILINEAR)
    exif = Image.Exif()
    exif[0x0112] = 6
    content = encoded(scene.transpose(Image.Transpose.ROTATE_90), format, exif=exif)
    small = Image.open(io.BytesIO(thumbnail_of(read_folder(write(tmp_path, pets() | {"a": content})), 0, 30)))
    np.testing.assert_allclose(np.asarray(small, dtype=float), scene.resize((30, 20)), atol=14)


def test_a_thin_strip_keeps_its_centre():
    strip = picture(size=(10_000, 1))
    assert central_part(strip).tobytes() == strip.crop((4992, 0, 5008, 1)).tobytes()
    assert central_part(COLOUR) is COLOUR


@pytest.mark.parametrize("kept", [0, 60, 300])
def test_a_cut_pixel_cache_is_rebuilt(tmp_path, kept):
    from dcorlab.data.images.pixels import View, resident_pixels

    images = read_folder(write(tmp_path / "pets", pets()))
    resident_pixels(images, View(8), 0, tmp_path)
    (file,) = tmp_path.glob("pixels/*.npy")
    whole = file.read_bytes()
    file.write_bytes(whole[:kept])
    pixels = resident_pixels(images, View(8), 0, tmp_path)
    np.testing.assert_array_equal(pixels[0], np.asarray(picture("cat/0.png"))[:, 2:10])
    assert file.read_bytes() == whole


@pytest.mark.parametrize("format", ["TIFF", "GIF"])
def test_further_pages_are_left_out(tmp_path, format):
    stack = encoded(GREY, format, save_all=True, append_images=[picture("next").convert("L")])
    images = read_folder(write(tmp_path, pets() | {"cat/-": stack}))
    assert images.facts["first frame or page only"] == "'cat/-'"
    assert images.image(0).tobytes() == GREY.convert("RGB").tobytes()
