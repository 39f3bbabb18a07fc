"""Measured scaling, and `nas fit` with its recommendation."""

import math
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import onnxruntime
import pytest
import timm
from fakes import fake_plan
from helpers import QUICK, small_network, small_space
from scipy import stats

from nas import UserError, api, load_architecture
from nas.costs.counts import count
from nas.costs.reward import Objective
from nas.costs.timer import Estimate, Timings
from nas.device.runtime import choose_runtime
from nas.fitting import planner, progress, timing, tuning
from nas.fitting.config import FitOptions
from nas.runs.fit_record import FitRecord, FitResult, FittedModel, TrainingPlan, load_fit_record
from nas.runs.search_record import CurvePoint, Trial
from nas.runs.smoothing import AccuracyEstimator
from nas.scaling.growth import Axis, Growth, GrowthStep, candidates, grow_by_measuring
from nas.space.derived import space_from
from nas.training.scoring import Scores


def step_ms(network):
    return network.resolution**2 * sum(s.layers * s.channels * s.expansion**0.5 for s in network.stages) / 1000


def grow(error_rate, seed=0, limit=math.inf, trainings=math.inf, min_step_ms=0):
    rng, done = np.random.default_rng(seed), []

    def accuracy(network):
        done.append(network)
        return rng.binomial(2000, 1 - error_rate(network)) / 2000

    def within_limit(network):
        return step_ms(network) if step_ms(network) <= limit else None

    return grow_by_measuring(
        small_network(), within_limit, accuracy, lambda _: len(done) < trainings, 96, 2000, min_step_ms=min_step_ms
    )


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("kind", ["resolution", "depth"])
def test_growth_follows_what_buys_accuracy_through_noise(kind, seed):
    def size(network):
        return network.resolution / 16 if kind == "resolution" else len(network.blocks()) / 3

    growth = grow(lambda network: 0.4 / size(network), seed, trainings=13)
    steps, (small, medium, large) = growth.steps[1:], growth.sizes.values()
    assert sum(kind in step.grew for step in steps) >= 0.75 * len(steps) and growth.stopped_by == "time"
    assert small.step_ms < medium.step_ms < large.step_ms and large.architecture.resolution <= 96
    # The estimates are shrunk towards the usual gain, which is a quarter of the true one here.
    assert sum(step.gain for step in steps) == pytest.approx(0.4 - 0.4 / size(large.architecture), rel=0.35)


@pytest.mark.parametrize("seed", range(4))
def test_growth_stops_when_it_buys_nothing_and_says_so(seed):
    growth = grow(lambda _: 0.3, seed)
    assert len(growth.steps) <= 4 and "no further step bought any accuracy" in growth.summary


@pytest.mark.parametrize("seed", range(4))
def test_growth_reaches_a_minimum_step_time_in_large_steps_without_any_gain(seed):
    growth = grow(lambda _: 0.3, seed, min_step_ms=(minimum := 6 * step_ms(small_network())))
    below = [step.grew for before, step in pairwise(growth.steps) if before.step_ms < minimum]
    assert growth.sizes["L"].step_ms >= minimum and growth.stopped_by == "no gain"
    assert len(below) <= 6 and not any("of stage" in grew for grew in below)
    assert all(one != other for one, other in pairwise(below))


def test_a_limit_overrules_the_minimum_step_time_and_leaves_room_for_small_steps():
    start = step_ms(small_network())
    growth = grow(lambda network: 0.4 * start / step_ms(network), limit=1.15 * start, min_step_ms=6 * start)
    assert growth.stopped_by == "limits" and start < growth.sizes["L"].step_ms <= 1.15 * start
    assert any("of stage" in step.grew for step in growth.steps)


def test_m_is_midway_in_cost_and_without_one_in_step_time():
    steps = [
        GrowthStep(grew=str(ms), architecture=small_network(), step_ms=ms, accuracy=0.5, gain=0, log_cost=cost)
        for ms, cost in ((100, 0), (105, 0.6), (140, 1), (200, 1.3))
    ]
    assert Growth(steps, "time").sizes["M"].step_ms == 105
    assert Growth([replace(step, log_cost=None) for step in steps], "time").sizes["M"].step_ms == 140


def test_growth_stops_when_no_mistakes_are_left():
    assert (growth := grow(lambda _: 0)).stopped_by == "no gain" and len(growth.steps) == 1


