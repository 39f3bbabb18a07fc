"""`nas fit`. The donors and the teacher are small networks with random weights, so nothing is downloaded."""

import csv
import json
import os
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import onnxruntime
import pytest
import timm
import torch
from helpers import QUICK, SAMPLES, calibrated, picture, save, small_network, small_space, write_classes

from nas import UserError, api
from nas.costs.counts import count
from nas.fitting import training, workflow
from nas.fitting.plan import constants
from nas.runs.fits.record import FitRecord
from nas.scaling.lines import LINES, sizes_of
from nas.training.monitor import Monitor

SMALL, LARGER = "timm:mobilenetv3_small_050.lamb_in1k", "timm:mobilenetv3_small_075.lamb_in1k"
TEACHER = "timm:test_vit.r160_in1k"
BRIEF = {"time": "1h", "trials": 1, "batch_size": 8, "device": "cpu", "precision": "fp32", "out": "fit"}


@pytest.fixture
def hub(offline_hub, short_mobilenets, monkeypatch):
    def create_model(name, **options):
        return create(name, **options) if "vit" in name else calibrated(create(name, **options))

    create = timm.create_model
    monkeypatch.setattr(timm, "create_model", create_model)
    monkeypatch.setattr(workflow, "DEFAULT_DONORS", (SMALL, LARGER))
    monkeypatch.setattr(workflow, "require_reachable", lambda _: None)
    for module in ("fitting.workflow", "runs.fits.record"):
        monkeypatch.setattr(f"nas.{module}.DEFAULT_TEACHER", TEACHER)


@pytest.fixture(autouse=True)
def short_trainings(monkeypatch):
    for name in ("MOST_EPOCHS", "MOST_EPOCHS_OF_FEW_PICTURES", "MOST_EPOCHS_FROM_SCRATCH"):
        monkeypatch.setattr(constants, name, 2)
    monkeypatch.setattr(constants, "SIZE_COSTS", {"L": 1.1, "M": 0.8, "S": 0.6})  # these networks are small already
    monkeypatch.setattr("nas.scaling.lines._SIZES", [(32, 1, 32)])
    monkeypatch.setattr("nas.timing.latency.timer._REFERENCE_SECONDS", 0)
    monkeypatch.setattr("nas.fitting.context._MOST_ENLARGED", 32)
    monkeypatch.setattr("nas.timing.network_timer._LATENCY_SECONDS", 0)
    monkeypatch.setattr("nas.report.pages.get_plotlyjs", str)


@pytest.fixture
def without_onnx(monkeypatch):
    """The front is then along MACs, which have no noise."""
    monkeypatch.setattr("nas.fitting.listing.find_spec", lambda _: None)


def interrupted(monkeypatch, name, *words, **settings):
    """Stop a fit after the first epoch of this model."""

    def epoch_ended(monitor, *_):
        if monitor._record.spec.name == name:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Monitor, "epoch_ended", epoch_ended)
        api.fit(*words, **settings)
    return FitRecord.load(settings["out"])


def check_choosing_again(nas, fit, found):
    assert nas("show", fit) == found and api.show(fit).recommended.name == found["recommended"]
    smallest = min((m for m in found["models"] if not m["is_teacher"]), key=lambda model: model["params"])
    assert smallest["file_bytes"] == Path(smallest["path"], "model.onnx").stat().st_size
    chosen = api.show(fit, max_params=smallest["params"]).recommended
    assert chosen.params == smallest["params"] and api.load_model(f"{fit}:{chosen.name}").folder == fit / chosen.folder
    assert f"predict {fit}:{chosen.name}" in nas.text("show", fit, "--max-params", smallest["params"])
    assert "Raise them" in nas.error("show", fit, "--max-latency-ms", 1e-5)
    assert "did you mean" in nas.error("export", f"{fit}:mobilenetv3_small_050-32-prob")

    nas("show", fit, "--kit", "kit")
    script = "import sys, runpy; sys.modules.update(torch=None); runpy.run_path('kit/measure.py', run_name='__main__')"
    subprocess.run([sys.executable, "-c", script, "--passes", "1"], check=True)
    timed, slowest = (
        json.loads(Path("kit/profile.json").read_text()),
        [m["name"] for m in found["models"] if not m["is_teacher"]][-1],
    )
    timed["ms"] = [5 if name == slowest else 50 for name, _ in timed["models"]]
    Path("board.json").write_text(json.dumps(timed))
    assert nas("show", fit, "--profile", "board.json", "--max-latency-ms", 10)["recommended"] == slowest
    assert "Make a new --kit" in nas.error("show", fit, "--profile", SAMPLES / "fit-latencies-v1.json")


