"""Measured scaling."""

import math
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from fakes import fake_plan
from helpers import small_network

from nas import api, load_architecture
from nas.costs.counts import count
from nas.runs.search_record import CurvePoint, Trial
from nas.scaling.growth import Axis, Growth, GrowthStep, candidates, grow_by_measuring
from nas.search.smoothing import AccuracyEstimator
from nas.statistics.intervals import Interval
from nas.timing.timer import Timings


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
    assert len(below) <= 7 and not any("of stage" in grew for grew in below)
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
    halved = [replace(stage, layers=1) for stage in donor.stages[:5]]
    grown = candidates(replace(donor, resolution=32, stages=halved), 32, donor)
    assert {axis.kind for axis in grown} == {"depth", "stem's resolution", "number of stages"}
    for network in grown.values():
        assert all(own.layers <= theirs.layers for own, theirs in zip(network.stages, donor.stages, strict=False))


def test_growth_can_change_a_blocks_kind_and_an_expansion_of_one():
    grown = candidates(small_network(), 16, blocks=["fused_mbconv", "mbconv"])
    assert [grown[Axis("block", n)].stages[n - 1].block for n in (1, 2)] == ["mbconv", "fused_mbconv"]
    assert [stage.expansion for stage in grown[Axis("expansion")].stages] == [3, 6]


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
    assert "need --data" in nas.error("scale", finished_run.folder, "--min-step-ms", 9)
    assert "0 or more" in nas.error("scale", finished_run.folder, "--data", pictures, "--min-step-ms", "-1")
    assert "Give a RUN" in nas.error("scale", "efficientnet-b0", "--data", pictures)


def test_growth_keeps_the_step_time_scale_of_its_run(finished_run, pictures, monkeypatch):
    monkeypatch.setattr(Timings, "relative", lambda *_: Interval(3, 3, 3))
    monkeypatch.setattr("nas.scaling.growth._MOST_ROUNDS", 0)
    steps = api.scale(finished_run.folder, data=pictures, device="cpu").growth.steps
    assert steps[-1].step_ms == 3 * finished_run.record.plan.reference_ms


def test_growth_counts_cost_as_the_reward_does(finished_run, pictures, monkeypatch):
    def grow(start, step_ms, *arguments):
        step_ms(start), step_ms(deeper := candidates(start, 16)[Axis("depth", 1)])
        first = GrowthStep(grew="nothing", architecture=start, step_ms=10, accuracy=0.5, gain=0)
        more_params = count(deeper, 3).params / count(start, 3).params
        spent = arguments[5](replace(first, architecture=deeper, step_ms=20)) - arguments[5](first)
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
