import io
import shutil
import tarfile
import unicodedata
import zipfile

import numpy as np
import pytest
import torch
from helpers import CLASSES, picture, save, write_classes

from nas import DataOptions, UserError, api
from nas.data.dataset import load
from nas.data.discovery import discover
from nas.data.pictures.pixels import Shape
from nas.data.sources import archives
from nas.data.sources.arrays import read_arrays
from nas.data.sources.readers import READERS

EIGHT_EACH = dict.fromkeys(CLASSES, 8)


def read(source, **options):
    """The summary, after checking that every picture has the label that its tint shows."""
    reading = DataOptions(**options)
    data = load(discover(source, reading), reading, Shape(16))
    for split, indices in data.splits.items():
        if len(indices):
            examples = data.examples(split, Shape(16))
            tints = examples.read(np.arange(len(examples))).mean(axis=(1, 2)).argmax(axis=1)
            assert [data.classes[label] for label in examples.labels] == [("red", "green", "blue")[t] for t in tints]
    return api.inspect_data(source, reading)


def lay_out(root, path_of):
    for name in CLASSES:
        for number in range(8):
            save(picture(name, number), root / path_of(name, number))
    return root


@pytest.mark.parametrize(
    ("path_of", "test"),
    [
        (lambda name, n: f"{name}/{n}.png", 3),
        (lambda name, n: f"download/v2/{name}/batch{n % 2}/{n}.PNG", 3),
        (lambda name, n: f"{'Test' if n > 5 else 'valid' if n > 3 and name != 'blue' else 'TRAIN'}/{name}/{n}.png", 6),
        (lambda name, n: f"seg_test/seg_test/{name}/{n}.png" if n > 5 else f"seg_train/seg_train/{name}/{n}.png", 6),
        (lambda name, n: f"{name}/{'testing' if n > 5 else 'training_set'}/{n}.png", 6),
        (lambda name, n: f"test/{name.upper()}/{n}.png" if n > 5 else f"train/{name}/{n}.png", 6),
        (lambda name, n: f"{'test' if n > 5 and name == 'red' else 'train'}/{name}/{n}.png", 2),
    ],
)
def test_folder_layouts(tmp_path, path_of, test):
    found = read(lay_out(tmp_path, path_of))
    assert (found.classes, found.splits["test"]) == (EIGHT_EACH, test)


@pytest.mark.parametrize("folder", ["test", "test/unknown", "test/test", "unlabeled"])
def test_unlabelled_pictures_are_counted_and_are_no_class(tmp_path, folder):
    write_classes(tmp_path / "train")
    save(picture("red", 99), tmp_path / folder / "1.png")
    assert (read(tmp_path).classes, read(tmp_path).unlabelled) == (EIGHT_EACH, 1)


def test_a_loose_test_folder_beside_the_classes_is_unlabelled(tmp_path):
    save(picture("red", 99), write_classes(tmp_path) / "Test" / "1.png")
    assert (read(tmp_path).classes, read(tmp_path).unlabelled) == (EIGHT_EACH, 1)


def test_ignoring_a_stray_table_keeps_the_split_folders(nas, tmp_path):
    write_classes(tmp_path / "train")
    write_classes(tmp_path / "test", start=50)
    (tmp_path / "notes.csv").write_bytes(b"for\xeat")
    assert "--layout folders" in nas.error("data", ".")
    found = read(tmp_path, layout="folders")
    assert (found.splits["test"], found.flags) == (24, ["--layout=folders"])


def test_litter_is_ignored_and_links_do_not_loop(tmp_path):
    write_classes(tmp_path)
    for name in (".ipynb_checkpoints/0.png", "__MACOSX/red/0.png", "red/._0.png"):
        save(picture("blue", 0), tmp_path / name, format="PNG")
    for name in (".DS_Store", "red/Thumbs.db", "README.txt", "LICENSE"):
        (tmp_path / name).write_bytes(b"\0\5 no picture")
    (tmp_path / "red" / "up").symlink_to(tmp_path)
    assert (read(tmp_path).classes, read(tmp_path).skipped) == (EIGHT_EACH, [])


