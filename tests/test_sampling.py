import random
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import optuna
import pytest
from fakes import FakeDevice, fake_plan, replay
from helpers import QUICK, small_space
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, DotProduct
from threadpoolctl import ThreadpoolController

from nas import UserError, api, load_space
from nas.costs.counts import count
from nas.costs.reward import Cost, Objective
from nas.runs.search_record import Budget, CurvePoint, Trial
from nas.search.finalists import choose_finalists
from nas.search.limits import least
from nas.search.samplers import surrogate
from nas.search.samplers.choosing import Strategy
from nas.search.samplers.cost_model import CostModel
from nas.search.samplers.guided import propose
from nas.search.samplers.warm_start import earlier_results
from nas.search.storage.study import TrialStore
from nas.search.workers.schedule import Schedule
from nas.search.workers.stopping import should_stop
from nas.search.workers.worker import Worker
from nas.space.derived import space_from

SAMPLERS = ["guided", "tpe", "random"]


def best_merit(plan, trials):
    return max(plan.objective.merit(t.accuracy, t.cost, plan.baseline) for t in trials if t.state == "complete")


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_no_network_is_trained_twice_up_to_the_last_one(sampler):
    device = FakeDevice()
    replay(fake_plan(sampler, space=small_space()), device, 100)
    assert len(device.trained) == len(set(device.trained)) == small_space().size


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_a_run_in_three_parts_equals_an_unbroken_one(sampler):
    plan, storage = fake_plan(sampler, early_stopping=True), optuna.storages.InMemoryStorage()
    *_, resumed = (replay(plan, FakeDevice(0.01), trials, storage) for trials in (4, 11, 16))
    assert [trial.id for trial in resumed] == [trial.id for trial in replay(plan, FakeDevice(0.01), 16)]


@pytest.mark.parametrize("objective", [{}, {"w": 0, "v": 0, "max_params": 60_000, "max_step_ms": 20}])
def test_20_guided_trials_beat_60_random_ones(objective):
    guided, chance = fake_plan(**objective), fake_plan("random", **objective)
    trials = replay(guided, FakeDevice(), 20)
    assert best_merit(guided, trials) > best_merit(chance, replay(chance, FakeDevice(), 60))
    assert sum(trial.state == "rejected" for trial in trials) < 10


@pytest.mark.parametrize("sampler", ["guided", "tpe"])
def test_a_minimum_accuracy_leaves_the_trials_alone_and_retrains_only_the_finalists(sampler):
    plan = fake_plan(sampler, early_stopping=True, finalist_seeds=1, min_accuracy=0.88)
    storage = optuna.storages.InMemoryStorage()
    trials = replay(plan, FakeDevice(), 14, storage)
    usual = replay(fake_plan(sampler, early_stopping=True), FakeDevice(), 14)
    assert [(trial.id, trial.state) for trial in trials] == [(trial.id, trial.state) for trial in usual]
    assert [trial.id for trial in TrialStore(storage, "finalists").trials()] == choose_finalists(trials, plan)


def staged_trials(plan, rows):
    """From (accuracy, share of the baseline's costs). The first is the baseline, and the others' ids are numbers."""
    return [
        Trial(
            number=number,
            id=str(number) if number else plan.baseline_architecture.id,
            state="complete",
            picks={},
            params=round(share * plan.baseline.params),
            macs=1,
            step_ms=share * plan.baseline.step_ms,
            accuracy=accuracy,
        )
        for number, (accuracy, share) in enumerate(rows)
    ]


@pytest.mark.parametrize(
    ("objective", "finalists", "expected"),
    [
        pytest.param({"min_accuracy": 0.95}, 3, [7, 4, 1], id="the whole front if no proxy reaches it"),
        pytest.param({"min_accuracy": 0.775}, 3, [5, 3, 1], id="up to the first proxy that reaches it"),
        pytest.param({"min_accuracy": 0.5}, 3, [3, 2, 1], id="the cheapest if all reach it"),
        pytest.param({"min_accuracy": 0.775}, 1, [5], id="a lone finalist is the likeliest to reach it"),
        pytest.param({"min_accuracy": 0.95}, 9, [7, 6, 5, 4, 3, 2, 1, 8], id="others fill the places left"),
        pytest.param({"min_accuracy": 0.775, "w": 0, "v": 0}, 3, [7, 6, 5], id="the most accurate if no cost counts"),
    ],
)
def test_under_a_minimum_accuracy_the_finalists_are_spread_along_the_pareto_front(objective, finalists, expected):
    plan = replace(fake_plan(**objective), finalists=finalists)
    front = [(0.7, 0.1), (0.72, 0.2), (0.74, 0.3), (0.76, 0.5), (0.78, 0.7), (0.82, 2), (0.84, 4)]
    baseline, *_ = trials = staged_trials(plan, [(0.8, 1), *front, (0.71, 0.6)])
    assert choose_finalists(trials, plan) == [*map(str, expected), baseline.id]


