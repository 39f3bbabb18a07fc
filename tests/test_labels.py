"""Labels as people keep them. `read` checks that every picture gets the label that its tint shows."""

import csv
import io
import json
import pickle

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
from helpers import CLASSES, picture, save, small_network, write_classes
from test_data_layouts import EIGHT_EACH, lay_out, read, write_table

from nas import DataOptions, api
from nas.data.dataset import load
from nas.data.discovery import discover
from nas.data.doubt import Doubt
from nas.data.sources import picture_index

ROWS = [(f"{name[0]}{n}.png", name) for name in CLASSES for n in range(8)]


@pytest.fixture
def flat(tmp_path):
    return lay_out(tmp_path, lambda name, n: f"images/{name[0]}{n}.png")


def studio(file, label):
    done = [{"result": [{"value": {"choices": [each]}}]} for each in ("wrong at first", label)]
    return {"data": {"image": f"/data/upload/3/0a1b2c3d-{file}"}, "annotations": done}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("metadata.jsonl", "\n".join(json.dumps({"file_name": f"images/{f}", "label": label}) for f, label in ROWS)),
        ("labels.txt", "".join(f"images/{file} {label}\r\n" for file, label in ROWS)),
        ("annotations.txt", "".join(f"{file}\t{label}\t1\t2\t9\t9\n" for file, label in ROWS)),
        ("labels.json", json.dumps(dict(ROWS))),
        ("by-class.json", json.dumps({name: [f for f, label in ROWS if label == name] for name in CLASSES})),
        ("project-3.json", json.dumps([studio(*row) for row in ROWS])),
        ("min.json", json.dumps([{"image": f, "choice": label, "annotator": 1, "id": 5} for f, label in ROWS])),
        ("fiftyone.json", json.dumps({"classes": CLASSES, "labels": {f[:-4]: CLASSES.index(c) for f, c in ROWS}})),
        (
            "coco.json",
            json.dumps({
                "images": [{"id": n, "file_name": file} for n, (file, _) in enumerate(ROWS)],
                "annotations": [{"image_id": n, "category_id": n // 8} for n in range(24)] * 2,
                "categories": [{"id": n, "name": name} for n, name in enumerate(CLASSES)],
            }),
        ),
    ],
    ids=lambda value: value[:16],
)  # fmt: skip
def test_kinds_of_labels_file(flat, name, content):
    (flat / name).write_text(content)
    assert read(flat).classes == read(flat / name).classes == EIGHT_EACH


def test_hugging_faces_parquet(nas, tmp_path):
    def encoded(name, n):
        picture(name, n).save(file := io.BytesIO(), "PNG")
        return {"bytes": file.getvalue(), "path": None}

    features = {"image": {"_type": "Image"}, "label": {"names": CLASSES, "_type": "ClassLabel"}}
    for split, numbers in (("train", range(6)), ("test", range(6, 8))):
        rows = [{"image": encoded(name, n), "label": CLASSES.index(name)} for name in CLASSES for n in numbers]
        rows += [
            {"image": encoded("red", 50), "label": -1},
            {"image": {"bytes": b"no picture", "path": None}, "label": 0},
        ]
        table = pyarrow.Table.from_pylist(rows, metadata={"huggingface": json.dumps({"info": {"features": features}})})
        pyarrow.parquet.write_table(table, path := tmp_path / f"{split}-00000-of-00001.parquet")
    found = read(tmp_path)
    assert (found.classes, found.splits["test"], found.unlabelled, len(found.skipped)) == (EIGHT_EACH, 6, 2, 2)
    with_splits = table.append_column("split", [["train", "test"] * 4])  # its own column outranks the file's name
    pyarrow.parquet.write_table(with_splits, path)
    assert read(tmp_path).splits["test"] == 3
    path.write_bytes(path.read_bytes()[:-50])
    assert "damaged" in nas.error("data", ".")


def test_folders_label_one_split_and_a_table_another(tmp_path):
    lay_out(tmp_path, lambda name, n: f"train/{name}/images/{n}.png" if n < 6 else f"val/images/{name[0]}{n}.png")
    (tmp_path / "val/val_annotations.txt").write_text("".join(f"{f}\t{c}\t0\t0\n" for f, c in ROWS if f[1] in "67"))
    (tmp_path / "train/red/red_boxes.txt").write_text("0.png\t1\t2\n")
    found = read(tmp_path)
    assert (found.classes, found.splits["validation"]) == (EIGHT_EACH, 6)


def test_lists_give_the_splits_of_class_folders(tmp_path):
    write_classes(tmp_path / "images", 9)
    for split, numbers in (("train", range(5)), ("test", range(5, 8))):
        (tmp_path / f"{split}.txt").write_text("".join(f"{name}/{n}\n" for name in CLASSES for n in numbers))
    (tmp_path / "class_index.json").write_text(json.dumps(dict(enumerate(CLASSES))))
    found = read(tmp_path)
    assert (found.classes, found.splits["test"], found.unlabelled) == (EIGHT_EACH, 9, 3)


