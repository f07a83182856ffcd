"""Tables as LibreOffice Calc really saves them, in a locale with decimal points and in one with commas."""

import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest

from dcorlab.data.embeddings import read_embeddings
from dcorlab.data.folders import read_folder
from dcorlab.specs.reading import ReadOptions
from tests.data.fixtures import labels_of, workbook, write

pytestmark = pytest.mark.slow

VALUES = np.array([[0.5, -1.25, 3], [1200.5, 0, 1e-25], [2, 0.125, -7.5], [4.5, 8, 1]])
FILES = ["007.png", "008.png", "009.png", "010.png"]
LABELS = ["café", "dog; old", "café", None]
TEXTS = ["Dull; slow, long", 'A "gem"', "Two\nlines", "3,5"]
BOOKS = {
    "embeddings": pd.DataFrame(VALUES).add_prefix("e").assign(id=FILES, label=LABELS),
    "labels": pd.DataFrame({"image": [7, 8, 9, 10], "label": LABELS, "size": [1.5, 2, 1.5, 10.25]}),
    "texts": pd.DataFrame({"text": TEXTS, "label": LABELS, "stars": [1.5, 2, 1.5, 4]}),
}
SETTINGS = """<oor:items xmlns:oor="http://openoffice.org/2001/registry">
<item oor:path="/org.openoffice.Setup/L10N">
<prop oor:name="ooSetupSystemLocale"><value>{}</value></prop></item>
</oor:items>"""
# The filter's options are the separator, the quotation mark and UTF-8. Each form shows how 1200.5 comes out.
FORMS = {
    "English": ("en-US", "csv:Text - txt - csv (StarCalc):44,34,76", b"\n1200.5,0,"),
    "German": ("de-DE", "csv:Text - txt - csv (StarCalc):59,34,76", b"\n1200,5;0;"),
    "French, with commas between cells": (
        "fr-FR",
        "csv:Text - txt - csv (StarCalc):44,34,76",
        b'\n"1200,5",0,',
    ),
}


def convert(folder, locale, target):
    soffice = shutil.which("soffice")
    assert soffice, "Install LibreOffice Calc: apt-get install --no-install-recommends libreoffice-calc-nogui"
    write(folder, {"profile/user/registrymodifications.xcu": SETTINGS.format(locale)})
    books = write(folder / "in", {f"{name}.xlsx": workbook(data=frame) for name, frame in BOOKS.items()})
    profile = f"-env:UserInstallation={(folder / 'profile').as_uri()}"
    command = [soffice, profile, "--headless", "--convert-to", target, "--outdir", folder, *books.iterdir()]
    subprocess.run(command, check=True, capture_output=True, timeout=240)


def check_datasets(folder, suffix):
    shutil.copy(folder / f"labels.{suffix}", write(folder / "pictures", FILES))
    images = read_folder(folder / "pictures", options=ReadOptions(quantities=["size"]))
    assert (list(labels_of(images, "label").values()), images.warnings) == (LABELS, ())
    assert images.target("size").tolist() == [1.5, 2, 1.5, 10.25]
    texts = read_folder(folder / f"texts.{suffix}")
    assert ([texts.text(at) for at in range(4)], list(labels_of(texts).values())) == (TEXTS, LABELS)


@pytest.mark.parametrize("form", FORMS)
def test_csv(tmp_path, form):
    locale, target, spelling = FORMS[form]
    convert(tmp_path, locale, target)
    assert spelling in (tmp_path / "embeddings.csv").read_bytes()
    embeddings = read_embeddings(tmp_path / "embeddings.csv")
    np.testing.assert_array_equal(embeddings.values, VALUES)
    assert embeddings.ids == tuple(FILES)
    check_datasets(tmp_path, "csv")


@pytest.mark.parametrize("suffix", ["ods", "xls"])
def test_spreadsheets(tmp_path, suffix):
    convert(tmp_path, "de-DE", suffix)
    check_datasets(tmp_path, suffix)
