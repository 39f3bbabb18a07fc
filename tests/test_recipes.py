import math

import pytest
import torch
from helpers import SAMPLES, small_network
from timm.data import Mixup
from timm.loss import SoftTargetCrossEntropy
from timm.optim import RMSpropTF

from nas import UserError
from nas.architecture.published import PUBLISHED
from nas.data.augmentation.augment import Augmentation
from nas.device.runtime import choose_runtime
from nas.models.build import build_model, timm_spec
from nas.tasks import TASKS
from nas.training.loop import optimisation_of
from nas.training.progressive import plan_phases
from nas.training.recipe_files import read_recipe, resolve_recipe
from nas.training.step.ema import WeightAverage
from nas.training.step.optimisation import Optimisation, learning_rate_at, make_optimizer
from nas.training.step.training_step import TrainingStep

IMAGENET = 1_281_167


def recipe(name="default", network="efficientnetv2-s", pictures=IMAGENET, **overrides):
    return resolve_recipe(read_recipe(name, overrides), PUBLISHED[network], pictures, on_gpu=True)


@pytest.mark.parametrize(
    ("size", "sizes", "randaugment", "mixup", "dropout"),
    [
        ("s", [128, 185, 243, 300], 15, 0, 0.3),
        ("m", [128, 212, 296, 380], 20, 0.2, 0.4),
        ("l", [128, 212, 296, 380], 25, 0.4, 0.5),
    ],
)
def test_the_schedule_is_table_6(size, sizes, randaugment, mixup, dropout):
    phases = plan_phases(recipe("efficientnetv2", f"efficientnetv2-{size}"))
    assert [phase.size for phase in phases] == sizes
    assert [(phase.first_epoch, phase.last_epoch) for phase in phases] == [(1, 87), (88, 175), (176, 262), (263, 350)]
    for name, first, last in (("randaugment", 5, randaugment), ("mixup", 0, mixup), ("dropout", 0.1, dropout)):
        assert [getattr(phase, name) for phase in phases] == pytest.approx(torch.linspace(first, last, 4).tolist())


def test_other_schedules():
    assert [(p.size, p.randaugment) for p in plan_phases(recipe("efficientnetv2", stages=1))] == [(300, 15)]
    assert {phase.dropout for phase in plan_phases(recipe("efficientnetv2", adaptive=False))} == {0.3}
    assert [phase.size for phase in plan_phases(recipe("efficientnetv2", epochs=2))] == [128, 300]
    drawn = plan_phases(recipe("efficientnetv2", resizing="random", epochs=36))
    assert [phase.last_epoch for phase in drawn] == [8, 16, 24, 32, 36] and drawn[-1].size == 300
    assert [p.randaugment for p in drawn] == pytest.approx([5 + 10 * (p.size - 128) / 172 for p in drawn], abs=0.05)


