"""The kept samples are never regenerated: every release must open them, unchanged or through a migration."""

import json
import shutil

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter
from helpers import SAMPLES, counted, picture, save, small_space
from PIL import Image

from nas import api, load_architecture, load_space
from nas.common.files import to_plain
from nas.device.runtime import choose_runtime
from nas.runs.fits.record import FitRecord
from nas.runs.model_record import ModelRecord
from nas.runs.search_record import SearchRecord
from nas.timing.latency.kit import FitLatencies
from nas.timing.latency.profile import LatencyProfile
from nas.timing.profile import Profile


def holds(whole, part):
    if isinstance(part, dict):
        return all(holds(whole[key], value) for key, value in part.items())
    if isinstance(part, list):
        return len(whole) == len(part) and all(map(holds, whole, part))
    return whole == part


@pytest.mark.parametrize(
    ("name", "file", "load"),
    [
        ("architecture-v1.json", "", load_architecture),
        ("profile-v1.json", "", Profile.load),
        ("run-v1", "run.json", SearchRecord.load),
        ("model-v1", "model.json", ModelRecord.load),
        ("architecture-v2.json", "", load_architecture),
        ("profile-v2.json", "", Profile.load),
        ("run-v2", "run.json", SearchRecord.load),
        ("model-v2", "model.json", ModelRecord.load),
        ("fit-v1", "fit.json", FitRecord.load),
        ("fit-v1-finished", "fit.json", FitRecord.load),
        ("fit-v1-interrupted", "fit.json", FitRecord.load),
        ("fit-v2", "fit.json", FitRecord.load),
        ("fit-v2/search", "run.json", SearchRecord.load),
        ("fit-v2/models/S", "model.json", ModelRecord.load),
        ("architecture-v3.json", "", load_architecture),
        ("profile-v3.json", "", Profile.load),
        ("latency-profile-v2.json", "", LatencyProfile.load),
        ("fit-v1-first-epoch", "fit.json", FitRecord.load),
        ("fit-v2-finished", "fit.json", FitRecord.load),
        ("fit-v2-interrupted", "fit.json", FitRecord.load),
        ("fit-v3", "fit.json", FitRecord.load),
        ("fit-v3/parent-search", "run.json", SearchRecord.load),
        ("fit-v3/models/L", "model.json", ModelRecord.load),
        ("fit-v3/family/L.json", "", load_architecture),
        ("model-v4", "model.json", ModelRecord.load),
        ("latency-profile-v3.json", "", LatencyProfile.load),
        ("fit-latencies-v1.json", "", FitLatencies.load),
        ("fit-latencies-v2.json", "", FitLatencies.load),
    ],
)
def test_samples_open_whole(name, file, load):
    stored = json.loads((SAMPLES / name / file).read_text())
    del stored["format"], stored["version"]
    for key in ("steps_done", "searches"):  # a version 2 fit's place in its own plan. Today's plan goes by the models
        stored.pop(key, None)
    assert holds(to_plain(load(SAMPLES / name)), stored)


def test_samples_mean_what_they_meant(tmp_path):
    assert load_architecture(SAMPLES / "architecture-v1.json").id == "25262fd3d18c"
    assert load_space(SAMPLES / "space-v1.yaml").size == 288_000
    best = api.show(SAMPLES / "run-v1").best
    assert (best.id, best.reward) == ("84d183ba2070", pytest.approx(1.03266))
    network = small_space(block="fused", expansion=1).sample(1)[0]
    assert Profile.load(SAMPLES / "profile-v1.json").step_ms(network) == pytest.approx(9.953318)
    (found,) = api.predict(SAMPLES / "model-v1", save(picture("red", 0), tmp_path / "a.png")).predictions
    assert (found.label, found.probability) == ("red", pytest.approx(0.9205, abs=1e-3))


def test_version_2_samples_mean_what_they_meant(tmp_path):
    assert load_architecture(SAMPLES / "architecture-v2.json").id == "f76682d2b456"
    assert load_space(SAMPLES / "space-v2.yaml").size == 16_000_232_030_208
    best = api.show(SAMPLES / "run-v2").best
    assert (best.id, best.reward) == ("f09f241942dd", pytest.approx(0.998652))
    (found,) = api.predict(SAMPLES / "model-v2", save(picture("red", 0), tmp_path / "a.png")).predictions
    assert (found.label, found.probability) == ("red", pytest.approx(0.9447, abs=1e-3))


def test_version_3_samples_mean_what_they_meant():
    cut, space = load_architecture(SAMPLES / "architecture-v3.json"), load_space(SAMPLES / "space-v3.yaml")
    assert (cut.id, space.size) == ("a0155389540d", 4_831_838_208)
    assert space.architecture(space.baseline_picks).id == "26b54062cb33"
    assert api.resolve(SAMPLES / "fit-v2").id == cut.id


def test_version_4_samples_mean_what_they_meant(tmp_path):
    (network, *_) = (space := load_space(SAMPLES / "space-v4.yaml")).sample(1)
    assert (space.size, network.padding, network.batch_norm_epsilon) == (4, "same", 0.001)
    photos = [save(picture("red", 0), tmp_path / "a.png"), save(Image.new("RGB", (16, 16)), tmp_path / "black.png")]
    file = api.export(SAMPLES / "model-v4", out="a.tflite", novelty_output=True).path  # with its stored integers
    assert Interpreter(str(file)).get_input_details()[0]["dtype"] == np.int8
    for model in (SAMPLES / "model-v4", file):
        red, black = api.predict(model, photos).predictions
        assert (red.label, red.unknown, black.unknown) == ("red", False, True)


def test_profiles_keep_the_ids_that_runs_know_them_by():
    assert [Profile.load(SAMPLES / f"profile-v{n}.json").id for n in (1, 2)] == ["113179d1bf48", "adc3d67573c8"]


@pytest.mark.parametrize("name", ["run-v1", "run-v1-interrupted"])
def test_a_version_1_run_resumes(pictures, tmp_path, name):
    folder = shutil.copytree(SAMPLES / name, tmp_path / "run")
    document = json.loads((folder / "run.json").read_text())
    document["plan"]["trained_on"] = to_plain(choose_runtime("cpu").conditions())  # as if it had run on this machine
    (folder / "run.json").write_text(json.dumps(document))
    stored = counted(SearchRecord.load(folder))
    resumed = api.search(pictures, out=folder, trials=4, device="cpu")
    assert counted(resumed.record)[: len(stored)] == stored and resumed.counted == 4 and resumed.record.finished
    assert sum(resumed.seconds.values()) == pytest.approx(resumed.record.seconds)


def test_an_interrupted_version_1_training_ends_as_it_would_have(pictures, tmp_path):
    folder = shutil.copytree(SAMPLES / "model-v1-interrupted", tmp_path / "model")
    before = ModelRecord.load(folder).history
    history = api.train(folder, pictures, out=folder, epochs=8, precision="fp32", device="cpu").record.history
    assert history[:3] == before
    unbroken = [0.663505, 0.608068, 0.573913, 0.576180, 0.546099]  # the same training, by release 0.1.0
    assert [epoch.loss for epoch in history[3:]] == pytest.approx(unbroken, abs=2e-3)