def test_a_wrong_label_is_listed_first_and_shown_on_request(nas, hub, tmp_path):
    pictures = write_classes(tmp_path / "pictures", per_class=20, size=32)
    for number in range(4):  # at least one of them is for training
        save(picture("red", 100 + number, 32), pictures / f"blue/misfiled-{number}.png")
    api.fit(pictures, time=0.1, out="fit")
    first = next(csv.DictReader(Path("fit/suspect-labels.csv").read_text().splitlines()))
    assert "misfiled" in first["path"] and first["label"] == "blue" != first["predicted"]
    assert "<img" not in Path("fit/report.html").read_text()
    nas("report", "fit", "--mistakes", pictures.rename(tmp_path / "moved"))
    assert f"blue/{Path(first['path']).name} is labelled <b>blue</b>" in Path("fit/report.html").read_text()


def test_the_default_fit_serves_after_a_kill_resumes_elsewhere_and_goes_on_with_more_time(
    nas, hub, tmp_path, monkeypatch
):
    pictures = write_classes(tmp_path / "pictures", per_class=14, size=32)
    before = interrupted(monkeypatch, "L", pictures, **BRIEF).models
    assert {model.donor for model in before if model.kind == "probe"} == {SMALL, LARGER, TEACHER}
    assert [each.label for each in api.predict("fit", pictures / "red/0.png").predictions] == ["red"]
    assert "has not finished" in api.report("fit").read_text()

    moved = (tmp_path / "fit").rename(tmp_path / "moved")
    (moved / "models/teacher/targets.safetensors").write_bytes(b"damaged")
    assert "--balanced was not set" in nas.error("fit", pictures, "--out", moved, "--balanced")
    assert "other pictures" in nas.error("fit", pictures, "--out", moved, "--split-seed", 1)
    found = nas("fit", pictures, "--out", moved)
    assert "Resuming after epoch 1" in nas.stderr and "left out" not in found["summary"]
    record = FitRecord.load(moved)
    assert [m.name for m in record.models[: len(before)]] == [m.name for m in before] and found["trials"] == 1
    documented = (Path(__file__).parents[1] / "docs/fit.md").read_text().partition("`--json` gives")[2]
    assert set(re.findall(r"`(\w+)`", re.sub(r"\(.*?\)", "", documented, flags=re.S))) <= {*found, *found["models"][0]}
    assert "apache-2.0" in found["summary"] and " against mobilenetv3" in found["summary"]
    for model in found["models"]:
        assert api.evaluate(model["path"], pictures).accuracy == model["test_accuracy"] and model["step_ms"] > 0
        assert onnxruntime.InferenceSession(f"{model['path']}/model.onnx").get_outputs()[0].shape == ["batch", 3]
        assert model["kind"] == "probe" or model["teacher"] == "teacher"
        assert "latency_ms" in model["intervals"] and ("step_ms" in model["intervals"]) != bool(model["predicted"])
    assert api.resolve(moved / "family/L.json") == api.resolve(f"{moved}:L")
    assert api.predict(f"{moved}:teacher", pictures / "red/0.png").predictions[0].label == "red"
    assert "latency ms" in nas.text("fit", pictures, "--out", moved) and FitRecord.load(moved) == record

    check_choosing_again(nas, moved, found)

    monkeypatch.setattr(constants, "WORTH_ANOTHER_CHAIN", 1e9)
    more = nas("fit", pictures, "--out", moved, "--time", "2h", "--trials", 2)
    assert {m.name for m in record.models} <= {m["name"] for m in more["models"]} and more["trials"] == 2
    assert "L-2" not in [model["name"] for model in more["models"]]
    student = api.train(small_network(), pictures, teacher=moved, split_seed=1, epochs=1, out="student")
    assert any("learns from" in leak for leak in student.record.data.leaks)