@pytest.mark.parametrize("mask", ["{name}/images/{n}_mask.png", "{name}/images/{n}_Mask_1.png", "{name}/masks/{n}.png"])
def test_masks_are_left_out_and_listed(tmp_path, mask):
    lay_out(tmp_path, lambda name, n: f"{name}/images/{n}.png")
    save(picture("blue", 99), tmp_path / mask.format(name="red", n=3))
    found = read(tmp_path, strict=True)
    assert found.classes == EIGHT_EACH and ["mask" in entry.reason for entry in found.skipped] == [True]


def test_a_split_column_is_never_dropped(nas, flat):
    def write(title, values):
        write_table(flat / "labels.csv", f"file,label,{title}", [(*row, values[n % 8]) for n, row in enumerate(ROWS)])

    write("Usage", ["Training"] * 6 + ["PublicTest", "PrivateTest"])
    assert read(flat).splits["test"] == 6
    for title in ("set", "round"):
        write(title, ["train"] * 6 + ["test", "tset"])
        assert f"line 9: 'tset' in the column {title}" in nas.error("data", ".")
    assert read(flat, split_column="none").classes == EIGHT_EACH


def test_cells_mean_what_they_say(nas, flat):
    def write(labels):
        write_table(
            flat / "labels.csv", "file,label", [(file, labels[n % len(labels)]) for n, (file, _) in enumerate(ROWS)]
        )

    write(["1", '"1,000"', '"100,000"', "100"])
    assert len(nas("data", ".")["classes"]) == 4
    write(["a", "None", "NA", "#N/A"])
    found = nas("data", ".")
    assert (found["classes"], found["unlabelled"]) == ({"None": 6, "a": 6}, 12) and "'NA'" in str(found["warnings"])
    write(["a", "b"] * 10 + ['"a', "b", "a", "b"])
    assert "line 22: a quote is left open" in nas.error("data", ".")


