"""Timing beside other work. The clocks are stand-ins, so no test depends on this machine's speed."""

import gc
import pickle
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import small_network
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from nas import api
from nas.costs.timed import Timed, intervals_of, with_margin
from nas.device.runtime import choose_runtime
from nas.runs.conditions import Workload
from nas.statistics.intervals import Interval
from nas.timing.doubt import is_doubtful
from nas.timing.latency import measure
from nas.timing.steps import step_time
from nas.timing.timer import Sampling, Timings, median_of, time_interleaved

CPU = "CPUExecutionProvider"


@pytest.fixture
def machine(monkeypatch):
    """`work(ms, turn)` gives an action that takes so long, and is pre-empted for 8 ms after each `turn` ms of work."""
    state = SimpleNamespace(wall=0.0, ran=0.0, preemptions=0)
    clocks = SimpleNamespace(perf_counter=lambda: state.wall / 1000, thread_time=lambda: state.ran / 1000)
    monkeypatch.setattr(measure, "time", clocks)
    monkeypatch.setattr(measure, "_preemptions", lambda: state.preemptions)

    def work(ms, turn):
        def action():
            preemptions = int((state.ran + ms) // turn - state.ran // turn)
            state.preemptions += preemptions
            state.ran += ms + 0.01 * preemptions  # it refills its caches
            state.wall += ms + 8.01 * preemptions

        return action

    return work


@pytest.mark.parametrize("ms", [0.03, 0.41, 3, 40])
def test_a_latency_is_the_quiet_one_beside_busy_processes(machine, ms):
    rounds = measure.time_in_turns([machine(0.2, 4), machine(ms, 4)], CPU, seconds=0.1)
    assert np.median(rounds, axis=0) == pytest.approx([0.2, ms], rel=0.01)


def test_a_step_that_is_always_preempted_counts_the_time_that_it_ran(machine):
    timings = time_interleaved([machine(10, 4), machine(23, 4)], choose_runtime("cpu"), Sampling(0.01, seconds=0))
    assert timings.absolute(1).value == pytest.approx(23, rel=0.01)


def test_work_on_another_device_is_not_timed_by_the_hosts_share_of_it(machine):
    assert measure.time_once(machine(5, 4), on_cpu=False) == (pytest.approx(13.01), True)


def test_a_kit_gives_quiet_times_with_intervals(machine, monkeypatch):
    monkeypatch.setattr(measure, "runner", lambda ms, *_: machine(ms, 4))
    times, intervals = measure.time_all(lambda: [0.4, 9], CPU, 1, 3, lambda: None)
    assert times == pytest.approx([0.4, 9], rel=0.01)
    assert all(low <= ms <= high < 1.01 * ms for ms, (low, high) in zip(times, intervals, strict=True))


def test_no_garbage_is_collected_during_a_sample():
    during = []
    measure.time_once(lambda: during.append(gc.isenabled()), on_cpu=True)
    assert during == [False] and gc.isenabled()


def test_three_samples_get_students_interval():
    samples = np.array([10, 11, 12.1])
    expected = np.exp(stats.ttest_1samp(np.log(samples), 0).confidence_interval())
    assert (median_of(samples).low, median_of(samples).high) == pytest.approx(expected)


@given(*[st.lists(st.floats(0.01, 1e6), min_size=4, max_size=4).map(np.array)] * 3)
def test_no_device_whose_time_is_a_sum_of_the_counts_is_doubted(counts, reference_counts, weights):
    ratio = Interval(1, 1, 1).times(counts @ weights / (reference_counts @ weights))
    assert not is_doubtful(ratio, counts, reference_counts)


@pytest.mark.parametrize(("first", "looks"), [([23, 23, 23], 1), ([3.3, 3.3, 3.3], 2), ([15.8, 23, 34.3], 2)])
def test_a_step_time_that_the_counts_or_its_own_spread_belie_is_measured_again(monkeypatch, first, looks):
    answers = [first, [23] * 6]

    def timed(*_):
        return Timings(np.array([[23, ms] for ms in answers.pop(0)]), tight=False)

    monkeypatch.setattr(step_time, "time_interleaved", timed)
    network, workload = small_network(), Workload(resolution=16, batch_size=2, classes=3)
    timer = step_time.StepTimer(choose_runtime("cpu", "fp32"), network, workload, reference_ms=23)
    assert timer.step_ms(replace(network, resolution=16), workload) == pytest.approx(23)
    assert len(answers) == 2 - looks


def test_an_interval_survives_the_way_to_a_worker_and_is_shown_as_a_margin():
    ms = pickle.loads(pickle.dumps(Timed(20, 19, 21)))
    assert intervals_of({"step_ms": ms, "macs": 5.0}) == {"step_ms": (19, 21)}
    assert with_margin(ms, (19, 21), 1) == "20.0 ±5%"


def test_every_time_of_a_search_has_an_interval(nas, finished_run):
    ranked = api.show(finished_run.folder, latency_weight=-0.1)
    for entry in ranked.trials + ranked.finalists:
        for name in ("step_ms", "latency_ms"):
            low, high = entry.intervals[name]
            assert low <= getattr(entry, name) <= high
    assert "±" in nas.text("show", finished_run.folder)
