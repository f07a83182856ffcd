import gzip
import tarfile
import zipfile

import pytest

from dcorlab.base.errors import InputError
from dcorlab.data.archives import unpack
from dcorlab.data.limits import Limits
from tests.data.fixtures import pets, tarred, write, zipped

PETS = pets()


def unpacked(tmp_path, archive, **limits):
    folder = tmp_path / "work" / "out"
    unpack(write(tmp_path, {"archive": archive}) / "archive", folder, Limits(**limits))
    return {str(file.relative_to(folder)): file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def special(name, type, target=""):
    entry = tarfile.TarInfo(name)
    entry.type, entry.linkname = type, target
    return entry


def zipped_link():
    entry = zipfile.ZipInfo("cat/link.png")
    entry.external_attr = 0o120777 << 16
    return zipped({entry: "../../../archive"})


ORDINARY = {
    "zip": zipped(PETS | {"cat/": b"", "__MACOSX/cat/._0.png": b"x", ".DS_Store": b"x"}),
    "zip with backslashes": zipped({path.replace("/", "\\"): content for path, content in PETS.items()}),
    "tar": tarred(pets("./"), "w", [special(".", tarfile.DIRTYPE)]),
    **{f"tar.{compression}": tarred(PETS, f"w:{compression}") for compression in ("gz", "bz2", "xz")},
}


@pytest.mark.parametrize("kind", ORDINARY)
def test_ordinary_archives(tmp_path, kind):
    assert unpacked(tmp_path, ORDINARY[kind]) == PETS


def test_accents_with_and_without_the_zips_utf8_mark(tmp_path):
    unmarked = zipped({"cafXX.png": b"1", "thé.png": b"2"}).replace(b"cafXX", "café".encode())
    assert unpacked(tmp_path, unmarked) == {"café.png": b"1", "thé.png": b"2"}


def test_a_hard_link_gives_a_copy(tmp_path):
    archive = tarred(PETS, extra=[special("dog/9.png", tarfile.LNKTYPE, "cat/0.png")])
    assert unpacked(tmp_path, archive)["dog/9.png"] == PETS["cat/0.png"]


WHOLE_TAR = tarred(PETS, "w")
REFUSED = {
    "zip climbing out": (zipped(PETS | {"../escaped": b"x"}), "points outside"),
    "zip climbing out on Windows": (zipped(PETS | {"cat\\..\\..\\escaped": b"x"}), "points outside"),
    "tar climbing out": (tarred(PETS | {"cat/../../escaped": b"x"}), "points outside"),
    "hard link out": (tarred(PETS, extra=[special("x", tarfile.LNKTYPE, "../../archive")]), "points outside"),
    "symbolic link": (tarred(PETS, extra=[special("up", tarfile.SYMTYPE, "..")]), "'up' is a link"),
    "symbolic link in a zip": (zipped_link(), "is a link"),
    "pipe": (tarred(PETS, extra=[special("pipe.png", tarfile.FIFOTYPE)]), "a link or a device"),
    "twice": (tarred(PETS | {"./cat/0.png": b"x"}), "'0.png' twice"),
    "deep": (zipped({"a/" * 50 + "b": b"x"}), "folders deep"),
    "long header": (tarred({"a" * 2**21: b"x"}), "header is over"),
    "old code page": (zipped({"cafX.png": b"1"}).replace(b"cafX", "café".encode("cp850")), "not UTF-8"),
    "no archive": (b"<html>Not found</html>", "not a zip or tar"),
    "cut zip": (zipped(PETS)[:-30], "cut short"),
    "cut tar.gz": (tarred(PETS)[:-300], "cut short"),
    "tar cut between files": (WHOLE_TAR[:4096], "cut short"),
    "tar with a damaged header": (gzip.compress(WHOLE_TAR.replace(b"dog/1", b"dog/X")), "damaged"),
    "wrong checksum": (tarred(PETS)[:-8] + bytes(8), "CRC"),
}


@pytest.mark.parametrize("kind", REFUSED)
def test_a_refusal_leaves_nothing(tmp_path, kind):
    archive, message = REFUSED[kind]
    with pytest.raises(InputError, match=message):
        unpacked(tmp_path, archive)
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["archive", "work"]


@pytest.mark.parametrize("pack", [zipped, tarred])
def test_absolute_paths_are_refused(tmp_path, pack):
    with pytest.raises(InputError, match="points outside"):
        unpacked(tmp_path, pack({str(tmp_path / "escaped"): b"x"}))
    assert not (tmp_path / "escaped").exists()


@pytest.mark.parametrize("pack", [zipped, tarred])
@pytest.mark.parametrize(
    ("limit", "enough"), [("files", 6), ("unpacked_bytes", sum(map(len, PETS.values())))]
)
def test_limits(tmp_path, pack, limit, enough):
    with pytest.raises(InputError, match=f"DCORLAB_MAX_{limit.upper()}"):
        unpacked(tmp_path, pack(PETS), **{limit: enough - 1})
    assert unpacked(tmp_path, pack(PETS), **{limit: enough}) == PETS