def test_the_teachers_features_are_timms_class_token_and_mean_patch(hub, pictures, without_onnx, monkeypatch):
    extra = write_classes(Path("extra"), per_class=5, start=100)
    record = interrupted(monkeypatch, "L", pictures, unlabelled=extra, donor=SMALL, **BRIEF)
    assert (record.teaching.name, record.teaching.unlabelled) == ("teacher", 15)
    model, images = api.load_model("fit:teacher").module(), torch.rand(2, 3, 128, 128)
    reference = timm.create_model(TEACHER[5:], img_size=128).eval()
    reference.load_state_dict(model.network.backbone.state_dict(), strict=False)
    tokens = reference.forward_features((images - model.mean) / model.std)
    expected = model.network.head(torch.cat([tokens[:, 0], tokens[:, 1:].mean(1)], 1))
    torch.testing.assert_close(model(images), expected)
    assert api.load_model("fit/models/L").record.unlabelled == str(extra.resolve())


def test_under_a_limit_that_no_stock_network_meets_every_size_is_within_it(
    nas, hub, pictures, without_onnx, monkeypatch
):
    listed, scandir = [], os.scandir
    monkeypatch.setattr(os, "scandir", lambda path=".": listed.append(str(path)) or scandir(path))
    result = api.fit(pictures, max_params="30k", teacher="none", **BRIEF)
    assert listed.count(str(pictures.resolve())) == 1  # for all its jobs together
    assert result.recommended.latency_ms is None and result.recommended.kind == "searched"
    assert all(model.params <= 30_000 for model in result.models if model.kind == "searched")
    assert "Not considered" in result.summary and not any(model.teacher for model in result.models)
    assert "no network will do" in nas.error("fit", pictures, "--max-macs", 1000, "--out", "none")


def test_a_limit_is_met_even_when_there_is_no_time(hub, pictures, without_onnx, monkeypatch):
    monkeypatch.setattr("nas.runs.fits.record.FitRecord.beats_chance", lambda *_: True)
    result = api.fit(pictures, max_macs="150k", time=0.1, donor=SMALL, out="fit")
    assert result.recommended.name == "S" and result.recommended.macs <= 150_000


def test_another_machines_profile_decides_the_donor_the_resolution_and_the_latency(hub, pictures, monkeypatch):
    monkeypatch.setattr("nas.timing.latency.measure.PASSES", 1)
    monkeypatch.setattr("nas.timing.latency.profiling.PRUNED_NETWORKS", 10)
    profile = api.profile(donor=LARGER, resolution=32, runtime="onnxruntime", classes=3, held_out=3)
    assert 0 < profile.pruned_error < 2 and "after channel pruning" in profile._headline()
    slow = replace(profile, ms=[100 * ms for ms in profile.ms])
    limit = 0.8 * slow.latency_ms(slow.networks[0])
    result = api.fit(pictures, profile=slow, max_latency_ms=limit, **BRIEF)
    assert {(model.donor, model.resolution) for model in result.record.students} == {(LARGER, 32)}
    assert result.recommended.kind == "searched"
    assert 10 * result.recommended.latency_ms < result.cost(result.recommended) < limit
    assert "its parameters" in result.summary  # the teacher has no latency on that machine
    assert api.fit(pictures, out="fit").record == result.record


