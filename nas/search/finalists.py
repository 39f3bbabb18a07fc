"""Which networks are retrained on fresh seeds, and how long that will take."""

from collections.abc import Sequence
from statistics import fmean

from nas.runs.calibration import CALIBRATE_AFTER, calibrations, cleared, proxy_bar
from nas.runs.search_record import Plan, Trial
from nas.search.smoothing import AccuracyEstimator


def choose_finalists(trials: Sequence[Trial], retrainings: Sequence[Trial], plan: Plan) -> list[str]:
    """The ids of the best trial, the most accurate, those on the front between them, and last the baseline."""
    ranked = best_first(trials, retrainings, plan)
    if not ranked:
        return []
    baseline, bar = plan.baseline_architecture.id, plan.objective.min_accuracy
    estimate = AccuracyEstimator(trials, plan)
    most_accurate = max(ranked, key=estimate.of)
    # A calibrated network uses no finalist slot. It is added as an extra if it reached --min-accuracy.
    tested = {trial.id for trial in calibrations(retrainings)} if bar else set()
    untested = [trial for trial in ranked if trial.id not in tested]
    contenders = [trial for trial in untested if _could_win(trial, retrainings, plan)]
    wanted = (*contenders[:1], most_accurate, *_along_the_front(contenders, estimate), *untested)
    ids = list(dict.fromkeys(trial.id for trial in wanted if trial.id != baseline))[: plan.finalists]
    joining = [trial.id for trial in cleared(plan.objective, retrainings) if trial.id not in (*ids, baseline)]
    return [*ids, *joining, baseline]


def best_first(trials: Sequence[Trial], retrainings: Sequence[Trial], plan: Plan) -> list[Trial]:
    bar, estimate = proxy_bar(plan.objective, trials, retrainings), AccuracyEstimator(trials, plan)

    def rank_key(trial: Trial) -> tuple[bool, float]:
        merit = plan.objective.merit(estimate.of(trial), trial.cost, plan.baseline, bar)
        return _could_win(trial, retrainings, plan), merit

    return sorted((trial for trial in trials if trial.state == "complete"), key=rank_key, reverse=True)


def _could_win(trial: Trial, retrainings: Sequence[Trial], plan: Plan) -> bool:
    """False if a cheaper network has already reached --min-accuracy in a calibration run."""
    merit = plan.objective.merit
    return all(
        merit(1, trial.cost, plan.baseline) >= merit(1, rival.cost, plan.baseline)
        for rival in cleared(plan.objective, retrainings)
    )


def _along_the_front(ranked: Sequence[Trial], estimate: AccuracyEstimator) -> list[Trial]:
    """Ever more accurate trials, the middle one first. Longer training often favours them over the best proxy."""
    front = list(ranked[:1])
    for trial in ranked:
        if estimate.of(trial) > estimate.of(front[-1]):
            front.append(trial)
    return [front[place] for place in sorted(range(len(front)), key=lambda place: abs(place - (len(front) - 1) / 2))]


def retraining_seconds(id: str, trials: Sequence[Trial], plan: Plan) -> float:
    """For one seed, from the network's own proxy run or, for a baseline that has none, from the average."""
    trained = [trial for trial in trials if trial.curve]
    alike = [trial for trial in trained if trial.id == id] or trained
    if not alike:
        return 0.0
    if not plan.proxy.steps:  # a probe's time says nothing of a training's
        steps = plan.finalist_steps * plan.reference_ms / plan.baseline.step_ms
        return fmean(trial.seconds + steps * trial.cost.step_ms / 1000 for trial in alike)
    return fmean(t.seconds + t.training_seconds * (plan.finalist_steps / t.curve[-1].step - 1) for t in alike)


def finals_seconds(trials: Sequence[Trial], retrainings: Sequence[Trial], plan: Plan) -> float:
    """Estimated seconds of calibration and finalist training that would remain if the search stopped now."""
    done = {(trial.id, trial.repeat) for trial in retrainings if trial.state != "running" and not trial.lost}
    ids = choose_finalists(trials, retrainings, plan)
    to_calibrate = len(CALIBRATE_AFTER) - len(calibrations(retrainings)) if plan.objective.min_accuracy and ids else 0
    return sum(retraining_seconds(ids[0], trials, plan) for _ in range(to_calibrate)) + sum(
        retraining_seconds(id, trials, plan) * sum((id, repeat) not in done for repeat in range(plan.finalist_seeds))
        for id in ids
    )