def test_train_can_be_a_vehicle(tmp_path):
    write_classes(tmp_path).joinpath("red").rename(tmp_path / "train")
    assert list(api.inspect_data(tmp_path).classes) == ["blue", "green", "train"]


def test_accents_are_one_class_however_they_are_encoded(tmp_path):
    def path_of(name, n):
        spelled = unicodedata.normalize("NFD" if n > 5 else "NFC", name.replace("e", "ê"))
        return f"{'val' if n > 5 else 'train'}/{spelled}/{n}.png"

    assert api.inspect_data(lay_out(tmp_path, path_of)).classes == {"bluê": 8, "grêên": 8, "rêd": 8}


def test_unclear_folders_name_the_flag_that_settles_them(nas, tmp_path):
    write_classes(tmp_path / "d" / "train")
    write_classes(tmp_path / "d" / "extras", start=50)
    assert "--layout splits" in nas.error("data", "d")
    assert read(tmp_path / "d", layout="splits").classes == EIGHT_EACH
    assert nas("data", "d", "--layout", "classes", "--class-level", 2)["classes"] == dict.fromkeys(CLASSES, 16)


def test_a_class_that_training_lacks_and_a_lone_class_are_refused(nas, tmp_path):
    write_classes(tmp_path / "d" / "train")
    write_classes(tmp_path / "d" / "val", start=50).joinpath("red").rename(tmp_path / "d" / "val" / "reds")
    assert "'reds'" in nas.error("data", "d")
    assert "two or more classes" in nas.error("data", write_classes(tmp_path / "one", classes=["red"]))


@pytest.fixture
def flat(tmp_path):
    """Pictures 0000.png to 0023.png in one folder, and their labels."""
    labels = [name for name in CLASSES for _ in range(8)]
    for number, name in enumerate(labels):
        save(picture(name, number), tmp_path / "images" / f"{number:04}.png")
    return labels


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("file,label\n", "images/{n:04}.png,{label}\n"),
        ("\ufeffImage ID;Label\r\n", "{n:04};{label}\r\n;\r\n"),
        ("sep=;\nid;class\n", "{n};{label}\n"),
        ("Survey of 2024, second pass\n\nPATH\tCategory\n", "C:\\Users\\me\\images\\{n:04}.PNG\t {label} \n"),
        ("Our labels,,\n,,\nDatei,Klasse,\n", '"{n:04}.png","{label}",\n'),
        ("", "{n:04}.png,{label}\r"),
        (",filename,label_id,label,note\n", "{n},{n:04}.png,{index},{label},seen twice\n"),
        ("filename, blue, green, red\n", "{n:04}.png, {one_hot}\n"),
    ],
)
def test_labels_files_as_they_are_really_saved(tmp_path, flat, header, row):
    def line(n, label):
        one_hot = ", ".join(f"{float(label == name)}" for name in CLASSES)
        return row.format(n=n, label=label, index=CLASSES.index(label), one_hot=one_hot)

    (tmp_path / "labels.csv").write_bytes((header + "".join(map(line, range(24), flat))).encode())
    assert read(tmp_path).classes == read(tmp_path / "labels.csv").classes == EIGHT_EACH


def write_table(path, header, rows):
    path.write_text("\n".join([header, *(",".join(map(str, row)) for row in rows)]))


def test_split_and_group_columns(tmp_path, flat):
    rows = [(f"{n:04}", label, "Test" if n % 8 == 0 else "train", n % 4) for n, label in enumerate(flat)]
    write_table(tmp_path / "meta.csv", "id,label,split,Patient", rows)
    options = DataOptions(group="patient")
    data = load(discover(tmp_path, options), options)
    assert sorted(data.splits["test"]) == [0, 8, 16]
    assert not set(data.splits["train"] % 4) & set(data.splits["validation"] % 4)


