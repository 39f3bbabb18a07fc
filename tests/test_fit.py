"""`nas fit` and its recommendation. The donors are small MobileNets with random weights, so nothing is downloaded."""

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
from helpers import QUICK, SAMPLES, calibrated, picture, save, small_network, small_space, write_classes
from scipy import stats

from nas import UserError, api
from nas.common.files import to_plain
from nas.costs.counts import count
from nas.costs.reward import Objective
from nas.device.runtime import choose_runtime
from nas.fitting import cutting, from_scratch, training, workflow
from nas.runs.fit_record import FitRecord, FittedModel
from nas.runs.fit_result import FitResult
from nas.runs.search_record import SearchRecord
from nas.scaling.lines import LINES, sizes_of
from nas.training.scoring import Scores

SMALL, LARGER = "timm:mobilenetv3_small_050.lamb_in1k", "timm:mobilenetv3_small_075.lamb_in1k"
BRIEF = {"time": "1h", "trials": 4, "batch_size": 8, "device": "cpu", "precision": "fp32", "out": "fit"}


@pytest.fixture
def hub(offline_hub, short_mobilenets, monkeypatch):
    create = timm.create_model
    monkeypatch.setattr(timm, "create_model", lambda *words, **options: calibrated(create(*words, **options)))
    monkeypatch.setattr(workflow, "DEFAULT_DONORS", (SMALL, LARGER))
    monkeypatch.setattr(workflow, "require_reachable", lambda _: None)


@pytest.fixture(autouse=True)
def short_trainings(monkeypatch):
    monkeypatch.setattr("nas.fitting.training._MOST_EPOCHS", {"finetune": 1, "default": 2})
    monkeypatch.setattr(from_scratch, "STOCK", "efficientnet-b0")
    monkeypatch.setitem(from_scratch.PUBLISHED, "efficientnet-b0", small_network())
    monkeypatch.setattr("nas.scaling.lines._SIZES", [(8, 1, 32), (16, 1, 32)])
    monkeypatch.setattr("nas.search.latency._BLOCKS", 20)
    monkeypatch.setattr("nas.search.latency._NETWORKS", 3)
    monkeypatch.setattr("nas.timing.latency.timer._REFERENCE_SECONDS", 0)
    monkeypatch.setattr("nas.fitting.scouting._MOST_ENLARGED", 32)
    monkeypatch.setattr("nas.timing.network_timer._LATENCY_SECONDS", 0)
    monkeypatch.setattr("nas.report.pages.get_plotlyjs", str)


@pytest.fixture
def without_onnx(monkeypatch):
    for module in ("costs", "training"):
        monkeypatch.setattr(f"nas.fitting.{module}.find_spec", lambda _: None)


def result_of(*rows, **objective):
    """Each row is a name, the pictures that it gets wrong of 1,000, and its latency."""
    models = [
        FittedModel(
            name=name, kind="searched" if name in "SML" else "finetuned", folder=name, resolution=8, inherited=None,
            accuracy=1 - len(wrong) / 1000, test_accuracy=len(wrong) / 1000, params=round(1000 * latency), step_ms=1,
            latency_ms=latency, costs={"latency_ms": latency}, seconds=1, macs=1,
            resampled=Scores(np.zeros(1000, int), np.eye(2)[np.isin(np.arange(1000), wrong) * 1]).resampled(),
        )
        for name, wrong, latency in rows
    ]  # fmt: skip
    record = FitRecord(budget_seconds=100, donor=None, references=[], models=models, finished=True)
    return FitResult(Path(), replace(record, objective=Objective(**objective)))


def test_the_fastest_model_within_noise_of_the_best_is_recommended():
    rows = [("S", range(150), 1), ("M", range(20, 128), 2), ("resnet", range(100), 20)]
    result = result_of(*rows)
    assert result.recommended.name == "M"
    right = [~np.isin(np.arange(1000), wrong) * 1.0 for _, wrong, _ in rows]
    gap = result.gap(result.recommended)
    assert (gap.low, gap.high) == pytest.approx(stats.ttest_rel(right[1], right[2]).confidence_interval(), abs=2e-3)
    assert result_of(*rows, min_accuracy=0.8).recommended.name == "S"
    beaten = result_of(rows[0], rows[2])
    assert beaten.recommended.name == "resnet" and "No searched network was a better choice" in beaten.summary
    for limit in ({"max_params": 5000}, {"max_latency_ms": 5}):
        assert result_of(rows[0], rows[2], **limit).recommended.name == "S"
    with pytest.raises(UserError, match="no model within its limits"):
        result_of(*rows, max_latency_ms=0.5).as_json()