def test_a_column_of_lesions_keeps_them_together_unless_that_is_turned_off(flat):
    write_table(flat / "labels.csv", "lesion_id,image_id,dx,age", [(n // 2, *row, 30) for n, row in enumerate(ROWS)])
    found, named, off = (read(flat, label_column="dx", group=group) for group in (None, "lesion_id", "none"))
    assert found.fingerprint == named.fingerprint != off.fingerprint and "share a lesion_id" in str(found.warnings)


def test_our_own_outputs_are_no_labels(nas, tmp_path, finished_run, trained):
    write_classes(tmp_path)
    for name in ("trials.csv", "results/runs/a/trials.csv", "results/runs/a/run.json", "results/runs/a/study.log"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes((finished_run.folder / name.rpartition("/")[2]).read_bytes())
    nas("predict", trained.folder, "red", "--out", "predictions.csv")
    for _ in ("filling the cache", "with it there"):
        assert read(tmp_path, cache_dir=tmp_path / "cache").classes == EIGHT_EACH


@pytest.mark.parametrize("cell", ["case{n}/image.png", "C:\\old\\case{n}\\image.png"])
def test_finding_pictures_of_one_name_takes_linear_work(monkeypatch, cell):
    calls, folders = [], picture_index._folders
    monkeypatch.setattr(picture_index, "_folders", lambda path: calls.append(path) or folders(path))
    paths = [f"data/case{n}/image.png" for n in range(500)]
    index = picture_index.PictureIndex(paths)
    assert [index.find(cell.format(n=n), "", None) for n in range(500)] == [[path] for path in paths]
    assert [index.find("image.png", "", None, f"case{n}") for n in range(500)] == [[path] for path in paths]
    assert len(calls) < 10 * 500


@pytest.mark.parametrize(
    ("cells", "outcome"),
    [
        (["a", "b", "a b"], "several labels"),
        (["a|b", "b|c", "a|c"], "several labels"),
        (["\"['a', 'b']\"", "['a']", "[]"], "multilabel"),
        (["hot dog", "hot pot", "soup"], "classification"),
        ([f"{n}.5" for n in range(24)], "regression"),
        ([str(3 * n + 18) for n in range(24)], "--task regression if they are quantities"),
    ],
)
def test_the_task_is_inferred_only_when_it_is_clear(nas, flat, cells, outcome):
    write_table(flat / "labels.csv", "file,y", [(file, cells[n % len(cells)]) for n, (file, _) in enumerate(ROWS)])
    assert api.inspect_data(flat).task == outcome if " " not in outcome else outcome in nas.error("data", ".")


@pytest.mark.parametrize(
    "written", [json.dumps, lambda row: json.dumps(list(map(float, row))), lambda row: str(np.array(row))]
)
def test_lists_of_ones_and_zeros_mark_positions(flat, written):
    rows = [
        [file, written([int(label == "red"), int(label != "blue"), 0 if n % 4 else 1])]
        for n, (file, label) in enumerate(ROWS)
    ]
    with (flat / "labels.csv").open("w", newline="") as file:
        csv.writer(file).writerows([["file", "labels"], *rows])
    found = api.inspect_data(flat)
    assert (found.task, found.classes) == ("multilabel", {"0": 8, "1": 16, "2": 6})


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["3,0", "1,2", "4"], {"0": 8, "1": 8, "2": 8, "3": 8, "4": 8}),
        (
            ["haze primary", "haze primary water", "haze primary water road"],
            {"haze": 24, "primary": 24, "road": 8, "water": 16},
        ),
    ],
)
def test_lists_in_a_cell_keep_every_label(nas, flat, cells, expected):
    (flat / "a.csv").write_text(
        "file,tags\n" + "".join(f'{file},"{cells[n % 3]}"\n' for n, (file, _) in enumerate(ROWS))
    )
    assert nas("data", flat, "--task", "multilabel")["classes"] == expected
    assert " " not in cells[0] or "--task multilabel" in nas.error("data", flat)


@pytest.mark.parametrize("odd", ["NA", "-1"])
def test_a_label_column_is_not_dropped_for_one_odd_cell(nas, flat, odd):
    rows = [f"{file},{n % 2},{n % 3 % 2},{odd if n == 5 else n // 12}\n" for n, (file, _) in enumerate(ROWS)]
    (flat / "a.csv").write_text("file,cat,dog,bird\n" + "".join(rows))
    assert f"line 7: '{odd}' under bird" in nas.error("data", flat, "--task", "multilabel")


def test_a_table_whose_first_thousands_of_pictures_were_not_downloaded(flat):
    rows = [*((f"{'absent' * 8}{n}.png", "red") for n in range(2500)), *ROWS]
    (flat / "a.csv").write_text("file,label\n" + "".join(f"{file},{label}\n" for file, label in rows))
    found = read(flat)
    assert (found.classes, len(found.skipped)) == (EIGHT_EACH, 2500)


def test_a_label_that_sounds_like_a_title_is_not_the_header(flat):
    (flat / "a.csv").write_text(
        "file,label\n" + "".join(f"{file},{label.replace('blue', 'photo')}\n" for file, label in ROWS)
    )
    assert api.inspect_data(flat).classes == {"green": 8, "photo": 8, "red": 8}


def test_evaluate_takes_the_label_column_that_the_model_was_trained_on(flat, tmp_path):
    rows = [f"{file},{CLASSES[n % 3]},{label}\n" for n, (file, label) in enumerate(ROWS)]
    (flat / "a.csv").write_text("file,label,tint\n" + "".join(rows))
    model = api.train(small_network(), flat, label_column="tint", epochs=1, out="model")
    for each in (model, api.export(model, out="model.onnx").path):
        assert (
            api.evaluate(each, flat)
            == api.evaluate(each, flat, label_column="tint")
            != api.evaluate(each, flat, label_column="label")
        )


@pytest.mark.parametrize(
    ("header", "cells"),
    [
        ("weight", lambda n: 3 * (n % 4) + 18),
        ("tags", lambda n: ["red|green", "red", "green"][n % 3]),
        ("label,lot", lambda n: f"{'ab'[n % 2]},{'pqrstuvw'[n // 3]}"),
        ("a,b", lambda n: "1,1" if n == 5 else ["1,0", "0,1"][n % 2]),
    ],
)
def test_each_flag_that_a_doubt_names_settles_it(nas, flat, header, cells):
    (flat / "labels.csv").write_text(f"file,{header}\n" + "".join(f"{f},{cells(n)}\n" for n, (f, _) in enumerate(ROWS)))
    with pytest.raises(Doubt) as raised:
        api.inspect_data(flat)
    doubt = pickle.loads(pickle.dumps(raised.value))  # as it would come back from a user's process pool
    assert doubt.flags and str(doubt) in nas.error("data", flat)
    for flag in doubt.flags:
        assert sum(nas("data", flat, *flag.split())["splits"].values()) == len(ROWS)


def test_groups_stay_with_their_pictures_when_only_one_split_has_any(flat, tmp_path_factory):
    rows = "".join(f"{file},{label},p{n // 2}\n" for n, (file, label) in enumerate(ROWS))
    (flat / "labels.csv").write_text(f"file,label,patient\n{rows}")
    other = write_classes(tmp_path_factory.mktemp("test"), per_class=2, start=50)
    images = load(discover({"test": other, "train": flat}, DataOptions()), DataOptions())
    groups = {split: {images.catalog.groups[n] for n in indices} for split, indices in images.splits.items()}
    assert groups["test"] == {""} and "" not in groups["train"] and not groups["train"] & groups["validation"]
