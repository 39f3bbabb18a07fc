"""A dataset's own test pictures must never be trained on, however it names them."""

import io
import json

import pyarrow
import pyarrow.parquet
import pytest
from helpers import CLASSES, picture
from test_data_layouts import EIGHT_EACH, lay_out, read

from nas import UserError, api

ALL = [(name, n) for name in CLASSES for n in range(8)]


def split(n):
    return "test" if n > 5 else "train"


def write_rows(path, header, row_of, rows=ALL):
    path.write_text("\n".join([*([header] if header else []), *(row_of(name, n) for name, n in rows)]))


def assert_published(found):
    assert (found.classes, found.splits["test"]) == (EIGHT_EACH, 6)


@pytest.mark.parametrize(
    ("path_of", "options"),
    [
        (lambda name, n: f"cars_{split(n)}/{name}/{n}.png", {}),
        (lambda name, n: f"data/{split(n)}-cars/{name}/{n}.png", {}),
        (lambda name, n: f"{name}_{split(n)}/{n}.png", {}),
        (lambda name, n: f"{name}/{'extra' if n == 0 else split(n)}/{n}.png", {}),
        (lambda name, n: f"site{n % 2}/{split(n)}/{name}/{n}.png", {"class_level": 3}),
    ],
)
def test_folders(tmp_path, path_of, options):
    assert_published(read(lay_out(tmp_path, path_of), **options))
    if options:
        assert "--class-level 3" in " ".join(api.inspect_data(tmp_path).warnings)


@pytest.mark.parametrize(
    ("folder_of", "table"),
    [(lambda n: f"cars_{split(n)}", "labels.csv"), (split, "train.csv"), (split, "trainLabels.csv")],
)
def test_folders_beside_one_table(tmp_path, folder_of, table):
    lay_out(tmp_path, lambda name, n: f"{folder_of(n)}/{name}{n}.png")
    write_rows(tmp_path / table, "file,label", lambda name, n: f"{name}{n}.png,{name}")
    assert_published(read(tmp_path))


def test_a_missing_training_picture_is_not_taken_from_the_test_folder(tmp_path):
    lay_out(tmp_path, lambda name, n: f"{split(n)}/{name}{n}.png")
    rows = [(name, n) for name, n in ALL if n < 6] + [("red", 7)]
    write_rows(tmp_path / "train.csv", "file,label", lambda name, n: f"{name}{n}.png,{name}", rows)
    found = read(tmp_path)
    assert (sum(found.classes.values()), len(found.skipped)) == (18, 1)


@pytest.mark.parametrize("path", ["mnist-{}.parquet", "cifar_{}.parquet", "partial-{}/0000.parquet"])
def test_parquet_names(tmp_path, path):
    for own in ("train", "test"):
        rows = []
        for name, n in (row for row in ALL if split(row[1]) == own):
            picture(name, n).save(file := io.BytesIO(), "PNG")
            rows.append({"image": file.getvalue(), "label": name})
        (target := tmp_path / path.format(own)).parent.mkdir(exist_ok=True)
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), target)
    assert_published(read(tmp_path))


def test_columns(tmp_path):
    lay_out(tmp_path, lambda name, n: f"{name}{n}.png")

    def with_column(title, cell_of):
        write_rows(tmp_path / "a.csv", f"file,label,{title}", lambda name, n: f"{name}{n}.png,{name},{cell_of(n):d}")
        return tmp_path

    assert_published(read(with_column("is_training_image", lambda n: n < 6)))
    with pytest.raises(UserError, match="--split-column test"):
        read(with_column("test", lambda n: n > 5))
    assert_published(read(tmp_path, split_column="test"))
    with pytest.raises(UserError, match="in the column partition is not train, val or test"):
        read(with_column("partition", lambda n: n // 3))


@pytest.mark.parametrize(
    "record", [lambda file, name: [file, CLASSES.index(name), name], lambda file, name: {"file": file, "label": name}]
)
def test_json_with_a_list_for_each_split(tmp_path, record):
    lay_out(tmp_path, lambda name, n: f"{name}/{n}.png")
    lists = {own: [record(f"{name}/{n}.png", name) for name, n in ALL if split(n) == own] for own in ("train", "test")}
    (tmp_path / "split.json").write_text(json.dumps(lists))
    assert_published(read(tmp_path))


def test_lists_of_numeric_ids_hold_even_when_the_labels_file_is_named(tmp_path):
    lay_out(tmp_path, lambda name, n: f"{name}/{CLASSES.index(name)}{n:04}.png")
    held_out = [row for row in ALL if row[1] > 5]
    write_rows(tmp_path / "test.txt", "", lambda name, n: f"{CLASSES.index(name)}{n:04}", held_out)
    assert_published(read(tmp_path))
    write_rows(tmp_path / "labels.csv", "file,label", lambda name, n: f"{CLASSES.index(name)}{n:04}.png,{name}")
    assert_published(read(tmp_path / "labels.csv"))


def test_a_table_of_test_labels_does_not_replace_the_training_folders(tmp_path):
    lay_out(tmp_path, lambda name, n: f"test/{name}{n}.png" if n > 3 else f"train/{name}/{n}.png")
    held_out = [row for row in ALL if row[1] > 3]
    write_rows(tmp_path / "test.csv", "file,label", lambda name, n: f"{name}{n}.png,{CLASSES.index(name)}", held_out)
    with pytest.raises(UserError, match="labels the test pictures with numbers"):
        read(tmp_path)


def test_groups_beside_class_folders(tmp_path):
    lay_out(tmp_path, lambda name, n: f"{name}/{name}{n}.png")
    write_rows(tmp_path / "patients.csv", "file,patient", lambda name, n: f"{name}{n}.png,{name} {n // 2}")
    found = read(tmp_path, group="patient")
    assert found.classes == EIGHT_EACH and all(number % 2 == 0 for number in found.splits.values())
    with pytest.raises(UserError, match="no labels file has a column person"):
        read(tmp_path, group="person")
