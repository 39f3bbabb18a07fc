"""The planner and the runner, played against a simulated clock."""

import subprocess
import sys
from dataclasses import replace
from itertools import pairwise

import pytest
from simulated_fit import SimulatedFit, new_record

from nas.common.files import from_plain, to_plain
from nas.fitting.config import DEFAULT_DONORS
from nas.fitting.plan.planner import next_job
from nas.runs.fits.jobs import Train
from nas.runs.fits.record import FitRecord


@pytest.fixture(autouse=True)
def without_files(monkeypatch):
    monkeypatch.setattr(FitRecord, "save", lambda *_: None)


def played(budget, slowness=1.0, offline=False, **settings):
    fit = SimulatedFit(new_record(budget, **settings), slowness, offline)
    return fit, fit.run()


def test_the_planner_needs_no_torch():
    script = "import sys; sys.modules['torch'] = None; import nas.fitting.plan.planner"
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("slowness", [0.1, 1, 10])
@pytest.mark.parametrize("settings", [{}, {"pictures": 60_000}, {"pictures": 200}, {"donors": ()}], ids=str)
def test_no_budget_is_overrun_unless_the_first_model_alone_does_that(slowness, settings):
    for budget in (30, 60, 150, 600, 7200):
        _, record = played(budget, slowness, **settings)
        assert record.seconds <= 1.05 * budget or len(record.models) == 1, (budget, record.jobs)


def test_ten_minutes_make_a_teacher_three_sizes_down_to_a_third_and_their_rivals():
    fit, record = played(600)
    stock, sizes = record.find("mobilenetv3_small_100-128-probe"), list(map(record.find, "LMS"))
    assert [
        round(size.latency_ms / stock.latency_ms, 3) <= most
        for size, most in zip(sizes, (0.95, 0.53, 0.33), strict=True)
    ] == [True] * 3
    jobs = {job.name: job for job in fit.jobs if isinstance(job, Train)}
    assert [jobs[size].start for size in "LMS"] == [DEFAULT_DONORS[1], "L", "M"]
    rivals = [model for model in record.models if model.kind == "finetuned"]
    assert rivals and {model.teacher for model in (*sizes, *rivals)} == {"teacher"}
    assert record.seconds > 0.85 * 600


def test_a_minute_goes_on_probes():
    _, record = played(60, slowness=2)
    assert "searched" not in {model.kind for model in record.models} and len(record.models) >= 3


def test_a_long_fit_ends_early_once_trials_stop_paying():
    fit, record = played(7200, slowness=0.1)
    assert fit.done.ending == "no gain" and record.trials >= 4 and record.seconds < 3600
    assert len({job.choice for job in record.jobs if job.step == "trial"}) == record.trials


def test_offline_the_best_model_so_far_teaches():
    _, record = played(600, offline=True)
    assert record.find("S").teacher == record.best_of(m for m in record.models if m.kind == "probe").name


@pytest.mark.parametrize("budget", [30, 120, 900])
@pytest.mark.parametrize(
    "limits", [{"max_latency_ms": 0.12}, {"max_params": 100_000}, {"max_macs": 3e6}, {"max_step_ms": 30}], ids=str
)
@pytest.mark.parametrize("donors", [DEFAULT_DONORS, ()], ids=["donors", "none"])
def test_limits_are_met(budget, limits, donors):
    _, record = played(budget, donors=donors, **limits)
    assert any(map(record.is_within_limits, record.models)) and record.seconds <= 1.05 * budget
    assert all(record.is_within_limits(model) for model in record.models if model.kind == "searched")


@pytest.mark.parametrize("donors", [DEFAULT_DONORS, ()], ids=["donors", "none"])
def test_a_fit_resumes_after_any_job(donors):
    whole, _ = played(600, donors=donors)
    for stop in range(len(whole.jobs)):
        fit = SimulatedFit(new_record(600, donors=donors))
        fit.stop_after = stop
        with pytest.raises(KeyboardInterrupt):
            fit.run()
        before = from_plain(FitRecord, to_plain(fit.progress.record), "fit.json")
        fit.start(before)
        if before.running:
            assert next_job(before, fit.estimates(), 100) == whole.jobs[stop]
        record = fit.run()
        names = [model.name for model in record.models]
        assert record.models[: len(before.models)] == before.models and len(set(names)) == len(names)
        assert {"L", "M", "S"} <= set(names) and record.seconds <= 1.05 * 600


def test_more_time_keeps_the_models_and_makes_the_sizes_again_only_if_it_is_much_more():
    fit, first = played(300)
    for budget, has_new_sizes in ((330, False), (3000, True)):
        fit.start(replace(first, budget_seconds=budget, finished=False, round=2))
        record = fit.run()
        assert record.models[: len(first.models)] == first.models and record.seconds <= 1.05 * budget
        assert (record.find("S-2") is not None) == has_new_sizes
    assert all(a.latency_ms > b.latency_ms for a, b in pairwise(map(record.find, ("L-2", "M-2", "S-2"))))