def test_a_short_fit_is_a_probe_and_more_time_prunes_also_for_deep_oblong_pictures_and_numbers(hub):
    values = np.random.default_rng(0).uniform(400, 4000, 60)
    images = np.broadcast_to(values[:, None, None, None], (60, 16, 32, 5)).astype(np.uint16)
    data, settings = (images, 1000 + values), {"task": "regression", "device": "cpu", "batch_size": 8, "out": "fit"}
    result = api.fit(data, time=0.1, **settings)
    assert [model.kind for model in result.models] == ["probe"] and result.recommended.accuracy > 0.7
    assert "too little time to search" in result.summary and "overran" in result.summary
    more = api.fit(data, time="1h", trials=1, **settings)
    assert "does not take these bands, so the best model so far taught" in more.summary
    assert {model.teacher for model in more.models if model.kind == "searched"} == {more.record.teaching.name}
    for model in more.models:
        exported = api.evaluate(f"fit/{model.folder}/model.onnx", data)
        assert exported.accuracy == pytest.approx(model.test_accuracy, abs=1e-3)


def test_offline_the_best_model_teaches_and_the_summary_says_so(hub, pictures, without_onnx, monkeypatch):
    monkeypatch.setattr("nas.fitting.teaching.time_teacher", Mock(side_effect=UserError("there is no network")))
    interrupted(monkeypatch, "M", pictures, donor=SMALL, **BRIEF)
    result = api.show("fit")
    assert "could not be used, so the best model so far taught instead" in result.summary
    assert result.record.find(result.record.find("L").teacher).kind == "probe"


def test_a_fit_at_chance_keeps_its_folder_and_names_what_to_try(nas, hub, tmp_path):
    for number in range(120):
        save(picture("red", number, 48), tmp_path / f"noise/{'ab'[number % 2]}/{number}.png")
    message = nas.error("fit", "noise", "--time", 0.1, "--resolution", 32, "--out", "fit")
    assert "--resolution, up to the pictures' own 48 px" in message and Path("fit/report.html").exists()
    assert "than guessing" in nas("show", "fit")["summary"]


def test_a_search_flag_is_refused_when_typed_and_ignored_in_a_config(nas, hub, pictures):
    assert "--finalists would do nothing" in nas.error("fit", pictures, "--finalists", 2)
    Path("old.yaml").write_text(f"data: {pictures}\nfinalists: 2\nworkers: 2\ntime: 0.1\n")
    assert nas("fit", "--config", "old.yaml", "--out", "fit")["finished"]
    assert nas("fit", pictures, "--finalists", 2, "--out", "fit")["finished"]  # as the command that began it


def test_without_weights_only_the_demo_goes_on_from_scratch(nas, pictures, monkeypatch):
    monkeypatch.setattr(workflow, "require_reachable", Mock(side_effect=UserError("no network")))
    assert "--donor none" in nas.error("fit", pictures)
    record = workflow._new("demo", api.FitOptions(), None, "")
    assert record.donors == [] and "from scratch" in record.notes[0]


def test_a_search_of_the_users_space_picks_the_parent_and_a_model_that_fails_is_left_out(
    hub, pictures, monkeypatch, without_onnx
):
    def set_up(spec, *others):
        if spec.name == "M":
            raise UserError("training diverged. Try a lower --learning-rate")
        return real(spec, *others)

    real, reference = training.set_up, "timm:test_resnet.r160_in1k"
    monkeypatch.setattr(training, "set_up", set_up)
    space = replace(small_space(channels=48), head=64)
    result = api.fit(pictures, out="fit", space=space, trials=1, donor="none", references=reference, **QUICK)
    made = [(model.name, model.kind) for model in result.record.models]
    assert made[:3] == [(reference, "finetuned"), ("parent", "stock"), ("L", "searched")]
    assert api.resolve("fit:parent").id == api.resolve("fit/parent-search").id
    assert "M is left out: training diverged." in result.summary and not Path("fit/parent-search/family").exists()
    assert api.load_model("fit:L").record.recipe.batch_size == QUICK["batch_size"]


def test_from_scratch_the_better_line_is_trained_on_and_pruned_also_after_a_move(
    pictures, tmp_path, monkeypatch, without_onnx
):
    interrupted(monkeypatch, "residual", pictures, donor="none", **BRIEF)
    result = api.fit(pictures, out=(tmp_path / "fit").rename("moved"))
    models = {model.name: model for model in result.models}
    assert {models[line].kind for line in LINES} == {"stock"} and not any(m.teacher or m.donor for m in result.models)
    assert max(models[line].macs for line in LINES) > models["L"].macs > models["M"].macs > models["S"].macs
    assert api.resolve("moved/family/S.json") == api.resolve("moved:S")