def test_growth_keeps_within_a_limit():
    limit = 1.6 * step_ms(small_network())
    growth = grow(lambda network: 0.4 * step_ms(small_network()) / step_ms(network), limit=limit)
    assert growth.stopped_by == "limits" and growth.steps[0].step_ms < growth.sizes["L"].step_ms <= limit


def test_growth_with_a_donor_takes_only_steps_that_inherit():
    donor = api.resolve("efficientnet-b0")
    space = space_from(donor, 32)
    grown = candidates(space.architecture(space.baseline_picks), 32, donor)
    assert {axis.kind for axis in grown} == {"depth", "stem's resolution", "number of stages"}
    for network in grown.values():
        assert all(own.layers <= theirs.layers for own, theirs in zip(network.stages, donor.stages, strict=False))


def test_training_loss_sharpens_noisy_accuracies():
    rng, plan = np.random.default_rng(0), fake_plan()
    plan, true = replace(plan, data=replace(plan.data, splits={"validation": 400})), rng.normal(0.8, 0.015, 60)
    ends = [CurvePoint(9, 3 - 2 * each + rng.normal(0, 0.01), rng.binomial(400, each) / 400) for each in true]
    trials = [Trial(number=0, id="", state="complete", picks={}, params=1, macs=1, curve=[end]) for end in ends]
    estimates = list(map(AccuracyEstimator(trials, plan), ends))
    assert np.abs(estimates - true).mean() < 0.6 * np.abs([end.accuracy for end in ends] - true).mean()


def test_scale_with_data(nas, finished_run, pictures):
    found = nas("scale", finished_run.folder, "--data", pictures, "--time", 1)
    assert found["steps"][0]["grew"] == "nothing" and found["steps"][0]["id"] in [
        entry.id for entry in finished_run.finalists
    ]
    assert load_architecture("family/L.json").id == found["steps"][-1]["id"] and found["L"]["resolution"] == 16
    assert "not the data" in nas.error("scale", finished_run.folder, "--data", pictures, "--split-seed", 1)
    assert "needs --data" in nas.error("scale", finished_run.folder, "--min-step-ms", 9)
    assert "0 or more" in nas.error("scale", finished_run.folder, "--data", pictures, "--min-step-ms", "nan")
    assert "Give a RUN" in nas.error("scale", "efficientnet-b0", "--data", pictures)


def test_growth_keeps_the_step_time_scale_of_its_run(finished_run, pictures, monkeypatch):
    monkeypatch.setattr(Timings, "relative", lambda *_: Estimate(3, 3, 3))
    monkeypatch.setattr("nas.scaling.growth._MOST_ROUNDS", 0)
    steps = api.scale(finished_run.folder, data=pictures, device="cpu").growth.steps
    assert steps[-1].step_ms == 3 * finished_run.record.plan.reference_ms


def test_growth_counts_cost_as_the_reward_does(finished_run, pictures, monkeypatch):
    def grow(start, step_ms, *arguments, min_step_ms):
        step_ms(start), step_ms(deeper := candidates(start, 16)[Axis("depth", 1)])
        first = GrowthStep(grew="nothing", architecture=start, step_ms=10, accuracy=0.5, gain=0)
        more_params = count(deeper, 3).params / count(start, 3).params
        spent = arguments[-1](replace(first, architecture=deeper, step_ms=20)) - arguments[-1](first)
        assert math.exp(-0.12 * spent) == pytest.approx(2**-0.07 * more_params**-0.05)
        return Growth([first], "time")

    monkeypatch.setattr("nas.search.growth.grow_by_measuring", grow)
    assert api.scale(finished_run.folder, data=pictures).growth.stopped_by == "time"


@pytest.mark.parametrize(
    ("winner_ms", "v", "is_kept"),
    [(5, -0.001, True), (9.5, -1, True), (10.5, -1, True), (9.5, -0.001, False)],
    ids=["faster", "smaller", "smaller and a little slower", "hardly cheaper"],
)
def test_a_much_cheaper_winner_stays_in_the_family(finished_run, pictures, monkeypatch, winner_ms, v, is_kept):
    monkeypatch.setattr("nas.scaling.growth._MOST_ROUNDS", 0)
    small, *_, large = sorted(finished_run.record.trials, key=lambda trial: trial.params)
    assert small.params < 0.7 * large.params
    trials = [replace(small, accuracy=0.8, step_ms=winner_ms), replace(large, accuracy=0.8, step_ms=10)]
    record = replace(
        finished_run.record,
        trials=trials,
        retrainings=[replace(trial, repeat=0) for trial in trials],
        finalist_ids=[small.id, large.id],
    )
    result = replace(finished_run, record=record, objective=replace(finished_run.objective, v=v))
    monkeypatch.setattr("nas.search.growth.starting_point", lambda _: result.architecture(large.id))
    assert result.best.id == small.id
    family = api.scale(result, data=pictures, device="cpu")
    assert (family["S"].id, family["L"].id) == ((small if is_kept else large).id, large.id)


