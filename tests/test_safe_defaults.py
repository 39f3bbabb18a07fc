"""Data and exports that must be read rightly, or refused, without any flag."""

import itertools
import json
import runpy
import sys
from pathlib import Path

import imagecodecs
import numpy as np
import pyarrow.parquet
import pytest
import safetensors.torch
import tifffile
import timm
from helpers import calibrated, picture, save, small_network, write_classes
from PIL import Image

from nas import DataOptions, UserError, api
from nas.data.dataset import load
from nas.data.discovery import discover
from nas.data.pictures.decoding import UnreadableError, open_picture
from nas.inference.predictors import seen_in_cache


def with_table(header, *columns, count=60, name="labels.csv"):
    """Each column repeats its values."""
    for number in range(count):
        save(picture("red", number), Path(f"d/{number}.png"))
    rows = [",".join([f"{n}.png", *(str(column[n % len(column)]) for column in columns)]) for n in range(count)]
    Path("d", name).write_text("\n".join([f"file,{header}", *rows]))
    return "d"


@pytest.mark.parametrize("title", ["patient_id", "Site", "video"])
def test_a_clear_group_stays_in_one_split(title):
    data = load(
        discover(with_table(f"label,{title}", "ab", [f"g{n}" for n in range(20)]), DataOptions()), DataOptions()
    )
    groups = [{data.catalog.groups[index] for index in split} for split in data.splits.values()]
    assert all(groups) and sum(map(len, groups)) == 20


def test_a_group_may_be_in_a_table_of_its_own():
    with_table("patient", [f"g{n}" for n in range(20)], name="patients.csv")
    catalog = discover(with_table("label", "ab"), DataOptions())
    assert set(catalog.labels) == {"a", "b"} and len(set(catalog.groups)) == 20


@pytest.mark.parametrize(
    ("header", "columns", "flag", "answer"),
    [
        ("label,lot", ["ab", "pqrst"], "--group none", {"group": "none"}),
        ("label,site,camera", ["ab", "pqrst", "xyz"], "--group site", {"group": "site"}),
        ("label,subset", ["ab", ["learn", "learn", "exam"]], "--split-column none", {"split_column": "none"}),
        ("weight_kg", [[418, 419, 420, 423]], "--task regression", {"task": "regression"}),
    ],
)
def test_an_unclear_column_stops_and_names_the_flag_that_settles_it(header, columns, flag, answer):
    with pytest.raises(UserError, match=flag):
        api.inspect_data(with_table(header, *columns))
    assert sum(api.inspect_data("d", **answer).splits.values()) == 60


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        ("EU NA SA", "EU NA SA"),
        ("cat NA dog", "cat dog"),
        ("Co CO Fe", "CO Co Fe"),
        ("no no No yes", "no yes"),
        ("cat cat cat. ｃａｔ dog", "cat dog"),
    ],
)
def test_short_labels_mean_what_they_say(labels, classes):
    assert list(api.inspect_data(with_table("label", labels.split())).classes) == classes.split()


def test_unlabelled_folders_and_stray_json_add_no_class(tmp_path):
    (write_classes(tmp_path) / "blue").rename("no_label")
    Path("log.json").write_text(json.dumps([{f"key{n}": n} for n in range(500)]))
    found = api.inspect_data(tmp_path)
    assert (list(found.classes), found.unlabelled) == (["green", "red"], 8) and "is no table" in str(found.warnings)


def test_edge_impulse_labels():
    for part, start, count in (("training", 0, 10), ("testing", 10, 4)):
        labels = {f"{n}.png": ("red", "blue")[n % 2] for n in range(start, start + count)}
        for name, label in labels.items():
            save(picture(label, int(name[:-4])), Path("d", part, name))
        files = [{"path": name, "category": part, "label": {"label": label}} for name, label in labels.items()]
        Path("d", part, "info.labels").write_text(json.dumps({"version": 1, "files": files}))
    found = api.inspect_data("d")
    assert found.classes == {"blue": 7, "red": 7} and found.splits["test"] == 4


