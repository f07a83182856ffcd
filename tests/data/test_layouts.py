import json
import os
import pickle
import shutil
from collections import Counter

import numpy as np
import pytest
from scipy.io import savemat

from dcorlab.base.errors import InputError
from dcorlab.data import _checks
from dcorlab.data.catalogue import open_dataset
from dcorlab.data.folders import read_folder
from dcorlab.specs.reading import ReadOptions
from tests.data.fixtures import encoded, held_out_ids, labels_of, pets, picture, write, zipped

PETS = {f"{kind}/{number}.png": kind for kind in ("cat", "dog") for number in range(3)}


def test_class_folders_agree_with_torchvision(tmp_path):
    from torchvision.datasets import ImageFolder

    write(tmp_path, ["b/1.png", "b/deep/2.png", "a/3.png", "a/4.png", "train/5.png"])
    expected = ImageFolder(tmp_path)
    images = read_folder(tmp_path)
    assert images.column().classes == tuple(expected.classes)
    assert images.column().codes.tolist() == expected.targets
    assert all(images.image(at).tobytes() == expected[at][0].tobytes() for at in range(5))


def test_wrapping_folders_and_litter_change_nothing(tmp_path):
    clean = read_folder(write(tmp_path / "clean", pets()))
    litter = {
        "__MACOSX/Pets/cat/._0.png": b"\0\5\26\7",
        "Pets/.DS_Store": b"\0",
        "Pets/Pets v2/cat/._0.png": b"\0\5\26\7",
        "Pets/Pets v2/cat/Thumbs.db": encoded(picture()),
        "Pets/Pets v2/.ipynb_checkpoints/0-checkpoint.png": encoded(picture()),
        "Pets/README.txt": "Our pets",
    }
    messy = read_folder(write(tmp_path / "messy", pets("Pets/Pets v2/") | litter))
    assert labels_of(messy) == PETS
    assert (messy.fingerprint, messy.warnings) == (clean.fingerprint, ())


@pytest.mark.parametrize(
    ("training", "held_out"),
    [
        ("train", ["val"]),
        ("Train", ["Valid", "TEST"]),
        ("seg_train/seg_train", ["seg_test/seg_test"]),
        ("training_set", ["test_set"]),
    ],
)
def test_split_folders(tmp_path, training, held_out):
    for split in (training, *held_out):
        write(tmp_path, pets(f"set/{split}/", each=2))
    images = read_folder(tmp_path)
    assert images.column().classes == ("cat", "dog")
    assert held_out_ids(images) == {sample for sample in images.ids if not sample.startswith(training)}
    assert len(held_out_ids(images)) == 4 * len(held_out)


@pytest.mark.parametrize("classes", [("car", "train"), ("bullet_train", "test_tube")])
def test_a_class_may_sound_like_a_split(tmp_path, classes):
    write(tmp_path, [f"{name}/{number}.png" for name in classes for number in range(2)])
    assert read_folder(tmp_path).column().classes == classes


def test_an_unlabelled_test_folder_is_not_used_as_the_split(tmp_path):
    write(write(tmp_path, pets("train/")), ["test/1.png", "test/2.png"])
    images = read_folder(tmp_path)
    assert labels_of(images)["test/1.png"] is None
    assert {labels_of(images)[sample] for sample in held_out_ids(images)} >= {"cat", "dog"}
    assert images.has_seeded_split and "split not used" in images.facts


def test_a_folder_beside_the_splits_is_named(tmp_path):
    images = read_folder(write(tmp_path, pets("train/") | pets("test/") | pets("extra/")))
    assert len(images) == 12
    assert "extra" in images.facts["left out"]


def test_flat_folder(tmp_path):
    images = read_folder(write(tmp_path, [f"{number}.png" for number in range(10)]))
    assert (len(images), images.labels, images.held_out.sum()) == (10, {}, 2)
    with pytest.raises(InputError, match="no labels"):
        images.column()


