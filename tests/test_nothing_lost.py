"""Under the defaults nothing vanishes, what the user gave is used, and no score claims more than its evidence."""

import csv
import http.server
import os
import shutil
import threading
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
import timm
import torch
from helpers import CLASSES, QUICK, SAMPLES, picture, save, small_network, small_space, write_classes
from PIL import Image, ImageDraw
from safetensors.torch import save_file
from scipy import stats

from nas import DataOptions, UserError, api
from nas.common.overwriting import keeping_edits
from nas.data.augmentation.invariance import harmed_outputs
from nas.data.dataset import load
from nas.data.discovery import discover
from nas.data.pictures.decoding import open_picture
from nas.data.pictures.pixels import Shape
from nas.models import hub
from nas.models.build import Classifier
from nas.statistics.intervals import paired_difference, share_interval
from nas.tasks import TASKS
from nas.training.confidence.temperature import fit_temperature
from nas.training.scoring import Scores
from nas.transfer.donor import load_donor

HEIC = (SAMPLES / "turned.heic").read_bytes()  # red beside blue, as a phone that is held upright stores it


def opened(source, shape=None, **options):
    return load(discover(source, DataOptions(**options)), DataOptions(**options), shape)


def table(path, *rows):
    with open(path, "w", newline="") as file:
        csv.writer(file).writerows(rows)


def test_shapes_of_any_ink_show_on_a_transparent_ground(tmp_path):
    def icon(number, ink):
        image = Image.new("RGBA", (16, 16))
        ImageDraw.Draw(image).polygon(np.random.default_rng(number).integers(16, size=12).tolist(), fill=ink)
        return image

    for number in range(30):
        save(icon(number, "black"), tmp_path / f"icons/{'ab'[number % 2]}/{number}.png")
    assert not opened("icons").pixels.contrasting_ground
    for number, ink in enumerate(("white", "#f0f0f0", "grey")):  # too few for a sample to be sure of finding
        save(icon(number, ink), tmp_path / f"icons/a/other-{number}.png")
    data = opened("icons", Shape(16))
    assert all(np.ptp(each) > 100 for each in data.select(np.arange(33), Shape(16)).read(np.arange(33)))
    model = api.train(small_network(), "icons", epochs=1, out="m")
    file = api.export(model, out="m.onnx").path
    own, exported = (api.predict(each, "icons/a/other-0.png").predictions[0].probability for each in (model, file))
    assert own == pytest.approx(exported, abs=1e-4)


def test_one_kind_of_long_picture_is_not_cropped_for_the_sake_of_the_others():
    pictures = [picture("red", n).resize((64, 16) if n % 5 == 0 else (16, 16)) for n in range(45)]
    assert (
        discover([(each, n % 2) for n, each in enumerate(pictures)], DataOptions()).survey.framing_for((1, 1))
        == "squash"
    )


@pytest.mark.parametrize(("pairs", "is_harmed"), [(100, True), (30, True), (0, False)])
def test_mirroring_is_found_to_harm_among_many_classes(pairs, is_harmed):
    rng = np.random.default_rng(0)
    looks = rng.integers(0, 200, (200, 4, 4, 3)).repeat(4, 1).repeat(4, 2)
    looks[200 - pairs :] = looks[:pairs, :, ::-1]
    labels = np.arange(2000) % 200
    pictures = (looks[labels] + rng.integers(0, 50, (2000, 16, 16, 3))).astype("u1")
    if not pairs:  # each class is then seen from both sides
        pictures[1000:] = pictures[1000:, :, ::-1]
    data = opened((pictures, labels), Shape(16))
    assert ("mirroring" in harmed_outputs(data, Shape(16))) == is_harmed


def test_heic_is_read_and_a_class_that_cannot_be_stops_the_command(tmp_path):
    root = write_classes(tmp_path / "d")
    (root / "phone").mkdir()
    (root / "phone/IMG_1.HEIC").write_bytes(HEIC)
    assert api.inspect_data(root).classes["phone"] == 1
    upright = open_picture(str(root / "phone/IMG_1.HEIC"))
    assert upright.shape == (32, 16, 3) and (upright[2, 8].argmax(), upright[-2, 8].argmax()) == (0, 2)
    (root / "phone/IMG_1.HEIC").write_bytes(HEIC[:200])
    with pytest.raises(UserError, match="no picture of the class 'phone' can be read"):
        api.inspect_data(root)
    rows = [(f"{name}/{n}.png", name) for name in ("red", "blue", "green", "gone") for n in range(8)]
    table(root / "labels.csv", ("file", "label"), *rows)
    with pytest.raises(UserError, match="every picture of the class 'gone' is missing"):
        api.inspect_data(root, layout="labels")


def test_training_on_names_the_classes_that_it_would_forget(trained, tmp_path):
    fewer = write_classes(tmp_path / "fewer", classes=("red", "blue"), start=100)
    with pytest.raises(UserError, match="also knows green"):
        api.train(trained, fewer, init=trained, epochs=1, out="on")
    assert api.train(trained, fewer, init=trained, epochs=1, drop_classes=True, out="on").record.classes == [
        "blue",
        "red",
    ]