def test_under_a_minimum_accuracy_the_baseline_may_be_the_only_finalist():
    plan = fake_plan(min_accuracy=0.9)
    assert choose_finalists([], plan) == []
    assert choose_finalists(staged_trials(plan, [(0.8, 1)]), plan) == [plan.baseline_architecture.id]


def test_a_resumed_search_reuses_the_retrainings_of_its_finalists_and_ignores_the_rest():
    plan = replace(fake_plan(finalist_seeds=1, min_accuracy=0.95), finalists=1)
    baseline, cheap, accurate = trials = staged_trials(plan, [(0.8, 1), (0.7, 0.1), (0.84, 4)])
    retrainings = [replace(baseline, repeat=0), replace(cheap, repeat=0, accuracy=0.96)]
    schedule = Schedule(plan, Budget(trials=3), None)
    assert schedule.next_retraining(trials, retrainings) == (accurate.id, 0)
    assert schedule.next_retraining(trials, [*retrainings, replace(accurate, repeat=0)]) is None


def test_nothing_over_a_limit_is_trained():
    device, plan = FakeDevice(), fake_plan("tpe", max_params=100_000, max_step_ms=22)
    trials = replay(plan, device, 10)
    allowed = [trial for trial in trials if trial.params <= 100_000 and trial.step_ms <= 22]
    assert device.trained == [trial.id for trial in allowed] and len(allowed) == 10 < len(trials)


def test_a_network_that_keeps_crashing_the_search_is_given_up():
    class Crashing(FakeDevice):
        cursed = None

        def train_proxy(self, architecture, *rest):
            self.cursed = self.cursed or (len(self.trained) == 2 and architecture.id)
            if architecture.id == self.cursed:
                raise RuntimeError("CUDA error: an illegal memory access")
            return super().train_proxy(architecture, *rest)

    device, storage = Crashing(), optuna.storages.InMemoryStorage()
    for _ in range(3):
        with pytest.raises(RuntimeError):
            replay(fake_plan(), device, 5, storage)
    assert [trial.state for trial in replay(fake_plan(), device, 5, storage)].count("complete") == 5


def test_a_search_stopped_by_failures_resumes_once_they_end():
    class Full(FakeDevice):
        def train_proxy(self, *_):
            raise MemoryError("out of memory")

    storage = optuna.storages.InMemoryStorage()
    with pytest.raises(UserError, match=r"8 trials in a row failed.*out of memory"):
        replay(fake_plan(), Full(), 3, storage)
    assert replay(fake_plan(), FakeDevice(), 3, storage)[-1].state == "complete"


def test_parallel_proposals_spread_out():
    def spread(seed, state):
        plan = fake_plan(seed=seed)
        trials, proposals = replay(plan, FakeDevice(0.005), 10), []
        for number in range(10, 14):
            proposals.append(picks := propose(plan, CostModel(plan, trials), trials, 0))
            unknown = {"accuracy": None, "step_ms": None, "curve": []}
            id = plan.search_space.architecture(picks).id
            trials.append(replace(trials[0], number=number, id=id, picks=picks, state=state, **unknown))
        differences = [sum(a[name] != b[name] for name in a) for a in proposals for b in proposals if a is not b]
        assert min(differences) >= 1
        return np.mean(differences)

    # A rejected network is only barred from being proposed again. A running one must also repel.
    running, barred = (np.mean([spread(seed, state) for seed in range(4)]) for state in ("running", "rejected"))
    assert running > barred


def test_a_proposal_uses_one_blas_thread_and_gives_the_others_back():
    blas, plan, during = ThreadpoolController().select(user_api="blas"), fake_plan(), set()
    if not blas.info():
        pytest.skip("this BLAS has no thread setting")
    trials = replay(plan, FakeDevice(), 8)

    def cost(candidates):
        during.update(library["num_threads"] for library in blas.info())
        return CostModel(plan, trials)(candidates)

    with blas.limit(limits=2):
        propose(plan, cost, trials, 0)
        assert during == {1}
        assert {library["num_threads"] for library in blas.info()} == {2}


