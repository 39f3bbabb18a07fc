"""Pictures that are unlike the training ones: the measure, and the same flag from every way of running a model."""

import csv
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from helpers import CLASSES, SAMPLES, picture, save, write_classes
from PIL import Image
from sklearn.covariance import EmpiricalCovariance

from nas import api
from nas.api.models import predictor
from nas.training.confidence.novelty import fit_novelty


@pytest.fixture
def frames(tmp_path):
    """Three usual pictures, and then a black, a white and a chequered one."""
    chequered = Image.fromarray((255 * (np.indices((16, 16)).sum(0) % 2)).astype("u1"))
    images = [*(picture(name, 500) for name in CLASSES), *(Image.new("RGB", (16, 16), c) for c in ("black", "white"))]
    return [save(image, tmp_path / f"frames/{number}.png") for number, image in enumerate([*images, chequered])]


def novelty(model, frames):
    opened = predictor(model)
    return opened.results([opened.prepare(np.asarray(Image.open(each).convert("RGB"))) for each in frames]).novelty


def clusters(rng, count):
    """Three classes that vary in four directions, and a little in every other."""
    shape = np.random.default_rng(0)
    centres, directions, labels = shape.normal(3, 1, (3, 24)), shape.normal(0, 0.4, (4, 24)), np.arange(count) % 3
    return centres[labels] + rng.normal(size=(count, 4)) @ directions + rng.normal(0, 0.1, (count, 24)), labels


def test_the_measure_follows_the_mahalanobis_distance():
    rng = np.random.default_rng(1)
    (training, labels), validation = clusters(rng, 3000), clusters(rng, 300)[0]
    others = clusters(rng, 200)[0] + rng.normal(size=(200, 24)) * rng.uniform(0, 1, (200, 1))
    unit, others_unit = (each / np.linalg.norm(each, axis=1, keepdims=True) for each in (training, others))
    means = np.stack([unit[labels == label].mean(0) for label in range(3)])
    covariance = EmpiricalCovariance(assume_centered=True).fit(unit - means[labels])
    expected = np.min([covariance.mahalanobis(others_unit - mean) for mean in means], axis=0)
    assert (
        np.corrcoef(np.log(fit_novelty(training, labels, validation, training[:1])(others)), np.log(expected))[0, 1]
        > 0.95
    )


@pytest.mark.parametrize("validated_on", [3, 10, 20, 200])
def test_about_one_usual_picture_in_twenty_is_flagged_however_few_set_the_threshold(validated_on):
    rng = np.random.default_rng(0)
    training, usual = clusters(rng, 90), clusters(rng, 500)[0]
    measures = (fit_novelty(*training, clusters(rng, validated_on)[0], usual[:3]) for _ in range(60))
    assert 0.02 < np.mean([measure(usual) > 1 for measure in measures]) < 0.09


def test_a_failed_frame_is_flagged_although_it_lies_near_a_class_unless_usual_pictures_are_like_it():
    rng = np.random.default_rng(0)
    training, validation, usual = (rng.normal(1, 0.2, (count, 400)) for count in (800, 300, 500))
    failed = 1 + rng.normal(0, 0.1, (1, 400))  # nearer to the centre than any usual picture is
    measure = fit_novelty(training, np.zeros(800, int), validation, failed)
    assert measure(failed + rng.normal(0, 0.02, (20, 400))).min() > 1 and np.mean(measure(usual) > 1) < 0.1
    training[:40] = failed + rng.normal(0, 0.05, (40, 400))
    assert fit_novelty(training, np.zeros(800, int), validation, failed)(failed) < 1