def test_no_accuracy_is_given_up_for_no_gain_in_speed():
    result = result_of(("probe", range(20, 125), 1), ("tuned", range(100), 1))
    assert result.gap(result.record.models[0]).high > 0
    assert [result.recommended.name] == [model.name for model in result.front] == ["tuned"]


@pytest.mark.parametrize(
    ("wrong", "expected", "verdict"),
    [(range(20, 117), "stock", "+0.3 points"), (range(60), "M", "+4.0 points"), (range(140), "stock", "a loss")],
)
def test_a_searched_network_must_add_something_at_equal_latency(wrong, expected, verdict):
    result = result_of(("fast", range(300), 0.5), ("M", wrong, 0.95), ("stock", range(100), 1))
    (line,) = (line for line in result.summary.splitlines() if line.startswith("M against stock, at 0.95x its latency"))
    assert result.recommended.name == expected and verdict in line


@pytest.mark.parametrize("seconds", [104, 120])
def test_an_overrun_is_called_one(seconds):
    record = replace(result_of(("S", [], 1)).record, seconds=seconds)
    assert ("overran" in FitResult(Path(), record).summary) == (seconds == 120)


def check_choosing_again(nas, fit, found):
    assert nas("show", fit) == found and api.show(fit).recommended.name == found["recommended"]
    smallest = min(found["models"], key=lambda model: model["params"])
    assert smallest["file_bytes"] == Path(smallest["path"], "model.onnx").stat().st_size
    chosen = api.show(fit, max_params=smallest["params"]).recommended
    assert chosen.params == smallest["params"] and api.load_model(f"{fit}:{chosen.name}").folder == fit / chosen.folder
    assert f"export {fit}:{chosen.name}" in nas.text("show", fit, "--max-params", smallest["params"])
    assert "Raise them" in nas.error("show", fit, "--max-latency-ms", 1e-5)
    assert "did you mean" in nas.error("export", f"{fit}:mobilenetv3_small_050-32-prob")

    nas("show", fit, "--kit", "kit")
    script = "import sys, runpy; sys.modules.update(torch=None); runpy.run_path('kit/measure.py', run_name='__main__')"
    subprocess.run([sys.executable, "-c", script, "--passes", "1"], check=True)
    timed, slowest = json.loads(Path("kit/profile.json").read_text()), found["models"][-1]["name"]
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
    assert f"{Path(first['path']).name} is labelled <b>blue</b>" in Path("fit/report.html").read_text()


def test_the_default_fit_serves_after_a_kill_resumes_elsewhere_and_goes_on_with_more_time(
    nas, hub, tmp_path, monkeypatch
):
    pictures = write_classes(tmp_path / "pictures", per_class=14, size=32)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(cutting, "run_search", Mock(side_effect=KeyboardInterrupt))
        api.fit(pictures, **BRIEF)
    before = FitRecord.load(tmp_path / "fit").models
    assert {model.donor for model in before if model.kind == "probe"} == {SMALL, LARGER}
    assert [each.label for each in api.predict("fit", pictures / "red/0.png").predictions] == ["red"]
    assert "has not finished" in api.report("fit").read_text()

    moved = (tmp_path / "fit").rename(tmp_path / "moved")
    assert "--balanced was not set" in nas.error("fit", pictures, "--out", moved, "--balanced")
    assert "other pictures" in nas.error("fit", pictures, "--out", moved, "--split-seed", 1)
    found = nas("fit", pictures, "--out", moved)
    record, run = FitRecord.load(moved), SearchRecord.load(moved / "search")
    assert record.models[: len(before)] == before and found["trials"] == 4 and run.plan.proxy.steps == 0
    documented = (Path(__file__).parents[1] / "docs/fit.md").read_text().partition("`--json` gives")[2]
    assert set(re.findall(r"`(\w+)`", re.sub(r"\(.*?\)", "", documented, flags=re.S))) <= {*found, *found["models"][0]}
    assert "apache-2.0" in found["summary"] and "S against mobilenetv3" in found["summary"]
    parent = next(model for model in record.models if model.name == record.parent)
    assert run.plan.baseline_architecture == api.resolve(moved / parent.folder) and parent.kind == "finetuned"
    for model in found["models"]:
        assert api.evaluate(model["path"], pictures).accuracy == model["test_accuracy"] and model["step_ms"] > 0
        assert onnxruntime.InferenceSession(f"{model['path']}/model.onnx").get_outputs()[0].shape == ["batch", 3]
        assert model["kind"] != "searched" or (model["params"] <= parent.params and model["teacher"])
    assert api.resolve(moved / "family/S.json") == api.resolve(moved / "models/S")
    assert "latency ms" in nas.text("fit", pictures, "--out", moved) and FitRecord.load(moved) == record

    check_choosing_again(nas, moved, found)

    more = nas("fit", pictures, "--out", moved, "--time", "2h", "--trials", 5)
    assert FitRecord.load(moved).models[: len(record.models)] == record.models and more["trials"] == 5
    assert "S-2" in [model["name"] for model in more["models"]]
    latencies = {(api.resolve(model["path"]), model["latency_ms"]) for model in more["models"]}
    assert len(latencies) == len(dict(latencies)) < len(more["models"])  # one for each network, over all the starts
    student = api.train(small_network(), pictures, teacher=moved, split_seed=1, epochs=1, out="student")
    assert any("learns from" in leak for leak in student.record.data.leaks)