def result_of(*rows, **objective):
    """Each row is a name, the pictures that it gets wrong of 1,000, and its latency."""
    models = [
        FittedModel(
            name=name, kind="searched" if name in "SML" else "finetuned", folder=name, resolution=8, inherited=None,
            accuracy=1 - len(wrong) / 1000, test_accuracy=len(wrong) / 1000, params=round(1000 * latency), step_ms=1,
            latency_ms=latency, seconds=1, macs=1,
            resampled=Scores.of(np.zeros(1000, int), np.eye(2)[np.isin(np.arange(1000), wrong) * 1]).resampled(),
        )
        for name, wrong, latency in rows
    ]  # fmt: skip
    record = FitRecord(budget_seconds=1, donor=None, references=[], validation_pictures=1000, models=models)
    return FitResult(Path(), replace(record, objective=Objective(**objective)))


def test_the_fastest_model_within_noise_of_the_best_is_recommended():
    rows = [("S", range(150), 1), ("M", range(20, 128), 2), ("resnet", range(100), 20)]
    result = result_of(*rows)
    assert result.recommended.name == "M" and "Clearly less accurate than resnet: S." in result.summary
    right = [~np.isin(np.arange(1000), wrong) * 1.0 for _, wrong, _ in rows]
    gap = result.gap(result.recommended)
    assert (gap.low, gap.high) == pytest.approx(stats.ttest_rel(right[1], right[2]).confidence_interval(), abs=2e-3)
    assert result_of(*rows, min_accuracy=0.8).recommended.name == "S"
    assert (
        "did not pay" not in result.summary
        and "from S to M did not pay" in result_of(rows[0], ("M", range(145), 2)).summary
    )
    beaten = result_of(rows[0], rows[2])
    assert beaten.recommended.name == "resnet" and "No searched network was a better choice" in beaten.summary
    for limit in ({"max_params": 5000}, {"max_latency_ms": 5}, {"cost_limits": {"energy": 1}}):
        assert result_of(rows[0], rows[2], **limit).recommended.name == "S"


@pytest.mark.parametrize("best", [1 / 9, 1 / 3, 1, 3])
def test_tuning_finds_the_best_rate_in_three_trials(monkeypatch, best):
    images = Mock(splits={"train": range(6400)})
    tuner = tuning.Tuner(small_network(), Mock(), "finetune", {}, images, Mock(on_gpu=False), 0)
    goal = best * tuner.recipe(16).learning_rate
    monkeypatch.setattr(tuner, "epoch_seconds", lambda *_: 1)
    monkeypatch.setattr(tuner, "_accuracy", trial := Mock(side_effect=lambda _, rate, __: -abs(math.log(rate / goal))))
    assert tuner.plan([16], 100).learning_rate == pytest.approx(goal) and trial.call_count == 3


@pytest.mark.parametrize(
    ("donor", "tuned", "expected"), [("timm:b0", 0.036, 0.012), ("timm:b0", 0.004, 0.004), (None, 0.036, 0.036)]
)
def test_a_rate_raised_for_s_does_not_reach_larger_sizes_with_a_donor(monkeypatch, donor, tuned, expected):
    sizes = {"S": Mock(architecture=small_network()), "M": Mock(architecture=small_network(24))}
    record = Mock(growth=Mock(sizes=sizes), plans={}, donor=donor)
    state, images = Mock(record=record, seconds_for=lambda *_: 100), Mock(splits={"train": range(6400)})
    state.update = lambda plans, teacher: record.plans.update(plans)
    monkeypatch.setattr(tuning.Tuner, "epoch_seconds", lambda *_: 1)
    monkeypatch.setattr(tuning.Tuner, "_best", lambda *_: (16, tuned))
    own = planner.Planner(state, images, Mock(), Mock(on_gpu=False))
    own._tuner = lambda spec, _: tuning.Tuner(spec, Mock(), "finetune", {}, images, own.runtime, 0)
    own._choose_teacher = lambda *_: (None, 0)
    own._plan_family()
    assert [plan.learning_rate for plan in record.plans.values()] == [tuned, expected]


