from dataclasses import replace

import pytest
from helpers import QUICK_FLAGS, SMALL_SPACE
from scipy import stats

from nas import DataOptions, api
from nas.costs.reward import Objective
from nas.runs.result import SearchResult, pareto_front
from nas.search.config import apply_preset
from nas.search.finalists import choose_finalists
from nas.statistics.ranking import kendall_tau


@pytest.fixture
def staged(finished_run):
    """A result from rows of (proxy accuracy, step ms, parameters, accuracies on fresh seeds). The baseline is first."""

    def make(*rows, **objective):
        record, trials, retrainings = finished_run.record, [], []
        for trial, (accuracy, step_ms, params, seeds) in zip(record.trials, rows, strict=False):
            trials.append(replace(trial, accuracy=accuracy, step_ms=step_ms, params=params))
            retrainings += [replace(trials[-1], repeat=n, accuracy=a, test_accuracy=a) for n, a in enumerate(seeds)]
        record = replace(record, trials=trials, retrainings=retrainings, finalist_ids=[trial.id for trial in trials])
        return SearchResult(finished_run.folder, record, Objective(**objective))

    return make


def test_the_interval_is_students_t(staged):
    ours, theirs = [0.85, 0.86, 0.88], [0.80, 0.82, 0.81]
    verdict = api.judge(staged((0.7, 10, 1000, theirs), (0.7, 10, 1000, ours)))
    assert verdict.outcome == "better"
    assert (verdict.accuracy_gain.low, verdict.accuracy_gain.high) == pytest.approx(
        stats.ttest_ind(ours, theirs).confidence_interval()
    )


def test_the_winner_comes_from_fresh_seeds_and_never_from_the_test_split(staged):
    result = staged((0.7, 10, 1000, [0.7, 0.71]), (0.9, 10, 1000, [0.75, 0.76]), (0.8, 10, 1000, [0.85, 0.86]))
    flipped = [replace(run, test_accuracy=1 - run.accuracy) for run in result.record.retrainings]
    assert result.best.number == replace(result, record=replace(result.record, retrainings=flipped)).best.number == 2


@pytest.mark.parametrize(
    ("rival", "objective", "outcome"),
    [
        ((0.8, 10, 1000, [0.80, 0.83]), {}, "tied"),
        ((0.8, 10, 1000, [0.70, 0.71]), {}, "baseline"),
        ((0.8, 10, 1000, [0.82, 0.83]), {"min_accuracy": 0.9}, "unmet"),
        ((0.8, 10, 500, [0.70, 0.71]), {"max_params": 600}, "within limits"),
    ],
)
def test_outcomes(staged, rival, objective, outcome):
    verdict = api.judge(staged((0.8, 10, 1000, [0.79, 0.82]), rival, **objective))
    assert verdict.outcome == outcome
    assert bool(verdict.tied) == (outcome == "tied")
    assert ("The closest is" in verdict.summary) == (outcome == "unmet")


def test_a_finalist_timed_just_over_the_limit_is_still_the_winner(staged):
    result = staged((0.8, 20, 1000, [0.9]), (0.7, 9.9, 1000, [0.85]), max_step_ms=10)
    slower = [replace(run, step_ms=run.step_ms + 0.2) for run in result.record.retrainings]
    assert replace(result, record=replace(result.record, retrainings=slower)).best.accuracy == 0.85


def test_one_seed_claims_nothing(staged):
    assert api.judge(staged((0.8, 10, 1000, [0.7]), (0.8, 10, 1000, [0.9]))).outcome == "untested"


def test_an_accuracy_bar_picks_the_cheapest_above_it(staged):
    rows = (0.9, 10, 1000, [0.95]), (0.8, 9, 900, [0.81]), (0.7, 1, 10, [0.79])
    assert staged(*rows, min_accuracy=0.8).best.number == 1
    assert staged(*rows, w=0, v=0).best.number == 0


def test_the_most_accurate_finalist_wins_if_none_reaches_the_minimum_accuracy(staged):
    rows = (0.9, 10, 1000, [0.91]), (0.8, 20, 2000, [0.93]), (0.7, 1, 10, [0.79])
    assert staged(*rows, min_accuracy=0.99).best.number == 1


