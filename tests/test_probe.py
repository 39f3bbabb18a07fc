"""Linear probes, and the fine-tunes that start from them."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import CLASSES, calibrated, small_network, write_classes
from sklearn.linear_model import RidgeCV

from nas import api
from nas.data.augmentation.augment import Augmentation
from nas.device.runtime import choose_runtime
from nas.models.build import build_model
from nas.runs.data_record import Statistics
from nas.tasks import TASKS
from nas.training.step.batch_norm import adopt_batch_norm_statistics
from nas.training.step.optimisation import Optimisation
from nas.training.step.training_step import TrainingStep
from nas.transfer import probe


@pytest.mark.parametrize("rows", [20, 200])
def test_the_ridge_and_its_strength_are_scikit_learns(rows):
    random = torch.Generator().manual_seed(rows)
    x = torch.randn(rows, 32, generator=random, dtype=torch.float64)
    y = x[:, :3] + torch.randn(rows, 3, generator=random, dtype=torch.float64)
    centred = x - x.mean(0)
    weight, left_out = probe._ridge(centred, y - y.mean(0), torch.full((rows,), 1 / rows))
    strengths = float(centred.square().sum(0).mean()) * np.array(probe._STRENGTHS)
    expected = RidgeCV(strengths).fit(x.numpy(), y.numpy())
    np.testing.assert_allclose(weight.T, expected.coef_, atol=1e-6)
    assert float((left_out - y + y.mean(0)).square().mean()) == pytest.approx(-expected.best_score_, rel=1e-4)


@pytest.mark.parametrize("name", TASKS)
def test_a_probe_solves_a_linear_problem_of_each_task_in_its_own_units(name):
    task, x = TASKS[name], torch.randn(900, 32, generator=torch.Generator().manual_seed(0))
    labels = {
        "classification": x[:, :3].argmax(1),
        "multilabel": (x[:, :3] > 1).float(),
        "regression": 500 + 40 * x[:, :3],
    }[name]
    offset, factor = task.output_scale(labels.numpy()) or (np.empty(0),) * 2
    statistics = Statistics(output_offset=tuple(offset.tolist()), output_factor=tuple(factor.tolist()))
    model = build_model(small_network(), 3).for_data(statistics)
    probe.fit_probe(model, x[:600], labels[:600], task)
    metrics = task.metrics(task.condense(probe.outputs_of(model, x[600:])).numpy(), labels[600:].numpy())
    assert metrics[{"classification": "accuracy", "multilabel": "micro_f1", "regression": "r2"}[name]] > 0.75


def test_training_mode_computes_what_the_donor_did_once_the_statistics_are_adopted():
    model, pictures = calibrated(build_model(small_network(), 3)), torch.rand(16, 3, 16, 16)
    expected = model(pictures)
    assert (calibrated(build_model(small_network(), 3)).train()(pictures) - expected).abs().max() > 0.01
    adopt_batch_norm_statistics(model, pictures, choose_runtime("cpu", "fp32"))
    torch.testing.assert_close(model.train()(pictures), expected, atol=1e-4, rtol=1e-4)


def test_relative_rates_move_small_and_large_weights_by_the_same_share():
    shares = []
    for scale in (0.25, 4):
        torch.manual_seed(0)
        model = build_model(small_network(), 3)
        weight = model.network.head.conv.weight
        before = torch.nn.init.normal_(weight, std=0.1 * scale).detach().clone()
        settings = Optimisation(relative_rates=True, weight_decay=0)
        step = TrainingStep(model, choose_runtime("cpu", "fp32"), settings, Augmentation(size=16))
        step(torch.randint(256, (8, 3, 16, 16), dtype=torch.uint8), torch.arange(8) % 3, 1e-3)
        shares.append(float((weight.detach() - before).norm() / before.norm()))
    assert shares == pytest.approx([0.01, 0.01], rel=0.15)


def test_init_keeps_the_rows_of_the_classes_that_it_has_and_probes_the_new_one(trained, tmp_path):
    data = write_classes(tmp_path / "data", 20, start=100)
    (data / "blue").rename(data / "violet")
    model = api.train(trained, data, init=trained.folder, max_seconds=0, drop_classes=True, out="model")
    own, theirs = (each.module(calibrated=False).network.classifier.weight for each in (model, trained))
    assert model.record.classes == [*CLASSES[1:], "violet"] and torch.equal(own[:2], theirs[1:])
    assert model.record.test_accuracy > 0.9 and model.record.history == []


def test_a_fine_tune_that_ends_worse_than_its_probe_keeps_the_probe(trained, pictures):
    settings = {"init": trained.folder, "epochs": 1, "learning_rate": 3000, "precise_bn": False, "out": "model"}
    model = api.train(trained, pictures, **settings)
    record = model.record
    assert record.history[-1].validation_accuracy < record.validation_accuracy == trained.record.validation_accuracy
    torch.testing.assert_close(model.module().state_dict(), trained.module().state_dict())


def test_frozen_stages_keep_their_function_and_a_time_limit_ends_the_schedule_early(trained, pictures, monkeypatch):
    clock = iter(range(10**6))
    monkeypatch.setattr("nas.training.loop.time.perf_counter", lambda: next(clock))
    monkeypatch.setattr("nas.runs.model_record.ModelRecord.kept_probe", False)
    keys = {"frozen_stride": 2, "max_seconds": 24, "epochs": 2, "batch_size": 2, "precise_bn": False}
    model = api.train(replace(trained.record.spec), pictures, init=trained.folder, out="model", **keys)
    own, theirs, x = model.module().network, trained.module().network, torch.rand(2, 3, 16, 16)
    torch.testing.assert_close(own.stages[0](own.stem(x)), theirs.stages[0](theirs.stem(x)), atol=1e-4, rtol=1e-4)
    assert not torch.equal(own.head.conv.weight, theirs.head.conv.weight)
    peak = model.record.recipe.learning_rate * 2 / 256
    assert model.record.seconds <= 28 and model.record.history[-1].learning_rate < 0.1 * peak
