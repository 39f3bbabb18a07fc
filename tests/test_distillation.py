"""Teachers, unlabelled pictures, Muon, and growing from a model of one's own."""

import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import small_network, write_classes

from nas import DataOptions, api
from nas.data.augmentation.augment import Augmentation, resize
from nas.data.dataset import load
from nas.data.discovery import discover
from nas.data.pictures.pixels import Shape
from nas.data.unlabelled import read_unlabelled
from nas.device.runtime import choose_runtime
from nas.models.build import build_model
from nas.training.step.distillation import Teacher
from nas.training.step.muon import Muon, orthogonalised
from nas.training.step.optimisation import Optimisation
from nas.training.step.training_step import TrainingStep


def inputs_of(model):
    seen = []
    model.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    return seen


def test_a_student_sees_the_teachers_picture_smaller():
    runtime, teacher, student = choose_runtime("cpu", "fp32"), *(build_model(small_network(n), 3) for n in (32, 16))
    taught, seen, settings = inputs_of(teacher), inputs_of(student), Augmentation(size=16, min_area=0.5, mixup=1.0)
    step = TrainingStep(student, runtime, Optimisation(), settings, Teacher(teacher, 32, 2, feature_matching=1))
    step(torch.randint(256, (8, 3, 32, 32), dtype=torch.uint8), torch.arange(8) % 3, 0.01)
    assert taught[0].shape[2] == 32
    torch.testing.assert_close(seen[0], resize(taught[0], 16))


def test_unlabelled_pictures_never_include_held_out_ones(pictures, tmp_path):
    images, shape = load(discover(pictures, DataOptions()), DataOptions()), Shape(16)
    extra = read_unlabelled(write_classes(tmp_path, per_class=40), images, shape)  # 30 of each are the labelled ones
    labelled = images.examples("train", shape)
    joined, count = extra.added_to(labelled), len(labelled)
    assert joined.labels.tolist() == [*labelled.labels, *[-1] * 30]
    expected = [extra.decoded[extra.rows[:1]][0], labelled.read(np.array([5]))[0]]
    assert np.array_equal(joined.read(np.array([count, 5])), expected)


@pytest.mark.parametrize("is_cached", [False, True])
def test_a_student_learns_from_unlabelled_pictures(nas, trained, tmp_path, is_cached):
    few, more = write_classes(tmp_path / "few", 4, start=100), write_classes(tmp_path / "more", 40, start=200)
    words = ("train", trained.folder / "architecture.json", few, "--epochs", 3, "--set", "temperature=1")
    words += ("--set", f"cache_teacher={is_cached}")
    nas(*words, "--teacher", trained.folder, "--unlabelled", more, "--learning-rate", 0.5, "--out", "student")
    assert api.evaluate("student", write_classes(tmp_path / "new", 10, start=300)).accuracy > 0.9
    assert "needs a --teacher" in nas.error(*words, "--unlabelled", more)


def test_a_larger_network_grows_from_a_trained_one(trained, pictures, tmp_path):
    first, last = trained.record.spec.stages
    larger = replace(trained.record.spec, stages=(first, replace(last, layers=3)))
    record = api.train(larger, pictures, donor=trained.folder, epochs=1, out=tmp_path).record
    assert record.inheritance.share == pytest.approx((trained.record.params - 3 * 33) / record.params)


def test_muon_follows_torchs_and_leaves_the_rest_to_adamw():
    torch.manual_seed(0)
    conv = torch.nn.Conv2d(8, 16, 3)
    weight, bias = torch.nn.Parameter(conv.weight.detach().flatten(1).clone()), copy.deepcopy(conv.bias)
    start = weight.detach().clone()
    optimizers = [
        Muon([{"params": list(conv.parameters()), "weight_decay": 0.1}], torch.tensor(0.01), 0.9),
        torch.optim.Muon([weight], 0.01, 0.1, 0.9, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW([bias], 0.01, weight_decay=0.1),
    ]
    for _ in range(3):
        weight.grad, bias.grad = torch.randn_like(weight), torch.randn_like(bias)
        conv.weight.grad, conv.bias.grad = weight.grad.view_as(conv.weight).clone(), bias.grad.clone()
        for optimizer in optimizers:
            optimizer.step()
    assert (conv.weight.flatten(1) - weight).norm() < 0.05 * (weight - start).norm()  # torch's works in bf16
    torch.testing.assert_close(conv.bias, bias)


def test_muon_skips_a_step_that_overflowed():
    conv, scaler = torch.nn.Conv2d(8, 8, 1), torch.amp.GradScaler("cpu")
    optimizer = Muon([{"params": list(conv.parameters())}], torch.tensor(0.01), 0.9)
    for factor, moves in ((float("inf"), False), (1.0, True)):
        before = conv.weight.clone()
        optimizer.zero_grad()
        scaler.scale(factor * conv(torch.ones(1, 8, 1, 1)).sum()).backward()
        scaler.step(optimizer)
        scaler.update()
        assert conv.weight.isfinite().all() and torch.equal(conv.weight, before) != moves


@pytest.mark.parametrize(("rows", "dtype"), [(24, torch.float32), (96, torch.bfloat16)])
def test_on_a_cpu_muon_uses_bf16_only_for_large_matrices(rows, dtype):
    matrix = torch.randn(rows, 9 * rows, generator=torch.Generator().manual_seed(0))
    with torch.autocast("cpu"):
        result = orthogonalised(matrix)
    assert result.dtype == dtype and orthogonalised(matrix).dtype == torch.float32
    assert (torch.linalg.svdvals(result.float()) - 1).abs().max() < 0.35
