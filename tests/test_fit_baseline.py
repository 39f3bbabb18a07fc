"""Updating a fit with --init, and making the user's own model faster with --donor and --speedup."""

import json
import shutil
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
from helpers import CLASSES, SAMPLES, picture, save, write_classes
from PIL import Image
from test_fit import BRIEF, hub, interrupted, short_trainings, without_onnx  # noqa: F401

from nas import api
from nas.data.seen import load_seen
from nas.fitting import worker
from nas.fitting.baseline.comparing import against_baseline
from nas.runs.fits.record import FitRecord
from nas.training import known_features
from nas.training.scoring import Scores

pytestmark = pytest.mark.usefixtures("hub")
UPDATE = {key: value for key, value in BRIEF.items() if key not in ("trials", "out")}


def digests(path):
    return set(load_seen(Path(path))[:, 0].tolist())


@pytest.mark.usefixtures("without_onnx")
def test_an_update_keeps_the_networks_the_splits_and_the_teachers_features(nas, tmp_path, monkeypatch):
    photos = write_classes(tmp_path / "photos", 16, CLASSES[:2], size=32)
    save(picture("green", 99, 32), photos / "blue/misfiled.png")
    old = api.fit(photos, **BRIEF | {"out": "old"})
    networks = {model.name: api.resolve(f"old:{model.name}") for model in old.models if model.name in ("L", "M", "S")}
    tested, trained = digests("old/tested.npy"), digests("old/models/L/trained.npy")

    (photos / "blue/misfiled.png").rename(photos / "green/misfiled.png")
    write_classes(photos, 6, CLASSES[:2], start=16, size=32)
    write_classes(photos, 22, CLASSES[2:], size=32)
    assert "--init old --out NEW_FOLDER" in nas.error("fit", photos, "--out", "old")
    assert "--init" in nas.error("fit", photos, "--donor", "old:L", "--out", "other")
    assert "Leave out --trials" in nas.error("fit", photos, "--init", "old", "--trials", 1, "--out", "other")

    looked_at, features_of = [], known_features.features_of
    monkeypatch.setattr(
        known_features, "features_of", lambda m, p, *a: looked_at.append(len(p)) or features_of(m, p, *a)
    )
    interrupted(monkeypatch, "L", photos, init="old", out="new", **UPDATE)
    assert sum(looked_at) == 2 * 6 + 22
    shutil.rmtree("old")
    new = api.fit(photos, init="old", out="new")

    assert networks and all(api.resolve(f"new:{name}") == network for name, network in networks.items())
    now_trained = digests("new/models/L/trained.npy")
    assert tested <= digests("new/tested.npy") and not tested & now_trained and trained <= now_trained
    assert api.evaluate("new:L", photos).accuracy == new.record.find("L").test_accuracy
    assert api.evaluate("new:teacher", photos).accuracy == new.record.find("teacher").test_accuracy
    found = new.recommended.against_baseline
    assert list(found.new_classes) == ["red"] and found.pictures == len(digests("new/tested.npy")) - 3
    assert f"earlier fit's {old.recommended.name}" in new.verdict[1] and "New: red" in new.verdict[1]

    shutil.rmtree(photos / "blue")
    assert "also knows blue" in nas.error("fit", photos, "--init", "new", "--out", "third")


@pytest.mark.usefixtures("without_onnx")
def test_a_fit_of_an_earlier_release_is_updated(pictures):
    shutil.copytree(SAMPLES / "fit-v2-finished", "old")
    new = api.fit(pictures, init="old", teacher="none", out="new", **UPDATE)
    assert api.resolve(f"new:{api.show('old').recommended.name}").stages == api.resolve("old").stages
    assert new.recommended.against_baseline.pictures > 0


def test_taking_an_old_picture_for_a_new_class_counts_against_the_new_model():
    own = Scores(np.array([0, 0, 2, 2, 1, 1]), np.eye(3)[[0, 1, 2, 2, 1, 0]])
    found = against_baseline(own, ["a", "new", "b"], np.eye(2)[[1, 1, 0, 1, 0, 0]], ["b", "a"], balanced=False)
    assert (found.pictures, found.accuracy, found.baseline_accuracy) == (4, 0.75, 0.75)
    assert found.new_classes == {"new": 0.5} and found.gain.low < 0 < found.gain.high


@pytest.fixture
def mine(tmp_path):
    """A timm model with a head for our three classes, saved as timm does, and pictures with a test split."""
    write_classes(tmp_path / "photos/train", 14, size=32)
    write_classes(tmp_path / "photos/test", 8, start=50, size=32)
    model, files = timm.create_model("mobilenetv3_small_050", num_classes=3), sorted(tmp_path.glob("photos/train/*/*"))
    mean, std = (torch.tensor(model.pretrained_cfg[key]).view(3, 1, 1) for key in ("mean", "std"))
    images = (torch.from_numpy(np.stack([Image.open(file) for file in files])).permute(0, 3, 1, 2) / 255 - mean) / std
    optimizer = torch.optim.Adam(model.train().parameters(), 2e-3)
    for _ in range(12):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(images), torch.arange(3).repeat_interleave(14)).backward()
        optimizer.step()
    torch.optim.swa_utils.update_bn([images], model)
    Path("mine").mkdir()
    safetensors.torch.save_file(model.state_dict(), "mine/model.safetensors")
    config = {"architecture": "mobilenetv3_small_050", "pretrained_cfg": {"input_size": [3, 32, 32]}}
    Path("mine/config.json").write_text(json.dumps(config))
    return "mine/model.safetensors"


