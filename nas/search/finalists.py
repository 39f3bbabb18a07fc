"""Which networks are retrained on fresh seeds, and how long that will take."""

from collections.abc import Sequence
from statistics import fmean

import numpy as np

from nas.runs.search_record import Plan, Trial
from nas.search.smoothing import AccuracyEstimator


def choose_finalists(trials: Sequence[Trial], plan: Plan) -> list[str]:
    """Their ids, with the baseline's last. Places that the Pareto front cannot fill go to the next best rewards."""
    complete = [trial for trial in trials if trial.state == "complete"]
    if not complete:
        return []
    estimate = AccuracyEstimator(trials, plan)

    def reward(trial: Trial) -> float:
        return plan.objective.reward(estimate.of(trial), trial.cost, plan.baseline)

    ranked = sorted(complete, key=reward, reverse=True)
    if plan.objective.min_accuracy:
        preferred = _cheapest_to_accurate_enough(complete, estimate, plan, plan.objective.min_accuracy)
    else:
        preferred = _best_to_most_accurate(ranked, estimate)
    baseline = plan.baseline_architecture.id
    ids = list(dict.fromkeys(trial.id for trial in preferred + ranked if trial.id != baseline))
    return [*ids[: plan.finalists], baseline]


def _best_to_most_accurate(ranked: Sequence[Trial], estimate: AccuracyEstimator) -> list[Trial]:
    """The best reward, the most accurate trial, and then the Pareto front between them, from its middle outwards.

    Longer training often favours a more accurate trial over the one with the best reward.
    """
    front = _ever_more_accurate(ranked, estimate)
    middle = (len(front) - 1) / 2
    places = sorted(range(len(front)), key=lambda place: abs(place - middle))
    return [front[0], front[-1], *(front[place] for place in places)]


def _cheapest_to_accurate_enough(
    complete: Sequence[Trial], estimate: AccuracyEstimator, plan: Plan, min_accuracy: float
) -> list[Trial]:
    """Evenly spaced trials of the Pareto front, the most accurate first.

    How much longer training will add is unknown, so they reach down to the cheapest. It seldom takes any accuracy away,
    so they reach up only to the first proxy with `min_accuracy`, unless that leaves too few.
    """

    def cheapness_then_accuracy(trial: Trial) -> tuple[float, float]:
        return plan.objective.log_cost_factor(trial.cost, plan.baseline), estimate.of(trial)

    cheapest_first = sorted(complete, key=cheapness_then_accuracy, reverse=True)
    baseline = plan.baseline_architecture.id  # a finalist in any case
    front = [trial for trial in _ever_more_accurate(cheapest_first, estimate) if trial.id != baseline]
    falling_short = sum(estimate.of(trial) < min_accuracy for trial in front)
    front = front[: max(falling_short + 1, plan.finalists)]
    places = np.linspace(len(front) - 1, 0, min(plan.finalists, len(front)))
    return [front[round(place)] for place in places.tolist()]


def _ever_more_accurate(trials: Sequence[Trial], estimate: AccuracyEstimator) -> list[Trial]:
    """The first trial, and each that is more accurate than all before it."""
    kept = [trials[0]]
    for trial in trials:
        if estimate.of(trial) > estimate.of(kept[-1]):
            kept.append(trial)
    return kept


def retraining_seconds(id: str, trials: Sequence[Trial], plan: Plan) -> float:
    """For one seed, from the network's own proxy run or, for a baseline that has none, from the average."""
    trained = [trial for trial in trials if trial.curve]
    alike = [trial for trial in trained if trial.id == id] or trained
    if not alike:
        return 0.0
    if not plan.proxy.steps:  # a linear probe's time says nothing of a training's
        steps = plan.finalist_steps * plan.reference_ms / plan.baseline.step_ms
        return fmean(trial.seconds + steps * trial.cost.step_ms / 1000 for trial in alike)
    return fmean(t.seconds + t.training_seconds * (plan.finalist_steps / t.curve[-1].step - 1) for t in alike)


def finals_seconds(trials: Sequence[Trial], retrainings: Sequence[Trial], plan: Plan) -> float:
    """Estimated seconds of the finalists' training that would remain if the search stopped now."""
    done = {(trial.id, trial.repeat) for trial in retrainings if trial.state != "running" and not trial.lost}

    def seeds_left(id: str) -> int:
        return sum((id, repeat) not in done for repeat in range(plan.finalist_seeds))

    return sum(retraining_seconds(id, trials, plan) * seeds_left(id) for id in choose_finalists(trials, plan))