@pytest.mark.parametrize("dtype", ["u1", "u2", "f4"])
def test_a_tiffs_series_are_its_bands_and_its_zeros_are_real(dtype):
    bands = np.random.default_rng(0).integers(0, 3, (5, 16, 16)).astype(dtype)
    with tifffile.TiffWriter("a.tif") as file:
        for band in bands:
            file.write(band, extratags=[(42113, "s", 0, "-3.4028234663852886e+38", True)])
    assert np.array_equal(open_picture("a.tif"), bands.transpose(1, 2, 0))


@pytest.mark.parametrize("name", ["a.onnx", "a.safetensors", "a.py"])
def test_random_weights_never_replace_a_trained_export(trained, name):
    api.export(small_network(), out=name)
    before = api.export(trained, out=name).path.read_bytes()
    with pytest.raises(UserError, match="is a trained model"):
        api.export(small_network(), out=name)
    assert Path(name).read_bytes() == before


def test_a_poor_int8_model_never_replaces_the_float_one(trained, pictures, monkeypatch):
    before = api.export(trained, out="a.onnx").path.read_bytes()
    monkeypatch.setattr("nas.export.int8._ACCEPTABLE_LOSS", -1)
    with pytest.raises(UserError, match="is not written"):
        api.export(trained, out="a.onnx", quantize="int8", data=pictures)
    assert Path("a.onnx").read_bytes() == before


def test_an_edited_predictions_file_is_kept_and_a_foreign_suffix_refused(nas, trained, pictures):
    for _ in range(2):
        api.predict(trained, pictures / "red", out="a.csv")
    Path("a.csv").write_text(Path("a.csv").read_text().replace(",red,", ",blue,", 1))
    assert "--force" in nas.error("predict", trained.folder, pictures / "red", "--out", "a.csv")
    assert "names no format" in nas.error("export", trained.folder, "--out", "a.engine")


def test_the_folder_to_deploy_has_a_script_for_each_model_and_no_record_of_pictures(nas, trained, pictures, tmp_path):
    for name in ("a", "b", "a"):
        api.export(trained, out=f"serve/{name}.onnx")
    assert sorted(path.name for path in Path("serve").iterdir()) == ["a.onnx", "b.onnx", "b_predict.py", "predict.py"]
    mixed = write_classes(tmp_path / "mixed", 4, start=28)  # two of each are new
    assert 6 <= nas("evaluate", "serve/a.onnx", mixed)["pictures"] < 12
    seen_in_cache(Path("serve/a.onnx").read_bytes()).unlink()
    assert "--all-new" in nas.error("evaluate", "serve/a.onnx", mixed)
    assert nas("evaluate", "serve/a.onnx", mixed, "--all-new")["pictures"] == 12


def test_pictures_that_were_all_trained_on_give_no_accuracy(nas, trained, pictures):
    data = load(discover(pictures, DataOptions()), DataOptions())
    for index in data.splits["train"][:12]:
        file = Path(data.catalog.pictures.name(index))
        save(Image.open(file), Path("seen", file.parent.name, file.name))
    assert "has seen all" in nas.error("evaluate", trained.folder, "seen")


