"""Multi-label and regression, against scikit-learn."""

import csv
import runpy
import sys

import numpy as np
import pytest
import torch
from helpers import QUICK, save, small_network, small_space
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from sklearn import metrics

from nas import api
from nas.tasks import TASKS

TAGS = ("red", "green", "blue")


@given(st.integers(0, 999), st.integers(1, 4))
def test_metrics_equal_scikit_learns(seed, columns):
    rng = np.random.default_rng(seed)
    outputs, targets = rng.normal(size=(30, columns + 1)).round(1), rng.normal(size=(30, columns + 1))
    found = TASKS["regression"].metrics(outputs, targets)
    r2 = metrics.r2_score(targets, outputs)
    expected = [
        1 / (2 - r2),
        r2,
        metrics.mean_absolute_error(targets, outputs),
        metrics.root_mean_squared_error(targets, outputs),
    ]
    assert list(found.values()) == pytest.approx(expected)
    truth, said = 1.0 * (targets > np.median(targets, axis=0)), outputs > 0
    expected = [
        metrics.average_precision_score(truth, outputs),
        metrics.f1_score(truth, said, average="micro"),
        metrics.accuracy_score(truth, said),
    ]
    assert list(TASKS["multilabel"].metrics(outputs, truth).values()) == pytest.approx(expected)


def dataset(root, task):
    """Each channel is bright or not. The tags say which, and the numbers how bright red and green are."""
    rng, rows, truth = np.random.default_rng(0), [], {}
    for number in range(240):
        levels = rng.integers(0, 2, 3) if task == "multilabel" else rng.random(3)
        pixels = rng.integers(0, 80, (16, 16, 3)) + 170 * levels
        path = save(
            Image.fromarray(pixels.astype(np.uint8)), root / ("test" if number < 40 else "train") / f"p{number}.png"
        )
        truth[str(path)] = levels if task == "multilabel" else levels[:2] * (1000, 0.01) + (5000, -1)
        cells = ["|".join(np.compress(levels, TAGS))] if task == "multilabel" else truth[str(path)]
        rows.append([path.name, *cells])
    with (root / "labels.csv").open("w", newline="") as file:
        csv.writer(file).writerows([["file", *(["tags"] if task == "multilabel" else ["mass", "ph"])], *rows])
    return truth


@pytest.mark.parametrize(("task", "columns"), [("multilabel", None), ("regression", "mass,ph")])
def test_a_task_goes_from_search_to_export(nas, tmp_path, monkeypatch, task, columns):
    truth, options = dataset(tmp_path / "d", task), {"task": task, "label_column": columns}
    run = api.search("d", space=small_space(), trials=1, out="run", **options, **QUICK)
    assert run.as_json()["task"] == task and run.best.accuracy > run.record.plan.data.majority_accuracy
    model = api.train(small_network(), "d", epochs=8, out="m", **options)
    for path in (model.folder, api.export(model, out="a.onnx").path):
        predictions, found = api.predict(path, tmp_path / "d/test").predictions, api.evaluate(path, "d", **options)
        outputs = [
            [each.values[name] for name in (TAGS if task == "multilabel" else ("mass", "ph"))] for each in predictions
        ]
        targets = [truth[each.path] for each in predictions]
        if task == "multilabel":
            assert found.accuracy == pytest.approx(metrics.average_precision_score(targets, outputs))
        else:
            assert found.metrics["mae"] == pytest.approx(metrics.mean_absolute_error(targets, outputs), rel=1e-3)
        assert found.accuracy == pytest.approx(model.record.test_accuracy, abs=1e-3) and found.accuracy > 0.85
    monkeypatch.setattr(sys, "argv", ["predict.py", predictions[0].path])
    assert len(runpy.run_path("predict.py", run_name="__main__")["model"](sys.argv[1])) == len(model.record.classes)
    assert TASKS[task].metric in (model.folder / "report.html").read_text()
    student = api.train(
        small_network(), "d", epochs=4, teacher=model.folder, unlabelled="d", mixup=0.2, out="s", **options
    )
    assert student.record.test_accuracy > 0.7


@pytest.mark.parametrize("task", TASKS.values(), ids=TASKS)
def test_an_unlabelled_picture_adds_no_loss(task):
    targets = torch.full((1,) if task.name == "classification" else (1, 3), task.no_label)
    assert task.loss(torch.randn(1, 3), targets, 0.1).item() == 0


def test_arrays_and_numbers_as_people_write_them(nas, tmp_path):
    images = np.random.default_rng(0).integers(256, size=(40, 8, 8), dtype=np.uint8)
    assert api.inspect_data((images, np.linspace(0, 1, 40))).task == "regression"
    assert api.inspect_data((images, images[:, 0, :3] > 100)).task == "multilabel"
    for number, values in enumerate(images):
        save(Image.fromarray(values), tmp_path / f"p{number}.png")
    (tmp_path / "a.csv").write_text("file;mass\n" + "".join(f"p{n}.png;{n % 2 + 1},5\n" for n in range(40)))
    assert api.inspect_data(tmp_path, task="regression").statistics.output_offset == (2.0,)
    for form in ("1,0{:02}.5", "1.0{:02},5", "1\xa00{:02},5"):
        (tmp_path / "a.csv").write_text(
            "file;mass\n" + "".join(f"p{n}.png;{form.format(n)}\n" for n in range(40)), "utf-8"
        )
        assert api.inspect_data(tmp_path).statistics.output_offset == pytest.approx((1020,), abs=5)
    (tmp_path / "a.csv").write_text("file;mass\n" + "".join(f"p{n}.png;{n}.5 kg\n" for n in range(40)))
    assert "plain numbers" in nas.error("data", ".")
    (tmp_path / "a.csv").write_text("file;mass\n" + "".join(f"p{n}.png;{n + 1},500\n" for n in range(40)))
    assert "thousands separator" in nas.error("data", ".", "--task", "regression")