def test_under_a_limit_that_no_stock_network_meets_there_is_one_cut_within_it(nas, hub, pictures, monkeypatch):
    with monkeypatch.context() as patch:  # without the onnx extra, the front is along MACs
        for module in ("costs", "training"):
            patch.setattr(f"nas.fitting.{module}.find_spec", lambda _: None)
        result = api.fit(pictures, max_params="60k", **BRIEF)
    assert result.recommended.latency_ms is None and SearchRecord.load("fit/search").plan.front.cost == "macs"
    assert result.recommended.kind == "searched" and result.recommended.params <= 60_000
    assert "Not considered" in result.summary
    assert "no network in the space" in nas.error("fit", pictures, "--max-latency-ms", 1e-4, "--out", "none")


def test_a_search_that_ends_before_any_trial_meets_the_limit_still_gives_a_model(
    hub, pictures, without_onnx, monkeypatch
):
    listed, scandir = [], os.scandir
    monkeypatch.setattr(os, "scandir", lambda path=".": listed.append(str(path)) or scandir(path))
    result = api.fit(pictures, max_params="60k", donor=SMALL, **BRIEF | {"trials": 1})
    assert listed.count(str(pictures.resolve())) == 1  # for all its steps together
    assert result.recommended.name == "S" and result.recommended.params <= 60_000


def test_another_machines_profile_decides_the_donor_the_resolution_and_the_latency(hub, pictures, monkeypatch):
    monkeypatch.setattr("nas.timing.latency.measure.PASSES", 1)
    profile = api.profile(donor=LARGER, resolution=32, runtime="onnxruntime", classes=3, held_out=3)
    slow = replace(profile, ms=[100 * ms for ms in profile.ms])
    result = api.fit(pictures, profile=slow, max_latency_ms=(limit := 0.8 * slow.latency_ms(slow.networks[0])), **BRIEF)
    assert {(model.donor, model.resolution) for model in result.models} == {(LARGER, 32)}
    assert (
        result.recommended.name == "S" and 10 * result.recommended.latency_ms < result.cost(result.recommended) < limit
    )
    assert api.fit(pictures, out="fit").record == result.record


def test_a_short_fit_is_a_probe_and_more_time_searches_also_for_deep_oblong_pictures_and_numbers(hub):
    values = np.random.default_rng(0).uniform(400, 4000, 60)
    images = np.broadcast_to(values[:, None, None, None], (60, 16, 32, 5)).astype(np.uint16)
    data, settings = (images, 1000 + values), {"task": "regression", "device": "cpu", "batch_size": 8, "out": "fit"}
    result = api.fit(data, time=0.1, **settings)
    assert [model.kind for model in result.models] == ["probe"] and result.recommended.accuracy > 0.7
    assert "too little time to search" in result.summary and "overran" in result.summary
    more = api.fit(data, time="1h", trials=2, **settings)
    assert {model.kind for model in more.models} == {"probe", "finetuned", "searched"}
    for model in more.models:
        assert api.evaluate(f"fit/{model.folder}/model.onnx", data).accuracy == pytest.approx(
            model.test_accuracy, abs=1e-3
        )


def test_without_weights_only_the_demo_goes_on_from_scratch(nas, pictures, monkeypatch):
    monkeypatch.setattr(workflow, "require_reachable", Mock(side_effect=UserError("no network")))
    assert "--donor none" in nas.error("fit", pictures)
    record = workflow._new("demo", api.FitOptions(), None, "")
    assert record.donors == [] and "from scratch" in record.notes[0]