def test_clevr4(tmp_path):
    notes = {
        f"CLEVR_new_{number:06d}": {
            "split": "val" if number > 3 else "train",
            "shape": ["cube", "star"][number % 2],
            "texture": ["brick", "zigzag"][number // 3],
            "color": ["red", "blue", "pink"][number % 3],
            "count": [10, 2, 1][number % 3],
        }
        for number in range(6)
    }
    write(tmp_path, [f"clevr_4_10k_v1/images/{name}.png" for name in notes])
    images = read_folder(write(tmp_path, {"clevr_4_10k_v1/clevr_4_annots.json": json.dumps(notes)}))
    assert list(images.labels) == ["shape", "texture", "color", "count"]
    for factor in images.labels:
        assert labels_of(images, factor) == {f"{name}.png": str(notes[name][factor]) for name in notes}
    assert images.column("count").classes == ("1", "2", "10")
    assert held_out_ids(images) == {"CLEVR_new_000004.png", "CLEVR_new_000005.png"}


@pytest.mark.parametrize("name", ["list_attr_celeba.txt", "attributes.txt"])
def test_celeba(tmp_path, name):
    files = [f"00000{number}.jpg" for number in range(1, 6)]
    rows = [f"{file} {1 if at % 2 else -1:2}  1 {1 if at < 3 else -1:2}" for at, file in enumerate(files)]
    write(tmp_path, [f"img_align_celeba/{file}" for file in files])
    images = read_folder(write(tmp_path, {f"Anno/{name}": "\r\n".join(["5", "Bald Young Smiling ", *rows])}))
    assert list(labels_of(images, "Smiling").values()) == ["1", "1", "1", "-1", "-1"]
    assert (list(images.labels), images.has_default_label) == (["bald", "young", "smiling"], False)
    if name == "list_attr_celeba.txt":
        parts = "".join(f"{file} {part}\n" for file, part in zip(files, "00120", strict=True))
        assert held_out_ids(read_folder(write(tmp_path, {"Eval/list_eval_partition.txt": parts}))) == set(
            files[2:4]
        )


def test_tiny_imagenet(tmp_path):
    training = {f"train/{wnid}/images/{wnid}_{n}.JPEG": wnid for wnid in ("n01", "n02") for n in range(2)}
    validation = {"val/images/val_0.JPEG": "n02", "val/images/val_1.JPEG": "n01"}
    folder = write(tmp_path / "tiny-imagenet-200", [*training, *validation, "test/images/test_0.JPEG"])
    annotations = "val_0.JPEG\tn02\t0\t32\t44\t62\nval_1.JPEG\tn01\t52\t55\t57\t59\n"
    write(
        folder,
        {"val/val_annotations.txt": annotations, "train/n01/n01_boxes.txt": "n01_0.JPEG\t0\t1\t2\t3\n"},
    )
    images = read_folder(tmp_path)
    assert labels_of(images) == training | validation
    assert held_out_ids(images) == set(validation)
    assert "test_0.JPEG" in images.facts["left out"]

    write(folder, {"mine.csv": "file,text\nval_0.JPEG,A fish\n"})
    assert "mine.csv" in read_folder(folder).facts["left out"]
    captioned = read_folder(folder, options=ReadOptions(table="mine.csv"))
    assert (labels_of(captioned), captioned.text(4)) == (training | validation, "A fish")


VALIDATION = {f"ILSVRC2012_val_{n:08d}.JPEG": wnid for n, wnid in enumerate(["n03", "n01", "n03", "n02"], 1)}


def test_imagenet_with_kaggles_solution(tmp_path):
    rows = [f"{name[:-5]},{wnid} 85 1 499 272 {wnid} 5 6 7 8 " for name, wnid in reversed(VALIDATION.items())]
    write(tmp_path, {"LOC_val_solution.csv": "\n".join(["ImageId,PredictionString", *rows])})
    assert labels_of(read_folder(write(tmp_path, [f"val/{name}" for name in VALIDATION]))) == VALIDATION


def test_imagenets_devkit_numbers_go_through_meta_mat(tmp_path):
    write(write(tmp_path, list(VALIDATION)), {"data/ILSVRC2012_validation_ground_truth.txt": "1\n3\n1\n2\n"})
    with pytest.raises(InputError, match=r"need the devkit's meta\.mat"):
        read_folder(tmp_path)
    synsets = np.array([(1, "n03"), (2, "n02"), (3, "n01")], dtype=[("ILSVRC2012_ID", "O"), ("WNID", "O")])
    savemat(tmp_path / "data/meta.mat", {"synsets": synsets[:, None]})
    assert labels_of(read_folder(tmp_path)) == VALIDATION


def test_the_made_split_and_samples_are_seeded_and_balanced(tmp_path):
    sizes = {"a": 40, "b": 10, "c": 2, "d": 1}
    images = read_folder(
        write(tmp_path, [f"{kind}/{n:02d}.png" for kind in sizes for n in range(sizes[kind])])
    )
    assert Counter(sample[0] for sample in held_out_ids(images)) == {"a": 8, "b": 2, "c": 1}
    assert held_out_ids(read_folder(tmp_path)) == held_out_ids(images)

    sample = images.sample(13, seed=0)
    assert Counter(name[0] for name in sample.ids) == {"a": 5, "b": 5, "c": 2, "d": 1}
    assert sample.ids[:5] != images.ids[:5]
    assert images.sample(13, seed=0).ids == sample.ids != images.sample(13, seed=1).ids


def test_names_with_spaces_and_accents_in_either_form(tmp_path):
    names = ["caf\u00e9 au lait/a b.PNG", "caf\u00e9 au lait/\u00e9.png", "th\u00e9/1.png", "th\u00e9/2.png"]
    from_a_mac = {name.replace("\u00e9", "e\u0301"): encoded(picture(name)) for name in names}
    clean, mac = read_folder(write(tmp_path / "a", names)), read_folder(write(tmp_path / "b", from_a_mac))
    assert mac.ids == tuple(names)
    assert mac.fingerprint == clean.fingerprint
    assert mac.image(1).tobytes() == clean.image(1).tobytes()


def test_unreadable_images_are_named_and_leave_the_clean_set(tmp_path):
    clean = read_folder(write(tmp_path, pets()))
    jpeg, png = (encoded(picture(size=(200, 200)), format) for format in ("JPEG", "PNG"))
    broken = {
        "cat/cut.jpg": jpeg[:-2000],
        "cat/cut.png": png[:-2000],
        "dog/empty.jpg": b"",
        "fox/x.png": "<p>",
    }
    write(tmp_path, broken)
    (tmp_path / "dog/gone.png").symlink_to("nowhere.png")
    images = read_folder(tmp_path)
    assert images.fingerprint == clean.fingerprint
    assert set(images.unreadable) == {*broken, "dog/gone.png"}
    assert images.warnings[0].startswith("Left out 5 unreadable images")
    assert all(name in images.warnings[0] for name in images.unreadable)


def test_each_version_of_a_file_is_decoded_once_and_moves_the_fingerprint(tmp_path, monkeypatch):
    folder, cache = write(tmp_path / "pets", pets()), tmp_path / "cache"
    file = write(folder, {"cat/0.png": encoded(picture("old"), "BMP")}) / "cat/0.png"
    first = open_dataset("pets", folder, cache)
    decoded, check = [], _checks._check
    monkeypatch.setattr(_checks, "_check", lambda *given: decoded.append(given[1]) or check(*given))
    assert open_dataset("pets", folder, cache).fingerprint == first.fingerprint
    assert decoded == []

    before = file.stat()
    while file.stat().st_ctime_ns == before.st_ctime_ns:  # the clock may tick only every few milliseconds
        file.write_bytes(encoded(picture("new"), "BMP"))
        os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert file.stat().st_size == before.st_size
    changed = open_dataset("pets", folder, cache)
    assert changed.fingerprint != first.fingerprint
    assert decoded == ["cat/0.png"]
    assert read_folder(shutil.copytree(folder, tmp_path / "copy")).fingerprint == changed.fingerprint
    assert pickle.loads(pickle.dumps(changed)).image(0).tobytes() == picture("new").tobytes()


def test_a_preview_says_what_it_has_not_checked(tmp_path):
    images = read_folder(write(tmp_path, pets() | {"cat/bad.png": b""}), check_seconds=0)
    assert (len(images), "7 images" in images.facts["not checked yet"]) == (7, True)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({".DS_Store": b""}, "'mine' has no images: it is empty"),
        ({"photos.zip": b"PK"}, "only other files, such as 'photos.zip'"),
        (pets(each=1), "has 2 readable images; at least 4"),
        (pets(each=2) | {"cat/0.png": b""}, "has 3 readable images.*cat/0.png"),
    ],
)
def test_too_few_images(tmp_path, files, message):
    with pytest.raises(InputError, match=message):
        open_dataset("mine", write(tmp_path / "mine", files), tmp_path / "cache")