def test_the_cost_model_counts_exactly_and_learns_step_times():
    plan, rng = fake_plan("random"), random.Random(1)
    candidates = [plan.search_space.random_picks(rng) for _ in range(50)]
    networks = list(map(plan.search_space.architecture, candidates))
    costs = CostModel(plan, replay(plan, FakeDevice(), 15))(candidates).cost
    assert costs.params.tolist() == [count(network, 10).params for network in networks]
    assert np.abs(costs.step_ms / [FakeDevice().step_ms(network) for network in networks] - 1).mean() < 0.08


def test_the_surrogate_equals_scikit_learns_process(monkeypatch):
    monkeypatch.setattr(surrogate, "_fit_variances", lambda *_: np.array([0.5, 0.2, 0.01]))
    rng = np.random.default_rng(0)
    known, asked, values, extra = rng.normal(size=(20, 3)), rng.normal(size=(5, 3)), rng.normal(size=20), rng.random(20)
    kernel = 0.5 * DotProduct(1e-9) + 0.2 * RBF(1.5) + ConstantKernel(4 * 0.71)
    theirs = GaussianProcessRegressor(kernel, alpha=0.01 + extra, optimizer=None).fit(known, values - values.mean())
    mean, deviation = theirs.predict(asked, return_std=True)
    np.testing.assert_allclose(
        surrogate.Surrogate([known], values, extra).predict([asked]), (mean + values.mean(), deviation)
    )


def test_halving_stops_weak_rewards_but_never_the_accuracy_leader():
    plan = fake_plan("random", early_stopping=True)
    trials = replay(plan, FakeDevice(), 40)
    assert 15 < sum(trial.state == "pruned" for trial in trials) < 36
    assert best_merit(plan, trials) == best_merit(plan, replay(fake_plan("random"), FakeDevice(), 40))
    giant, losses = Cost(1e4, 10**9), [trial.curve[0].loss for trial in trials]
    assert should_stop([CurvePoint(30, np.median(losses), 0.5)], giant, trials, plan)
    assert not should_stop([CurvePoint(30, min(losses) - 0.05, 0.55)], giant, trials, plan)


@pytest.mark.parametrize(("budget", "seeds"), [(100, 1), (800, 1), (850, 2)])
def test_trials_stop_in_time_for_the_finals_which_get_a_second_seed_if_it_is_cheap(monkeypatch, budget, seeds):
    plan = replace(fake_plan("random"), finalist_seeds=2, finalist_steps=300)
    trials = [replace(t, seconds=11, training_seconds=10) for t in replay(fake_plan("random"), FakeDevice(), 10)]
    monkeypatch.setattr("time.time", lambda: 0)
    finals = 4 * seeds * 31
    assert not Schedule(plan, Budget(seconds=budget), finals + 7).is_time_for_finals(trials, [])
    assert Schedule(plan, Budget(seconds=budget), finals + 4).is_time_for_finals(trials, [])


def test_the_smallest_network_is_found():
    space = small_space(layers="0..2", channels=[8, 32])
    sizes = [count(space.architecture(picks), 3).params for picks in space.all_picks()]
    assert count(least(space, lambda network: count(network, 3).params), 3).params == min(sizes)


@pytest.mark.parametrize("limit", [{"max_params": 10}, {"max_step_ms": 1e-4}])
def test_impossible_limits_name_the_closest_network(pictures, tmp_path, limit):
    with pytest.raises(UserError, match=r"The closest is \w+k3-8x1 .* is over --max"):
        api.search(pictures, space=small_space(), out=tmp_path / "run", **limit, **QUICK)
    assert not (tmp_path / "run").exists()


def test_any_optuna_sampler_can_be_given(pictures, tmp_path):
    class AlwaysLast(optuna.samplers.RandomSampler):
        def sample_independent(self, study, trial, name, distribution):
            return distribution.choices[-1] if hasattr(distribution, "choices") else distribution.high

    result = api.search(pictures, space=small_space(), out=tmp_path, trials=3, sampler=AlwaysLast(), **QUICK)
    assert result.record.trials[1].picks == {name: values[-1] for name, values in small_space().choices.items()}
    assert (result.counted, result.record.plan.sampler) == (3, "AlwaysLast")


class Clocked(FakeDevice):
    """Its training takes time on a clock of its own."""

    now, finalist_steps = 0.0, 0

    def step_ms(self, architecture):
        self.now += 8 * super().step_ms(architecture) / 1000
        return super().step_ms(architecture)

    def train_proxy(self, architecture, *more):
        curve = super().train_proxy(architecture, *more)
        self.now += curve[-1].step * super().step_ms(architecture) / 1000
        return curve

    def train_finalist(self, architecture, seed):
        self.now += self.finalist_steps * super().step_ms(architecture) / 1000
        return super().train_finalist(architecture, seed)