def test_an_edited_table_is_kept_and_an_unedited_one_is_replaced(tmp_path):
    def write(text):
        with keeping_edits(file := tmp_path / "table.csv"):
            file.write_text(text)

    write("first")
    write("second")
    for notes in ("my notes", "more notes"):
        (tmp_path / "table.csv").write_text(notes)
        write("later")
    found = {file.name: file.read_text() for file in tmp_path.glob("*.csv")}
    assert found == {"table.csv": "later", "table-edited.csv": "my notes", "table-edited-2.csv": "more notes"}


@pytest.mark.parametrize("name", ["pixels.npy", "facts.npy", "relatives.npy", "0.png"])
@pytest.mark.parametrize("damage", [lambda file: os.truncate(file, file.stat().st_size // 2), Path.unlink])
def test_a_damaged_file_in_the_cache_is_made_again(tmp_path, name, damage):
    archive = shutil.make_archive("d", "zip", write_classes(tmp_path / "d"))

    def read():
        data = opened(archive, Shape(16), cache_dir="cache")
        return data.fingerprint, data.examples("train", Shape(16)).in_memory().store.tobytes()

    before = read()
    damage(next(Path("cache").rglob(name)))
    assert read() == before


@pytest.mark.parametrize("change", [Path.unlink, lambda file: save(picture("blue", 99), file)])
def test_a_picture_that_changes_during_a_command_is_named(tmp_path, change):
    data = opened(write_classes(tmp_path / "d"), Shape(16))
    change(file := Path(data.catalog.pictures.name(int(data.splits["validation"][0]))))
    with pytest.raises(UserError, match=f"{file.name} has been moved or changed"):
        data.examples("validation", Shape(12))


def test_an_interval_covers_as_often_as_it_claims_when_pictures_come_in_groups():
    rng, units, covered = np.random.default_rng(0), np.arange(8).repeat(20), []
    for _ in range(60):
        first, second = (Scores(np.zeros(160, int), rng.random((8, 2))[units], units=units) for _ in range(2))
        gap = paired_difference(first.accuracy() - second.accuracy(), first.resampled(), second.resampled())
        covered.append(gap.low <= 0 <= gap.high)
    assert np.mean(covered) >= 0.9


def test_a_score_on_a_handful_of_pictures_comes_with_its_interval(nas, trained, tmp_path):
    expected = stats.binomtest(7, 10).proportion_ci(method="wilson")
    assert (share_interval(0.7, 10).low, share_interval(0.7, 10).high) == pytest.approx(expected, abs=1e-3)
    two = write_classes(tmp_path / "two", per_class=1, classes=("red", "blue"), start=100)
    assert "100.0% (34% to 100%)" in nas.text("evaluate", trained.folder, two)


def test_a_few_perfect_answers_do_not_make_a_multi_label_model_certain():
    labels, model = (
        np.eye(2, dtype="f4")[[0, 1, 0, 1, 0, 1]],
        torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(3, 2)),
    )
    scores = Scores(labels, 6 * labels - 3, TASKS["multilabel"])
    assert 3 / fit_temperature(Classifier(model), torch.rand(2, 3, 1, 1), scores) == pytest.approx(np.log(7), abs=0.1)


def test_assigned_rows_keep_their_split_and_the_unassigned_fill_the_others(tmp_path):
    root = write_classes(tmp_path / "d", per_class=30)
    uses = ["TEST"] * 4 + ["TRAIN"] * 12 + ["UNASSIGNED"] * 14
    rows = [(use, f"{name}/{n}.png", name) for name in ("red", "blue", "green") for n, use in enumerate(uses)]
    table(root / "all.csv", ("whatever", "path", "label"), *rows)
    data = opened(root)
    found = {
        split: {uses[int(Path(data.catalog.pictures.name(n)).stem)] for n in own} for split, own in data.splits.items()
    }
    assert found == {"train": {"TRAIN", "UNASSIGNED"}, "validation": {"UNASSIGNED"}, "test": {"TEST"}}


def test_a_table_of_sites_beside_the_labels_gives_groups(tmp_path):
    for number in range(60):
        save(picture("red", number), tmp_path / f"d/train_features/ZJ{number}.png")
    sites = [(f"ZJ{n}", f"train_features/ZJ{n}.png", f"S{n // 5}") for n in range(60)]
    table("d/train_features.csv", ("id", "filepath", "site"), *sites)
    table("d/train_labels.csv", ("id", "fox", "hare"), *[(f"ZJ{n}", n % 2, 1 - n % 2) for n in range(60)])
    data = opened("d")
    assert data.classes == ["fox", "hare"] and len(set(data.units)) == 12


@pytest.mark.parametrize(
    ("label_of", "disagrees"),
    [
        (lambda name, n: "blue" if (name, n) == ("red", 0) else name, True),
        (lambda name, n: {"red": "blue", "blue": "red"}.get(name, name), True),
        (lambda name, n: "sky" if name == "blue" or (name, n) == ("red", 0) else f"not-{name}", True),
        (lambda name, n: name.upper(), False),
        (lambda name, n: "xy"[n % 2], False),
    ],
    ids=["one slip", "swapped", "other names", "other letters", "folders are batches"],
)
def test_a_labels_file_that_disagrees_with_the_folders_gets_a_question(tmp_path, label_of, disagrees):
    root = write_classes(tmp_path / "d")
    rows = [(f"{name}/{n}.png", label_of(name, n)) for name in ("red", "blue", "green") for n in range(8)]
    table(root / "labels.csv", ("file", "label"), *rows)
    if disagrees:
        with pytest.raises(UserError, match=r"disagree.*--layout labels"):
            opened(root)
    assert set(opened(root, layout="labels" if disagrees else "auto").classes) == {label for _, label in rows}


def test_a_file_of_weights_gets_its_own_normalisation_or_is_refused():
    weights = timm.create_model("mobilenetv3_large_100").state_dict()

    def donor(stem):
        save_file(weights, f"{stem}.safetensors")
        return load_donor(f"{stem}.safetensors")

    assert donor("mobilenetv3_large_100.miil_in21k_ft_in1k").model.normalisation == ((0, 0, 0), (1, 1, 1))
    for stem, message in (("mobilenetv3_large_100", "several normalisations"), ("model", "does not say which")):
        with pytest.raises(UserError, match=rf"{message}.*config\.json"):
            donor(stem)


def test_models_are_compared_on_the_classes_that_both_know(trained, tmp_path):
    two = api.train(
        small_network(), write_classes(tmp_path / "two", 20, ("green", "red"), 100), epochs=8, learning_rate=0.2
    )
    found = api.compare(trained, two, data=write_classes(tmp_path / "new", 10, start=200), max_seconds=0.05)
    assert [(row.accuracy, row.measured_on) for row in found.rows] == [(1, "20 unseen pictures")] * 2
    assert found.rows[1].difference == 0 and any("leaves out blue" in warning for warning in found.warnings)


def test_a_filter_that_refuses_the_weights_is_named(monkeypatch):
    class Filter(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_error(403)

    with http.server.HTTPServer(("127.0.0.1", 0), Filter) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setattr("huggingface_hub.hf_hub_url", lambda *_: f"http://127.0.0.1:{server.server_port}/weights")
        monkeypatch.setattr(hub, "cached_weights", lambda _: None)
        with pytest.raises(UserError, match="filter on this network, refuses the request with status 403"):
            hub.require_reachable("mobilenetv3_small_100.lamb_in1k")
        server.shutdown()


def test_mistakes_in_flags_are_found_before_any_picture_is_read(nas, trained, finished_run, pictures, monkeypatch):
    for module in ("api.training", "search.prepare"):
        monkeypatch.setattr(f"nas.{module}.discover", Mock(side_effect=AssertionError))
    monkeypatch.setattr(hub, "require_reachable", Mock(side_effect=UserError("no network")))
    assert "seed was 0" in nas.error("train", trained.folder, pictures, "--out", trained.folder, "--seed", 1)
    assert "no network" in nas.error("train", "timm:resnet18.a1_in1k", pictures)
    with pytest.raises(UserError, match="--proxy-steps was 10"):
        api.search(pictures, space=small_space(), out=finished_run.folder, **QUICK | {"proxy_steps": 11})
    Path("space.yaml").write_text("name: mine\n")
    assert "--space space.yaml" in nas.error("describe", "space.yaml")


def test_rows_for_each_label_of_a_picture_must_agree_on_its_split(tmp_path):
    for number in range(12):
        save(picture("red", number), tmp_path / f"d/{number}.png")
    rows = [(f"{number}.png", label, "train") for number in range(12) for label in "ab"[: 1 + number % 2]]
    table("d/labels.csv", ("file", "label", "split"), *rows, ("0.png", "b", "test"))
    with pytest.raises(UserError, match=r"0.png is a \(train\)"):
        opened("d", task="multilabel")


def test_a_table_that_is_not_used_gives_no_splits(tmp_path):
    write_classes(tmp_path / "d", 12)
    for name in CLASSES:
        (tmp_path / f"d/{name}/0.png").rename(tmp_path / f"d/{name}/first.png")
    Path("d/test.txt").write_text("red/1.png\nred/2.png\nfirst.png\n")  # the last could be any of three
    catalog = discover("d", DataOptions())
    assert "test" not in catalog.splits and any("test.txt is not used" in str(doubt) for doubt in catalog.doubts)


def test_a_class_whose_pictures_are_all_missing_stops_a_mapping_of_splits_too(tmp_path):
    write_classes(tmp_path / "test", 4, CLASSES[:2], start=20)
    files = sorted(write_classes(tmp_path / "train", 6, CLASSES[:2]).glob("*/*"))
    rows = [(f"{file.parent.name}/{file.name}", file.parent.name) for file in files]
    table("train/labels.csv", ("file", "label"), *rows, ("red/0.png.gone.png", "red"))
    with pytest.raises(UserError, match="every picture of the class 'red' is missing"):
        discover({"train": "train", "test": "test"}, DataOptions())