def test_a_competitions_layout(tmp_path):
    lay_out(tmp_path, lambda name, n: f"train/{CLASSES.index(name) * 8 + n}.png")
    write_table(tmp_path / "train.csv", "id,label", [(n, CLASSES[n // 8]) for n in range(24)])
    for n in range(5):
        save(picture("red", 90 + n), tmp_path / "test" / f"{n}.png")
    write_table(tmp_path / "test.csv", "id", [[n] for n in range(5)])
    write_table(tmp_path / "sample_submission.csv", "id,label", [(n, "blue") for n in range(5)])
    assert (read(tmp_path).classes, read(tmp_path).unlabelled) == (EIGHT_EACH, 5)


def test_missing_pictures_blank_labels_and_stray_capitals(tmp_path, flat):
    rows = [("gone.png", "red"), *((f"{n:04}.png", label) for n, label in enumerate(flat))]
    rows[1:3] = [("0000.png", ""), ("0001.png", "Blue")]
    write_table(tmp_path / "labels.csv", "file,label", rows)
    found = read(tmp_path)
    assert (found.classes, found.unlabelled) == (EIGHT_EACH | {"blue": 7}, 1)
    assert [entry.path for entry in found.skipped] == ["gone.png"]


def test_a_label_column_of_ones_and_zeros_is_not_one_hot(tmp_path, flat):
    write_table(
        tmp_path / "labels.csv", "image,label,difficult", [(f"{n:04}", int(n < 8), int(n > 20)) for n in range(24)]
    )
    assert api.inspect_data(tmp_path).classes == {"0": 16, "1": 8}


def test_unclear_tables_name_the_cause(nas, tmp_path, flat):
    table = tmp_path / "labels.csv"
    write_table(table, "file,colour,site", [(f"{n:04}", label, "xy"[n % 2]) for n, label in enumerate(flat)])
    assert "columns colour, site. Pass --label-column NAME" in nas.error("data", ".")
    assert read(tmp_path, label_column="Colour").classes == EIGHT_EACH
    write_table(table, "file,a,b", [("0000", 1, 0), ("0001", 1, 1)])
    assert "line 3 marks a and b" in nas.error("data", ".")
    write_table(table, "file,label", [("0000", "red"), ("0000", "blue")])
    assert "line 2" in nas.error("data", ".")
    table.write_bytes("file,label\n0000,forêt\n".encode("cp1252"))
    assert "CSV UTF-8" in nas.error("data", ".")


@pytest.fixture
def arrays():
    images = np.stack([np.asarray(picture(name, n)) for n in range(8) for name in CLASSES])
    return images, np.arange(24) % 3


def test_npz_key_names_and_pixel_forms(tmp_path, arrays):
    x, y = arrays
    for number, keys in enumerate(
        [
            {"x_train": x[:18], "y_train": y[:18], "x_test": x[18:], "y_test": y[18:]},
            {"train_images": x[:18], "train_labels": y[:18, None], "val_images": x[18:], "val_labels": y[18:, None]},
            {"X": x.transpose(0, 3, 1, 2) / 255, "Y": np.eye(3)[y]},
            {"images": x.astype(np.float32), "labels": np.array(CLASSES)[y]},
        ]
    ):
        np.savez(tmp_path / f"{number}.npz", classes=CLASSES, **keys)
        assert read(tmp_path / f"{number}.npz").classes == EIGHT_EACH


def test_npz_mistakes(nas, arrays):
    x, y = arrays
    for keys, words in [
        ({"x": x, "y": np.array([{}] * 24)}, "never unpickled"),
        ({"x": x, "y": y[:5]}, "24 pictures but 5 labels"),
        ({"a": x, "b": y}, "keys a, b"),
    ]:
        np.savez("bad.npz", **keys)
        assert words in nas.error("data", "bad.npz")


def test_arrays_and_datasets_from_python_equal_the_folder(tmp_path, arrays):
    from torchvision.datasets import ImageFolder

    x, y = arrays
    tensors = torch.utils.data.TensorDataset(torch.from_numpy(x).permute(0, 3, 1, 2) / 255, torch.from_numpy(y))
    tensors.classes = CLASSES
    sources = (write_classes(tmp_path), (x, np.array(CLASSES)[y]), tensors, ImageFolder(tmp_path))
    assert len({read(source).fingerprint for source in sources}) == 1


def test_a_new_source_is_one_reader_and_one_line(monkeypatch, tmp_path):
    def read_records(path, cache):
        """Each record is a label's byte, and then 8 x 8 grey pixels."""
        records = np.fromfile(path, np.uint8).reshape(-1, 65)
        arrays = {"images": records[:, 1:].reshape(-1, 8, 8), "labels": records[:, 0], "classes": ["even", "odd"]}
        return read_arrays(arrays, origin=str(path), version=str(path.stat().st_mtime_ns))

    monkeypatch.setitem(READERS, ".records", read_records)
    pixels = np.random.default_rng(0).integers(256, size=(40, 64))
    np.c_[np.arange(40) % 2, pixels].astype(np.uint8).tofile(tmp_path / "a.records")
    assert api.inspect_data(tmp_path / "a.records").classes == {"even": 20, "odd": 20}


@pytest.mark.parametrize("kind", ["zip", "gztar"])
def test_archives(tmp_path, kind):
    write_classes(tmp_path / "d" / "photos")
    assert read(shutil.make_archive(tmp_path / "a", kind, tmp_path / "d")).classes == EIGHT_EACH


@pytest.mark.parametrize("name", ["../escaped.png", "a/../../escaped.png", "..\\escaped.png", "{root}/escaped.png"])
def test_an_archive_never_writes_outside_its_folder(tmp_path, name):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as zipped:
        zipped.writestr(zipfile.ZipInfo(name.format(root=tmp_path)), b"x")
    with pytest.raises(UserError, match="points outside"):
        read(tmp_path / "a.zip", cache_dir=tmp_path / "cache")
    assert not list(tmp_path.rglob("escaped.png"))


def test_links_in_a_tar_are_not_followed(tmp_path):
    (tmp_path / "outside").mkdir()
    with tarfile.open(tmp_path / "a.tar", "w") as tarred:
        link, file = tarfile.TarInfo("link"), tarfile.TarInfo("link/escaped.txt")
        link.type, link.linkname, file.size = tarfile.SYMTYPE, str(tmp_path / "outside"), 1
        tarred.addfile(link)
        tarred.addfile(file, io.BytesIO(b"x"))
        tarred.add(write_classes(tmp_path / "d"), ".")
    assert read(tmp_path / "a.tar").classes == EIGHT_EACH
    assert not list((tmp_path / "outside").iterdir())


def test_bombs_and_cut_archives_are_refused(nas, tmp_path, monkeypatch):
    monkeypatch.setattr(archives, "ALWAYS_ALLOWED_BYTES", 1000)
    with zipfile.ZipFile("bomb.zip", "w", zipfile.ZIP_DEFLATED) as zipped:
        zipped.writestr("a/0.png", bytes(5_000_000))
    assert "expands past the limit" in nas.error("data", "bomb.zip")
    whole = tmp_path / shutil.make_archive("cut", "gztar", write_classes(tmp_path / "d"))
    whole.write_bytes(whole.read_bytes()[:3000])
    assert "damaged" in nas.error("data", whole)


def test_a_zip_whose_list_of_files_breaks_off_is_refused(tmp_path):
    archive = tmp_path / shutil.make_archive(
        tmp_path / "a", "zip", lay_out(tmp_path / "d", lambda name, n: f"{name}/{n}.png")
    )
    content = bytearray(archive.read_bytes())
    content[content.index(b"PK\x01\x02", content.index(b"PK\x01\x02") + 600) + 33] ^= 0x80  # a comment's length
    archive.write_bytes(content)
    with pytest.raises(UserError, match="damaged"):
        api.inspect_data(archive)