def test_an_archive_opens_in_place_of_its_folder(tmp_path):
    archive = write(tmp_path, {"pets.zip": zipped(pets("Pets/"))}) / "pets.zip"
    assert labels_of(open_dataset("pets", archive, tmp_path / "cache")) == PETS
    archive.write_bytes(zipped(pets(each=2)))
    assert len(open_dataset("pets", archive, tmp_path / "cache")) == 4


def test_an_unknown_name_gets_the_nearest(tmp_path):
    with pytest.raises(InputError, match=r"Unknown dataset 'shape4'.*Did you mean 'shapes4'"):
        open_dataset("shape4", None, tmp_path)


def test_links_are_followed_only_within_the_roots(tmp_path):
    root, outside = (
        write(tmp_path / "root", pets("pets/") | pets("more/")),
        write(tmp_path / "outside", pets()),
    )
    (root / "pets/puppy").symlink_to(root / "more/dog")
    (root / "pets/cat/loop").symlink_to(root / "pets")
    assert len(read_folder(root / "pets", roots=[root])) == 9
    (root / "pets/cat/9.png").symlink_to(outside / "cat/0.png")
    with pytest.raises(InputError, match=r"'cat/9\.png' is a link that leads outside"):
        read_folder(root / "pets", roots=[root])
    assert len(read_folder(root / "pets")) == 10


@pytest.mark.parametrize(("variable", "enough"), [("DCORLAB_MAX_FILES", 8), ("DCORLAB_MAX_PIXELS", 96)])
def test_limits_name_their_setting(tmp_path, monkeypatch, variable, enough):
    monkeypatch.setenv(variable, str(enough))
    assert len(read_folder(write(tmp_path, pets()))) == 6
    for value in (str(enough - 1), "many"):
        monkeypatch.setenv(variable, value)
        with pytest.raises(InputError, match=variable):
            read_folder(tmp_path)


@pytest.mark.parametrize("side", [11_000, 60_000])
@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_a_huge_image_is_refused_by_its_header(tmp_path, side):
    write(tmp_path, pets() | {"cat/huge.pgm": f"P5 {side} {side} 255 "})
    with pytest.raises(InputError, match=r"'cat/huge\.pgm' is past the limit of 120,000,000 pixels"):
        read_folder(tmp_path)