def test_without_a_donor_a_reference_is_compared_and_a_model_that_fails_is_left_out(
    hub, pictures, monkeypatch, without_onnx
):
    def set_up(spec, *others):
        if spec.name == from_scratch.STOCK:
            raise UserError("training diverged. Try a lower --learning-rate")
        return real(spec, *others)

    real = training.set_up
    monkeypatch.setattr(training, "set_up", set_up)
    settings = {"space": small_space(), "trials": 1, "donor": "none", "references": "timm:test_resnet.r160_in1k"}
    result = api.fit(pictures, out="fit", **settings, **QUICK)
    made = [(model.name, model.kind) for model in result.record.models]
    assert made[:3] == [("baseline", "searched"), ("timm:test_resnet.r160_in1k", "finetuned"), ("L", "searched")]
    assert "is left out: training diverged." in result.summary
    assert api.load_model(result.folder).record.recipe.batch_size == QUICK["batch_size"]


def test_from_scratch_the_better_line_is_trained_on_and_cut_also_after_a_move(nas, pictures, tmp_path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(cutting, "_best_under", Mock(side_effect=KeyboardInterrupt))
        api.fit(pictures, donor="none", **BRIEF)
    monkeypatch.setattr(cutting, "_BELOW_L", (9, 10))  # as if noise had put every network under the ceilings
    monkeypatch.setattr("nas.costs.reward.Objective.reward", lambda _, accuracy, cost, baseline: cost.params)
    models = {model.name: model for model in api.fit(pictures, out=(tmp_path / "fit").rename("moved")).models}
    is_clear = 1 - models["residual"].accuracy > 1.25 * (1 - models["mobile"].accuracy)
    assert models["L"].macs == models["mobile" if is_clear else "residual"].macs
    assert models["S"].params < models["L"].params and models["S"].teacher and not models["S"].donor
    assert api.resolve("moved/family/L.json") == api.resolve("moved:L")
    assert "but that trained for only" in api.show("moved").summary
    assert "L-2" in [model["name"] for model in nas("fit", pictures, "--out", "moved", "--time", "2h")["models"]]


@pytest.mark.parametrize("size", [8, 28, 64, 160, 1000])
def test_each_lines_sizes_rise_and_end_in_a_small_map(size, monkeypatch):
    monkeypatch.undo()
    for networks in (sizes_of(line, size) for line in LINES):
        macs = [count(network, 10).macs for network in networks]
        assert macs == sorted(macs) and macs[-1] > 50 * macs[0]
        assert all(each.blocks()[-1].output_shape[1] <= 5 and each.resolution <= size for each in networks)


def copied_sample(name, folder, **changes):
    shutil.copytree(SAMPLES / name, folder)
    run, fit = (json.loads((folder / file).read_text()) for file in ("search/run.json", "fit.json"))
    run["plan"]["trained_on"] = to_plain(choose_runtime("cpu", "fp32").conditions())  # as if it had run here
    (folder / "search/run.json").write_text(json.dumps(run))
    (folder / "fit.json").write_text(json.dumps(fit | changes))
    return FitRecord.load(folder).models


def test_a_finished_version_1_fit_opens_and_serves(nas, pictures, tmp_path):
    (model,) = copied_sample("fit-v1-finished", tmp_path / "fit")
    assert nas("fit", pictures, "--out", "fit")["recommended"] == "S"
    assert api.evaluate("fit", pictures).accuracy == model.test_accuracy


@pytest.mark.parametrize("donor", [None, SMALL])
def test_an_unfinished_version_1_fit_keeps_its_models_and_goes_on(hub, pictures, tmp_path, without_onnx, donor):
    (model,) = copied_sample("fit-v1-interrupted", tmp_path / "fit", donor=donor)
    if donor:  # a sample with a donor's weights would be too large to keep
        config = tmp_path / "fit/config.yaml"
        config.write_text(f"version: 1\ndata: pictures\ndonor: {donor}\nbatch_size: 8\ntrials: 4\n")
    weights = (tmp_path / "fit/models/S/weights.safetensors").read_bytes()
    record = api.fit(pictures, out="fit").record
    assert record.finished and record.models[0] == model
    assert (tmp_path / "fit/models/S/weights.safetensors").read_bytes() == weights
    assert {each.kind for each in record.models} == {"searched", *(["probe", "finetuned"] if donor else ["stock"])}