def test_published_learning_rates():
    steps = 350 * 312
    v2 = optimisation_of(recipe("efficientnetv2"))
    assert v2.learning_rate == pytest.approx(0.256)
    assert learning_rate_at(100 * 312, steps, v2) == pytest.approx(0.256 * 0.97 ** (100 // 2.4))
    tricks = optimisation_of(recipe("bag-of-tricks", "resnet50-d", schedule="step", epochs=120))
    rates = [learning_rate_at(epoch, 120, tricks) for epoch in (0, 4, 29, 30, 60, 90)]
    assert rates == pytest.approx([0.08, 0.4, 0.4, 0.04, 0.004, 0.0004])


def test_cosine_decay_equals_torchs():
    optimizer = torch.optim.SGD([torch.zeros(1)], 0.01)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 90)
    for step in range(10, 100):
        assert learning_rate_at(step, 100, Optimisation()) == pytest.approx(schedule.get_last_lr()[0])
        optimizer.step()
        schedule.step()


def test_the_default_regularises_by_the_length_of_the_run():
    short, long = recipe(epochs=6), recipe(epochs=100)
    assert (short.randaugment, short.dropout, long.randaugment, long.dropout) == (0, 0, 15, 0.3)
    assert [(recipe(epochs=n).shift, recipe(epochs=n).randaugment > 0) for n in (10, 11, 30, 31)] == [
        (0, False),
        (0.125, False),
        (0.125, False),
        (0.125, True),
    ]
    assert recipe("efficientnetv2", pictures=2000).accumulate == 3


@pytest.mark.parametrize("name", ["default", "finetune"])
def test_a_small_network_gets_randaugment_only_in_a_long_run_or_when_asked(name):
    def magnitude(**keys):
        return resolve_recipe(read_recipe(name, keys), small_network(), 1000, on_gpu=False).randaugment

    assert magnitude() == magnitude(epochs=40) == magnitude(epochs=100) == 0 < magnitude(epochs=101)
    assert magnitude(epochs=40, randaugment=3) == 3


def test_fine_tuning_stays_plain_for_longer():
    plain, long = recipe("finetune", epochs=30), recipe("finetune", epochs=300)
    assert (plain.min_area, plain.randaugment, plain.dropout) == (1, 0, 0)
    assert (long.min_area, long.randaugment, long.dropout) == (0.25, 15, 0.3)
    assert recipe(epochs=30).min_area < 1 and recipe(epochs=30, plain_epochs=30).min_area == 1


def test_a_model_built_for_one_size_trains_at_that_size():
    transformer = timm_spec("timm:vit_tiny_patch16_224")
    assert resolve_recipe(read_recipe("default", {}), transformer, 5000, False).resizing == "fixed"
    with pytest.raises(UserError, match="takes only 224 px"):
        resolve_recipe(read_recipe("efficientnetv2", {}), transformer, 5000, False)


def test_recipe_files_and_their_mistakes(tmp_path):
    assert recipe(SAMPLES / "recipe-v1.yaml", mixup="0.3", Flip="No").mixup == 0.3
    for overrides, words in (
        ({"mixpu": 1}, "did you mean mixup"),
        ({"epochs": 0}, "epochs"),
        ({"optimizer": "lion"}, "adamw"),
    ):
        with pytest.raises(UserError, match=words):
            recipe(**overrides)


def test_label_smoothing_is_best_at_a_gap_of_9_1():
    gaps = torch.arange(8, 10, 0.001, dtype=torch.float64)
    logits = torch.nn.functional.pad(gaps[:, None], (0, 999))
    best = gaps[TASKS["classification"].loss(logits, torch.zeros(len(gaps), dtype=torch.long), 0.1).argmin()]
    assert best.item() == pytest.approx(math.log(999 * 0.9 / 0.1), abs=0.0006) and round(best.item(), 1) == 9.1
    two_classes = torch.tensor([[0.8, 0.2]]).log()
    assert TASKS["classification"].loss(two_classes, torch.tensor([0]), 0.1).item() == pytest.approx(
        -0.9 * math.log(0.8) - 0.1 * math.log(0.2)
    )


def test_distillation_is_the_papers_loss_up_to_a_constant():
    torch.manual_seed(0)
    student, teacher = (5 * torch.randn(4, 10, dtype=torch.float64, requires_grad=True) for _ in range(2))
    taught = (teacher.detach() / 20).softmax(1)
    papers = 400 * -(taught * (student / 20).log_softmax(1)).sum(1).mean()
    ours = TASKS["classification"].distillation_loss(student, teacher.detach(), 20)
    torch.testing.assert_close(ours, papers + 400 * (taught * taught.log()).sum(1).mean())
    torch.testing.assert_close(torch.autograd.grad(ours, student), torch.autograd.grad(papers, student))


def test_the_mixup_loss_equals_timms(monkeypatch):
    torch.manual_seed(0)
    logits, labels = torch.randn(6, 6), torch.arange(6)
    _, targets = Mixup(mixup_alpha=1, mode="elem", label_smoothing=0, num_classes=6)(torch.zeros(6, 3, 4, 4), labels)
    monkeypatch.setattr(
        "nas.training.step.training_step.mix", lambda images, *_: (images, labels.flip(0), targets.diagonal())
    )
    settings = (Optimisation(label_smoothing=0), Augmentation(size=8, mixup=1.0))
    step = TrainingStep(torch.nn.Linear(1, 1), choose_runtime("cpu", "fp32"), *settings)
    ours = step._loss(lambda _: logits, torch.zeros(6, 3, 8, 8, dtype=torch.uint8), labels)
    torch.testing.assert_close(ours, SoftTargetCrossEntropy()(logits, targets))


def test_rmsprop_equals_timms():
    ours, theirs = torch.nn.Linear(5, 3), torch.nn.Linear(5, 3)
    theirs.load_state_dict(ours.state_dict())
    rate = torch.tensor(0.0)
    our_optimizer = make_optimizer(ours, Optimisation(optimizer="rmsprop", weight_decay=0.01), rate)
    groups = [{"params": [theirs.weight], "weight_decay": 0.01}, {"params": [theirs.bias]}]
    their_optimizer = RMSpropTF(groups, alpha=0.9, eps=1e-3, momentum=0.9)
    for step, x in enumerate(torch.randn(20, 4, 5)):
        rate.fill_(0.02 / (1 + step))
        for group in our_optimizer.param_groups:
            group["lr"].copy_(rate)
        for group in their_optimizer.param_groups:
            group["lr"] = rate.item()
        for model, optimizer in ((ours, our_optimizer), (theirs, their_optimizer)):
            optimizer.zero_grad()
            model(x).square().mean().backward()
            optimizer.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


def test_only_convolution_and_linear_weights_decay():
    model = build_model(small_network(), 3)
    decayed, exempt = make_optimizer(model, Optimisation(), torch.tensor(0.1)).param_groups
    weights = {id(m.weight) for m in model.modules() if isinstance(m, torch.nn.Conv2d | torch.nn.Linear)}
    assert set(map(id, decayed["params"])) == weights and exempt["weight_decay"] == 0


def test_accumulated_batches_equal_one_large_batch():
    def weights_after(accumulate):
        torch.manual_seed(0)
        model = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(3 * 8 * 8, 3))
        pictures, labels = torch.randint(256, (12, 3, 8, 8), dtype=torch.uint8), torch.arange(12) % 3
        settings = Optimisation(optimizer="sgd", accumulate=accumulate)
        TrainingStep(model, choose_runtime("cpu", "fp32"), settings, Augmentation(size=8, flip=False, shift=0))(
            pictures, labels, 0.1
        )
        return model.state_dict()

    torch.testing.assert_close(weights_after(3), weights_after(1))


def test_the_average_keeps_up_with_a_short_run():
    model = build_model(small_network(), 3)
    average = WeightAverage(model, 0.9999, total_steps=200)
    for step in range(200):
        model.network.stem.bn.running_mean.fill_(step)
        average.update(step)
    assert average.model.network.stem.bn.running_mean[0].item() == pytest.approx(190, abs=0.1)
    assert WeightAverage(model, 0.9999, total_steps=10**6).decay == 0.9999