@pytest.mark.parametrize("size", [8, 28, 64, 160, 1000])
def test_each_lines_sizes_rise_and_end_in_a_small_map(size, monkeypatch):
    monkeypatch.undo()
    for networks in (sizes_of(line, size) for line in LINES):
        macs = [count(network, 10).macs for network in networks]
        assert macs == sorted(macs) and macs[-1] > 50 * macs[0]
        assert all(each.blocks()[-1].output_shape[1] <= 5 and each.resolution <= size for each in networks)


@pytest.mark.parametrize("name", ["fit-v1-finished", "fit-v2-finished", "fit-v3"])
def test_a_finished_fit_of_any_release_opens_and_serves(nas, pictures, tmp_path, name):
    before = api.show(shutil.copytree(SAMPLES / name, tmp_path / "fit")).recommended
    assert nas("fit", pictures, "--out", "fit")["recommended"] == before.name
    assert api.evaluate("fit", pictures).accuracy == before.test_accuracy


@pytest.mark.parametrize(
    ("name", "donor"),
    [
        ("fit-v1-first-epoch", "none"),
        ("fit-v1-interrupted", None),
        ("fit-v1-interrupted", SMALL),
        ("fit-v2-interrupted", "none"),
    ],
)
def test_an_unfinished_fit_of_an_earlier_release_keeps_its_models_and_goes_on(hub, pictures, without_onnx, name, donor):
    folder = shutil.copytree(SAMPLES / name, Path("fit"))
    if donor == SMALL:  # a sample with a donor's weights would be too large to keep
        document = json.loads((folder / "fit.json").read_text())
        (folder / "fit.json").write_text(json.dumps(document | {"donor": donor}))
        (folder / "config.yaml").write_text(f"version: 1\ndata: pictures\ndonor: {donor}\nbatch_size: 8\n")
    before = FitRecord.load(folder).models
    weights = [(folder / model.folder / "weights.safetensors").read_bytes() for model in before]
    record = api.fit(pictures, out="fit", donor=donor, trials=1).record
    assert record.finished and [m.resampled for m in record.models[: len(before)]] == [m.resampled for m in before]
    assert [(folder / model.folder / "weights.safetensors").read_bytes() for model in before] == weights
    assert "searched" in {model.kind for model in record.models[len(before) :]}


def test_an_int8_fit_scores_the_files_that_ship_and_keeps_them_within_the_limits(nas, hub, tmp_path, monkeypatch):
    monkeypatch.setattr(workflow, "INT8_DONORS", (SMALL,))
    monkeypatch.setattr("nas.export.quantizing.training._STEPS", 2)
    pictures = write_classes(tmp_path / "pictures", per_class=14, size=32)
    result = api.fit(pictures, **BRIEF, teacher="none", max_ram_kb=40, max_flash_kb=120)
    for model in result.models:
        file = result.folder / model.folder / "model.tflite"
        assert api.evaluate(file, pictures).accuracy == model.test_accuracy
        assert result.file_bytes(model) == file.stat().st_size <= 1000 * model.costs["flash_kb"]
    chosen = result.recommended
    assert chosen.kind == "searched" and chosen.costs["ram_kb"] <= 40 and chosen.costs["flash_kb"] <= 120
    assert "RAM kB" in nas.text("show", "fit") and "flash kB" in Path("fit/report.html").read_text()
    assert nas("export", "fit", "--out", "a.tflite")["ram_kb"] == chosen.costs["ram_kb"]
    assert Path("a.tflite").read_bytes() == (result.folder / chosen.folder / "model.tflite").read_bytes()
    nas("export", "fit", "--out", "b.tflite", "--input", "uint8")
    assert api.evaluate("b.tflite", pictures).accuracy == chosen.test_accuracy