def timed_search(monkeypatch, plan, finalist_steps, pack=1):
    """The share of its time that a search took, and how many networks it trained."""
    device, plan = Clocked(noise=0.01, capacity=pack), replace(plan, finalist_steps=finalist_steps)
    device.finalist_steps = finalist_steps
    clock = SimpleNamespace(time=lambda: device.now, perf_counter=lambda: device.now)
    for module in ("search.workers.schedule", "training.proxies.timeline"):
        monkeypatch.setattr(f"nas.{module}.time", clock)
    seconds = 40 * 100 * plan.baseline.step_ms / 1000  # as the planner sizes proxies
    search, finals = (TrialStore(optuna.storages.InMemoryStorage(), name) for name in "ab")
    Worker("", Schedule(plan, Budget(seconds=seconds), seconds), search, finals, device).run()
    return device.now / seconds, len(device.trained)


@pytest.mark.parametrize("sampler", ["guided", "random", "tpe"])
@pytest.mark.parametrize("seed", range(2))
def test_a_timed_search_ends_within_a_tenth_of_its_time_among_networks_of_any_cost(monkeypatch, sampler, seed):
    space = replace(load_space("small"), resolution=64)
    share, trained = timed_search(monkeypatch, fake_plan(sampler, seed, True, space, 2, w=-0.01, v=0), 250)
    assert share == pytest.approx(1, rel=0.1)
    assert trained >= 8  # no giant has eaten the budget


def test_slow_finalists_lose_their_second_seed_before_a_search_loses_its_trials(monkeypatch):
    share, trained = timed_search(monkeypatch, fake_plan("guided", 0, True, finalist_seeds=2), 600)
    assert trained >= 10 and share < 1.1


@pytest.mark.parametrize("seed", range(4))
def test_a_timed_search_under_a_minimum_accuracy_ends_on_time(monkeypatch, seed):
    share, _ = timed_search(monkeypatch, fake_plan("guided", seed, True, finalist_seeds=1, min_accuracy=0.91), 450)
    assert share == pytest.approx(1, rel=0.1)


@pytest.mark.parametrize("seed", range(2))
def test_a_timed_search_in_packs_ends_on_time(monkeypatch, seed):
    share, _ = timed_search(monkeypatch, fake_plan("guided", seed, True, finalist_seeds=2), 250, pack=4)
    assert share == pytest.approx(1, rel=0.1)


@pytest.mark.filterwarnings("ignore::optuna.exceptions.ExperimentalWarning")
@pytest.mark.parametrize("pack", [1, 4])
@pytest.mark.parametrize("kind", ["grid", "brute force"])
def test_exhaustive_samplers_try_all_that_they_have_and_stop(kind, pack):
    space, device = small_space(kernel=3, expansion=1, block="mbconv"), FakeDevice(capacity=pack)
    grid = {**space.choices, "stage2.layers": [space.baseline_picks["stage2.layers"]]}
    sampler = optuna.samplers.GridSampler(grid) if kind == "grid" else optuna.samplers.BruteForceSampler(seed=0)
    search, finals = (TrialStore(optuna.storages.InMemoryStorage(), name) for name in "ab")
    Worker(
        "", Schedule(fake_plan(space=space), Budget(trials=50), None), search, finals, device, Strategy(sampler)
    ).run()
    assert len(device.trained) == len(set(device.trained)) == (4 if kind == "grid" else 8)


def test_a_warm_start_finds_better_networks_at_once(nas, finished_run, tmp_path, pictures):
    def best_reward(plan):
        trials = replay(plan, FakeDevice(), 4)
        return max(plan.objective.reward(trial.accuracy, trial.cost, plan.baseline) for trial in trials)

    cold = fake_plan(w=-0.02, v=-0.02)
    replace(finished_run.record, plan=cold, trials=replay(fake_plan("random"), FakeDevice(0.005), 30)).save(tmp_path)
    assert best_reward(replace(cold, warm_start=earlier_results(tmp_path, cold.search_space))) > best_reward(cold)
    assert "0 complete trial" in nas.error("search", pictures, "--space", "small", "--warm-start", tmp_path)


def test_no_proposal_is_over_a_limit_that_can_be_counted():
    space = space_from(api.resolve("efficientnet-b0"), [96, 64, 48])
    plan = fake_plan(space=space)
    macs = {"macs": count(plan.baseline_architecture, 10).macs}
    plan = replace(
        plan, objective=Objective(w=0, v=0, max_macs=macs["macs"] / 16), baseline=replace(plan.baseline, custom=macs)
    )
    baseline, *proposed = replay(plan, FakeDevice(), 12)
    assert baseline.macs > plan.objective.max_macs >= max(trial.macs for trial in proposed)