@pytest.mark.filterwarnings("ignore:<tifffile")
@pytest.mark.parametrize(
    ("channels", "dtype", "bands", "preprocess"),
    [
        (3, "u1", None, False),
        (1, "u1", None, True),
        (3, "u1", "3,1", True),
        (1, "u2", None, False),
        (5, "f4", "4,2", True),
    ],
)
def test_predict_py_gives_nas_predicts_answer_or_its_refusal(capsys, monkeypatch, channels, dtype, bands, preprocess):
    rng, files = np.random.default_rng(0), []
    data = (rng.integers(256, size=(30, 16, 16, channels)).astype(dtype), rng.normal(size=30))
    model = api.train(small_network(), data, task="regression", channels=bands, depth="full", epochs=1, out="m")
    path = api.export(model, out="serve/model.onnx", preprocess=preprocess).path
    depths = [("u1", 255), ("u2", 4095), ("u2", 65535), ("i2", -999), ("f4", 1)]
    for (kind, top), count, suffix in itertools.product(depths, range(1, 6), ("tif", "png", "npy")):
        if suffix != "png" or (kind[0] == "u" and count < 5):
            values = (top * rng.random((*rng.integers(9, 30, 2), count))).astype(kind)
            files.append(f"{len(files)}.{suffix}")
            {"tif": tifffile.imwrite, "png": imagecodecs.imwrite, "npy": np.save}[suffix](files[-1], values)
    found = api.predict(path, *files)
    capsys.readouterr()
    monkeypatch.setattr(sys, "argv", ["predict.py", *files])
    runpy.run_path("serve/predict.py", run_name="__main__")
    out, err = capsys.readouterr()
    served = {name: float(value) for name, value, *_ in map(str.split, out.splitlines())}
    assert served == pytest.approx({each.path: float(each.label) for each in found.predictions}, rel=1e-3, abs=1e-4)
    assert sorted(err.splitlines()) == sorted(f"skipped {each.path}: {each.reason}" for each in found.skipped)


@pytest.mark.parametrize(
    ("dtype", "channels", "compression"),
    [
        ("u1", 3, "webp"),
        ("u1", 3, "jpeg2000"),
        ("u1", 1, "lerc"),
        ("u2", 3, "lerc"),
        ("u1", 3, "zstd"),
        ("i1", 1, None),
    ],
)
def test_a_tiffs_values_survive_its_compression_and_its_sign(dtype, channels, compression):
    values = np.random.default_rng(0).integers(-100, 100, (16, 16, channels)).astype(dtype)
    tifffile.imwrite("a.tif", values.squeeze(), compression=compression)
    assert np.array_equal(open_picture("a.tif"), values)


def test_a_tiff_is_refused_rather_than_read_in_part():
    tifffile.imwrite("a.tif", np.zeros((2, 16, 16, 3), "u1"), photometric="rgb")
    for side in (16, 8):
        tifffile.imwrite("b.tif", np.zeros((side, side), "u2"), append=True)
    for name in ("a.tif", "b.tif"):
        with pytest.raises(UnreadableError):
            open_picture(name)


def test_parquet_with_nested_features_and_other_binary_columns():
    def png(number):
        return imagecodecs.png_encode(np.asarray(picture("red", number)))

    rows = [
        {"image": {"bytes": png(n), "path": None}, "mask": png(99), "md5": bytes([n]), "about": {"label": n % 2}}
        for n in range(20)
    ]
    features = {"image": {"_type": "Image"}, "about": {"label": {"_type": "ClassLabel", "names": ["a", "b"]}}}
    notes = {"huggingface": json.dumps({"info": {"features": features}})}
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows, metadata=notes), "d.parquet")
    found = api.inspect_data("d.parquet")
    assert found.classes == {"a": 10, "b": 10} and not found.duplicates


def test_a_donor_may_be_a_file_and_a_damaged_one_is_named(nas, pictures):
    model = calibrated(timm.create_model("mobilenetv3_small_100"))
    safetensors.torch.save_file(model.state_dict(), "weights.safetensors")
    Path("config.json").write_text('{"architecture": "mobilenetv3_small_100"}')
    found = nas("fit", pictures, "--donor", "weights.safetensors", "--time", 0.1, "--device", "cpu", "--out", "fit")
    assert found["recommended"] == "weights-16-probe" and found["inherited"] > 0.99
    assert str(Path.cwd()).encode() not in Path(found["models"][0]["path"], "model.onnx").read_bytes()
    Path("weights.safetensors").write_bytes(Path("weights.safetensors").read_bytes()[:5000])
    assert "weights.safetensors" in nas.error("fit", pictures, "--donor", "weights.safetensors", "--out", "again")