def test_predict_flags_them_after_its_other_columns_and_is_unsure_of_them(nas, trained, frames):
    found = nas("predict", trained.folder, *frames, "--top", 2, "--out", "a.csv")["predictions"]
    assert [each["unknown"] for each in found] == [False] * 3 + [True] * 3
    assert all(each["label"] in CLASSES for each in found)
    header, *rows = csv.reader(Path("a.csv").read_text().splitlines())
    assert header[:3] == ["path", "label", "probability"] and (header[-1], rows[-1][-1]) == ("unknown", "true")
    assert nas.text("predict", trained.folder, frames[3]).splitlines()[2].split()[-1] == "yes"
    unsure = api.predict(trained, frames, min_confidence=0.01).predictions
    assert [each.label for each in unsure] == [*CLASSES, *["unsure"] * 3]


def test_threads_that_share_a_model_get_their_own_flags(trained, frames):
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda frame: trained.predict(frame).predictions[0].unknown, frames * 20))
    assert found == ([False] * 3 + [True] * 3) * 20


def test_evaluate_shows_drift(nas, trained, pictures, tmp_path):
    assert nas("evaluate", trained.folder, pictures)["unknown"] == trained.record.test.unknown < 0.3
    for file in write_classes(tmp_path / "dusk", 6, start=200).glob("*/*"):
        Image.open(file).point(lambda value: value // 4).save(file)
    assert "It flags 18 of them, or 100.0%, as unknown. So many" in nas.text("evaluate", trained.folder, "dusk")


def test_predict_py_agrees_while_the_file_keeps_its_one_output(trained, frames):
    api.export(trained, out="serve/a.onnx")
    assert [output.name for output in onnxruntime.InferenceSession("serve/a.onnx").get_outputs()] == ["logits"]
    words = [sys.executable, "serve/predict.py", *frames, "--min-confidence", "0.01"]
    lines = subprocess.run(words, capture_output=True, text=True, check=True).stdout.splitlines()
    for line, each in zip(lines, api.predict(trained, frames, min_confidence=0.01).predictions, strict=True):
        path, label, probability, flag = line.split("\t")
        assert (path, label, flag == "unknown") == (each.path, each.label, each.unknown)
        assert float(probability) == pytest.approx(each.probability, abs=1e-3)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.onnx", {"opset": 13}),
        ("a.onnx", {"preprocess": True}),
        ("a.onnx", {"quantize": "int8"}),
        ("a.tflite", {}),
        ("a.tflite", {"quantize": "int8", "input": "uint8"}),
    ],
)
def test_a_flag_adds_it_as_a_second_output(trained, pictures, frames, name, options, monkeypatch):
    monkeypatch.setattr("nas.timing.latency.timer.time_models.__defaults__", (0,))
    is_int8 = "quantize" in options
    path = api.export(trained, out=name, novelty_output=True, data=pictures if is_int8 else None, **options).path
    found, expected = novelty(path, frames), novelty(trained, frames)
    assert (found[3:] > 1).all() and found[:3] == pytest.approx(expected[:3], abs=0.5 if is_int8 else 0.02)
    if name == "a.onnx":
        assert [output.name for output in onnxruntime.InferenceSession(path).get_outputs()] == ["logits", "novelty"]


def test_a_traced_model_has_it_too(offline_hub, pictures, frames):
    model = api.train("timm:test_resnet", pictures, resolution=16, epochs=1, out="m")
    assert novelty(api.export(model, out="a.onnx", opset=17).path, frames) == pytest.approx(
        novelty(model, frames), 0.02
    )


def test_a_model_without_the_measure_says_nothing_and_one_that_has_lost_it_is_refused(nas, trained, frames):
    assert api.predict(SAMPLES / "model-v2", frames[3]).predictions[0].unknown is None
    assert "novelty.safetensors" in nas.error("export", SAMPLES / "model-v2", "--novelty-output")
    assert "onnx and litert" in nas.error("export", trained.folder, "--novelty-output", "--format", "pt2")
    shutil.copytree(trained.folder, "copy", ignore=shutil.ignore_patterns("novelty.*"))
    assert "novelty.safetensors is missing" in nas.error("predict", "copy", frames[0])