def test_a_file_of_weights_is_evaluated_and_timed_with_its_own_head_and_size(nas, mine):
    found = nas("evaluate", mine, "photos")
    assert found["pictures"] == 24 and found["accuracy"] > 0.8 and found["input"]["height"] == 32
    assert "--all-new" in nas.error("evaluate", mine, "photos/train")
    (timed,) = nas("bench", mine, "--max-seconds", 0.01, "--batch-size", 2)["results"]
    assert timed["resolution"] == 32
    assert "label_names" in nas.error("predict", mine, "photos/test") and "--donor" in nas.error("export", mine)

    Path("mine/config.json").write_text('{"architecture": "mobilenetv3_small_050", "label_names": ["x", "y", "z"]}')
    assert "--resolution" in nas.error("bench", mine)
    assert nas("bench", mine, "--resolution", 24, "--max-seconds", 0.01)["results"][0]["resolution"] == 24


def test_a_file_of_weights_is_the_baseline_and_is_made_faster(nas, mine, monkeypatch):
    words = ("--donor", mine, "--speedup", "1.3x", "--teacher", "none", "--out", "fit")
    assert "folder test/" in nas.error("fit", "photos/train", *words)
    assert "needs your own model" in nas.error("fit", "photos", "--speedup", 2, "--out", "fit")
    result = api.fit("photos", donor=mine, speedup=1.3, teacher="none", **BRIEF)
    own, chosen = result.record.own_model, result.recommended
    assert result.record.data.splits == {"train": 42, "validation": 12, "test": 12}
    assert (own.accuracy + own.test_accuracy) / 2 == pytest.approx(api.evaluate(mine, "photos").accuracy)
    assert chosen.kind == "searched" and own.latency_ms >= 1.3 * chosen.latency_ms
    assert chosen.against_baseline.baseline_accuracy == own.test_accuracy
    assert "as fast as your model" in result.verdict[1] and "Not considered" not in result.summary
    assert nas("fit", "photos", *words)["baseline"] == str(Path(mine).resolve())

    write_classes(Path("photos/train"), 3, start=100, size=32)
    updated = interrupted(monkeypatch, chosen.name, "photos", init="fit", out="new", **UPDATE)
    assert updated.data.splits == {"train": 51, "validation": 12, "test": 12}
    assert digests("new/tested.npy") == digests("fit/tested.npy")


def test_a_file_that_was_fine_tuned_on_other_classes_may_have_seen_the_pictures_too(nas, mine):
    shutil.rmtree("photos/train/red")
    words = ("fit", "photos/train", "--donor", mine, "--time", 0.1, "--out", "fit")
    assert "--all-new" in nas.error(*words)
    assert nas(*words, "--all-new")["baseline"] is None


@pytest.mark.usefixtures("without_onnx")
def test_an_update_of_probes_needs_no_donor_and_prunes_to_a_tighter_limit(pictures, monkeypatch):
    old = api.fit(pictures, time=0.1, teacher="none", out="old")
    monkeypatch.setattr("nas.fitting.context.load_donor", Mock(side_effect=AssertionError))
    same = api.fit(pictures, init="old", out="same", **UPDATE | {"time": 0.1})
    assert [(m.name, m.kind, m.donor) for m in same.models] == [(m.name, m.kind, m.donor) for m in old.models]
    most = old.recommended.params // 2
    smaller = api.fit(pictures, init="old", max_params=most, out="smaller", **UPDATE).recommended
    assert smaller.kind == "searched" and smaller.params <= most


@pytest.mark.usefixtures("without_onnx")
def test_a_training_that_has_ended_is_not_lost_if_the_fit_stops_before_it_is_listed(nas, pictures, monkeypatch):
    def listed(fit, record, name, *words, **options):
        if name == "L":
            raise KeyboardInterrupt
        return original(fit, record, name, *words, **options)

    original = worker.listed
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(worker, "listed", listed)
        api.fit(pictures, teacher="none", **BRIEF)
    nas("fit", pictures, "--out", "fit")
    assert "Resuming after epoch" in nas.stderr and not list(Path("fit").glob("models/*/checkpoint.*"))


@pytest.mark.usefixtures("without_onnx")
def test_a_model_folder_keeps_its_splits_and_may_teach(trained, pictures):
    result = api.fit(pictures, donor=trained, split_seed=5, **BRIEF | {"time": "15s"})
    own = FitRecord.load("fit").own_model
    assert own.test_accuracy == trained.record.test_accuracy and not result.record.warnings
    assert result.record.data.splits == trained.record.data.splits
    assert not digests("fit/tested.npy") & digests(trained.folder / "seen.npy")