@pytest.mark.parametrize(("donor", "steps", "expected"), [(None, 400, 80), (None, 2000, None), ("timm:b0", 400, None)])
def test_after_short_trials_from_scratch_l_must_be_large_enough_to_use_its_time(donor, steps, expected):
    state = Mock(record=Mock(donor=donor, references=[]), seconds_for=lambda *_: 960)
    plan = Mock(proxy=Mock(steps=steps, batch_size=32), target=Mock(batch_size=64))
    settings = planner.Planner(state, Mock(splits={"train": range(12_800)}), plan, Mock()).growth_settings()
    assert settings.get("min_step_ms") == expected  # 30 epochs of 200 steps in 480 s


@pytest.mark.parametrize(("seconds", "epochs"), [(8, 8), (450, 150)])
def test_epochs_are_planned_with_the_optimizer_and_augmentation_that_they_will_have(monkeypatch, seconds, epochs):
    def step_ms(_, resolution, batch_size, optimizer, augmentation):
        assert optimizer == "muon"
        return 30 if augmentation.randaugment else 10

    monkeypatch.setattr(tuning.Tuner, "_step_ms", step_ms)
    images = Mock(splits={"train": range(6400), "validation": []})
    tuner = tuning.Tuner(small_network(), Mock(), "default", {}, images, Mock(on_gpu=False), 0)
    assert tuner.plan([16], seconds, tuning_seconds=0).epochs == epochs


@pytest.mark.parametrize(("left", "expected"), [(300, 10), (260, 10), (150, 5), (1, 1)])
def test_a_fit_that_runs_late_cuts_the_epochs_of_the_sizes_that_are_left(left, expected):
    record = Mock(plans=dict.fromkeys("SML", TrainingPlan(resolution=16, learning_rate=1, epochs=10)))
    record.budget_seconds = 1000
    state = Mock(record=record, seconds_for=lambda *_: left, update=lambda plans: record.plans.update(plans))
    waiting = {"M": Mock(epoch_seconds=lambda *_: 10), "L": Mock(epoch_seconds=lambda *_: 20)}
    planner.Planner(state, Mock(), Mock(), Mock())._shorten_if_late(waiting)
    assert [plan.epochs for plan in record.plans.values()] == [10, expected, expected]
    assert state.note.called == (expected < 10)


@pytest.mark.parametrize(
    ("accuracy", "resolution", "seconds", "expected"),
    [
        (0.9, 160, 300, ("timm:a", 6)),
        (0.9, 64, 300, ("timm:a", 12)),
        (0.9, 160, 200, (None, 0)),
        (0.7, 160, 900, (None, 0)),
    ],
)
def test_a_better_reference_teaches_when_there_is_time(accuracy, resolution, seconds, expected):
    reference = replace(
        result_of(("timm:a", [], 1)).record.models[0], accuracy=accuracy, resolution=resolution, seconds=100
    )
    sizes = {size: Mock(architecture=small_network(side), accuracy=0.8) for size, side in (("S", 96), ("L", 128))}
    record = Mock(models=[reference], plans={"timm:a": Mock(epochs=5)}, growth=Mock(sizes=sizes), unlabelled=None)
    images, plan = Mock(splits={"train": range(10)}), Mock(data=Mock(picture_size=160))
    own = planner.Planner(Mock(record=record), images, plan, Mock(on_gpu=False))
    assert own._choose_teacher({"S": 10, "L": 20}, seconds) == expected


def test_offline_the_defaults_are_left_out_but_a_chosen_model_is_an_error(offline_hub, monkeypatch, tmp_path):
    def unreachable(*_, **__):
        raise ConnectionError("no network")

    monkeypatch.setattr(timm, "create_model", unreachable)
    record = progress.FitProgress(tmp_path, FitOptions(), "", 0).record
    assert (record.donor, record.references) == (None, []) and ["no network" in note for note in record.notes] == [
        True
    ] * 3
    with pytest.raises(UserError, match="could not fetch resnet18"):
        progress.FitProgress(tmp_path, FitOptions(references="timm:resnet18"), "", 0)