def test_a_minimum_accuracy_ranks_the_finalists_and_not_the_trials(staged):
    result = staged((0.9, 10, 1000, [0.95]), (0.8, 9, 900, [0.81]), (0.7, 1, 10, [0.79]), min_accuracy=0.8)
    assert [entry.number for entry in result.trials] == [2, 0, 1]
    assert [entry.number for entry in result.finalists] == [1, 0, 2]


def test_a_retrained_network_that_is_no_finalist_cannot_win(staged):
    result = staged((0.9, 10, 1000, [0.95]), (0.8, 9, 900, [0.85]), (0.7, 1, 10, [0.85]), min_accuracy=0.8)
    fewer = replace(result, record=replace(result.record, finalist_ids=result.record.finalist_ids[:2]))
    assert (result.best.number, fewer.best.number, len(fewer.finalists)) == (2, 1, 2)


@pytest.mark.parametrize(("bar", "is_warned"), [(0.78, False), (0.8, True), (0.9, False)])
def test_a_baseline_that_wins_because_the_rest_missed_the_bar_is_flagged(staged, bar, is_warned):
    verdict = api.judge(staged((0.7, 10, 1000, [0.82]), (0.69, 5, 100, [0.79]), min_accuracy=bar))
    assert any("Every other finalist missed" in warning for warning in verdict.warnings) == is_warned


@pytest.mark.parametrize(("level", "words"), [(0.8, "Cost alone"), (0.34, "near chance"), (0.995, "saturated")])
def test_warnings(staged, level, words):
    rows = [(level - n / 1000, 10 / (n + 1), 1000 // (n + 1), [level - n / 1000] * 2) for n in range(4)]
    assert any(words in warning for warning in api.judge(staged(*rows)).warnings)


def test_the_front_and_its_most_accurate_end(staged):
    record = staged((0.8, 10, 1000, []), (0.81, 100, 90_000, []), (0.79, 5, 500, []), (0.78, 6, 600, [])).record
    ids = [trial.id for trial in record.trials]
    assert pareto_front(record.trials) == set(ids[:3])
    assert choose_finalists(record.trials, replace(record.plan, finalists=2)) == [ids[2], ids[1], ids[0]]


def test_a_stopped_trial_is_never_ranked_against_complete_ones(staged):
    result = staged((0.5, 10, 1000, []), (0.99, 1, 10, []))
    trials = [result.record.trials[0], replace(result.record.trials[1], state="pruned")]
    assert replace(result, record=replace(result.record, trials=trials)).best.number == 0


def test_the_verdict_is_in_the_json_and_the_text(nas, finished_run):
    verdict = nas("show", finished_run.folder)["verdict"]
    assert verdict["winner"]["test_accuracy"]["low"] <= verdict["winner"]["test_accuracy"]["value"]
    assert verdict["summary"] in nas.text("show", finished_run.folder)


def test_the_paper_preset(nas, pictures, tmp_path):
    options, reading = apply_preset(api.SearchOptions(preset="paper"), DataOptions())
    assert (options.space, options.proxy_epochs, reading.validation, options.trials) == (
        "efficientnetv2",
        10,
        0.02,
        1000,
    )
    (tmp_path / "space.yaml").write_text(SMALL_SPACE)
    nas("search", pictures, "--preset", "paper", "--space", "space.yaml", "--trials", 1, *QUICK_FLAGS)
    assert nas.stderr.index("Estimated time") < nas.stderr.index("trial   0")


def test_check_proxy(nas, pictures, tmp_path):
    (tmp_path / "space.yaml").write_text(SMALL_SPACE)
    found = nas("check-proxy", pictures, "--space", "space.yaml", "--networks", 4, "--proxy-steps", 3, "--budgets", 1)
    assert (found["long_steps"], len(found["networks"])) == (12, 4) and found["recommended_steps"] in (3, 12)
    assert found["params_tau"]["low"] <= found["params_tau"]["high"]
    tau = kendall_tau([1, 2, 3, 4, 5, 6], [1, 3, 2, 4, 6, 5])
    assert tau.low < tau.value == pytest.approx(11 / 15) and tau.high <= 1
