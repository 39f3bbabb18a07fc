"""The kept samples are never regenerated: every release must open them, unchanged or through a migration."""

import json
import shutil
from dataclasses import replace

import pytest
from helpers import SAMPLES, picture, save, small_space

from nas import api, load_architecture, load_space
from nas.costs.profile import load_profile
from nas.device.runtime import choose_runtime
from nas.files import to_plain
from nas.runs.model_record import load_model_record
from nas.runs.search_record import load_record, save_record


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
        ("profile-v1.json", "", load_profile),
        ("run-v1", "run.json", load_record),
        ("model-v1", "model.json", load_model_record),
    ],
)
def test_samples_open_whole(name, file, load):
    stored = json.loads((SAMPLES / name / file).read_text())
    del stored["format"], stored["version"]
    assert holds(to_plain(load(SAMPLES / name)), stored)


def test_samples_mean_what_they_meant(tmp_path):
    assert load_architecture(SAMPLES / "architecture-v1.json").id == "25262fd3d18c"
    assert load_space(SAMPLES / "space-v1.yaml").size == 288_000
    best = api.show(SAMPLES / "run-v1").best
    assert (best.id, best.reward) == ("84d183ba2070", pytest.approx(1.03266))
    network = small_space(block="fused", expansion=1).sample(1)[0]
    assert load_profile(SAMPLES / "profile-v1.json").step_ms(network) == pytest.approx(9.953318)
    (found,) = api.predict(SAMPLES / "model-v1", save(picture("red", 0), tmp_path / "a.png")).predictions
    assert (found.label, found.probability) == ("red", pytest.approx(0.9205, abs=1e-3))


def test_the_sample_run_can_be_extended(pictures, tmp_path):
    folder = shutil.copytree(SAMPLES / "run-v1", tmp_path / "run")
    stored = load_record(folder)
    save_record(replace(stored, plan=replace(stored.plan, trained_on=choose_runtime("cpu").conditions())), folder)
    longer = api.search(pictures, out=folder, trials=4, device="cpu")
    assert longer.record.trials[:3] == stored.trials and longer.counted == 4