def test_a_fit_resumes_and_ends_with_exported_models(nas, offline_hub, pictures, tmp_path, monkeypatch):
    monkeypatch.setattr(planner, "STOCK", "timm:test_resnet")
    monkeypatch.setattr(tuning, "_MOST_EPOCHS", 2)
    monkeypatch.setattr(planner, "resolutions_for", lambda *_: [16, 24])
    monkeypatch.setattr(tuning, "_FEWEST_TUNING_STEPS", 1)
    monkeypatch.setattr("nas.scaling.growth._MOST_ROUNDS", 0)
    monkeypatch.setattr("nas.search.growth.starting_point", lambda run: run.winner)  # or timing noise could add an M
    settings = {"space": small_space(), "trials": 2, "proxy_steps": 10, "batch_size": 8, "device": "cpu", "out": "fit"}
    settings |= {"donor": "none", "references": "timm:test_resnet.r160_in1k", "time": "10m"}
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(planner.Planner, "_plan_family", Mock(side_effect=KeyboardInterrupt))
        api.fit(pictures, **settings)
    before = load_fit_record(tmp_path / "fit").models
    assert "began with --time" in nas.error("fit", pictures, "--out", "fit", "--time", "20m")
    found = nas("fit", pictures, "--out", "fit", "--device", "cpu")
    assert [model["kind"] for model in found["models"]] == ["searched", "stock", "finetuned"]
    after = zip(load_fit_record(tmp_path / "fit").models[1:], before, strict=True)
    assert all(replace(new, latency_ms=None, step_ms=old.step_ms) == old for new, old in after)
    assert "tuning" in nas.stderr
    for model in found["models"]:
        assert api.evaluate(model["path"], pictures).accuracy == model["test_accuracy"] and model["latency_ms"] > 0
        assert onnxruntime.InferenceSession(f"{model['path']}/model.onnx").get_outputs()[0].shape == ["batch", 3]
    assert api.load_model(found["models"][2]["path"]).record.init == "timm:test_resnet.r160_in1k"
    assert f"Recommended: {found['recommended']}" in (tmp_path / "fit" / "report.html").read_text()
    assert "latency ms" in nas.text("fit", pictures, "--out", "fit", "--device", "cpu", "--trials", 3)
    assert api.show("fit/search").counted == 2
    student = api.train(small_network(), pictures, teacher="fit", split_seed=1, epochs=1, out="student")
    assert any("learns from" in leak for leak in student.record.data.leaks)


def test_a_model_that_fails_to_train_is_left_out_of_the_fit(pictures, monkeypatch, capsys):
    def train(spec, *arguments, **settings):
        if spec.name == "resnet18-d":
            raise UserError("training diverged. Try a lower --learning-rate")
        return api.train(spec, *arguments, **settings)

    monkeypatch.setattr("nas.api.fitting.train", train)
    monkeypatch.setattr("nas.scaling.growth._MOST_ROUNDS", 0)
    monkeypatch.setattr(tuning, "_MOST_EPOCHS", 1)
    monkeypatch.setattr(tuning.Tuner, "_step_ms", lambda *_: 1.0)
    result = api.fit(pictures, space=small_space(), trials=1, donor="none", references="none", out="fit", **QUICK)
    assert [model.name for model in result.record.models] == ["S"]
    assert "resnet18-d is left out: training diverged.\n" in result.summary and "undertrained" in result.summary
    assert api.load_model(result.folder).record.recipe.batch_size == QUICK["batch_size"]
    assert capsys.readouterr().err.count("validation pictures measure accuracy only") == 1


@pytest.mark.parametrize(("budget", "expected"), [(600, [10, 30]), (10, [40, 20])])
def test_step_times_are_taken_again_side_by_side_if_there_is_time(monkeypatch, budget, expected):
    rounds = np.outer([1, 3, 0.5, 1, 2, 1], [10, 30])  # the machine's speed drifts between them
    monkeypatch.setattr("nas.costs.bench.time_interleaved", lambda *_: Timings(rounds, tight=True))
    trained = SimpleNamespace(spec=small_network(), classes=["a", "b"])
    monkeypatch.setattr(timing, "load_model_record", lambda _: trained)
    record = result_of(("S", [], 1), ("M", [], 2)).record
    models = [replace(model, resolution=16, step_ms=ms) for model, ms in zip(record.models, [40, 20], strict=True)]
    fit = Mock(folder=Path(), record=replace(record, models=models, budget_seconds=budget))
    assert [model.step_ms for model in timing.with_step_times(fit, 4, choose_runtime("cpu"))] == pytest.approx(expected)
    assert fit.note.called == (expected == [40, 20])
