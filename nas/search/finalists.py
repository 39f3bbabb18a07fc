"""Which networks are retrained on fresh seeds, and how long that will take."""

from collections.abc import Sequence
from statistics import fmean

from nas.runs.calibration import for_proxies
from nas.runs.search_record import Plan, Trial


def choose_finalists(trials: Sequence[Trial], retrainings: Sequence[Trial], plan: Plan) -> list[str]:
    """The best few, one place being kept for the most accurate; then the baseline. Every worker gets the same list."""
    complete = [trial for trial in trials if trial.state == "complete"]
    if not complete:
        return []
    baseline, objective = plan.baseline_architecture.id, for_proxies(plan.objective, trials, retrainings)
    ranked = sorted(complete, key=lambda trial: -objective.merit(trial.accuracy or 0, trial.cost, plan.baseline))
    most_accurate = max(ranked, key=lambda trial: trial.accuracy or 0)
    safer = _safer_choices(ranked) if objective.min_accuracy else []
    ids = dict.fromkeys(trial.id for trial in (ranked[0], most_accurate, *safer, *ranked) if trial.id != baseline)
    return [*list(ids)[: plan.finalists], baseline]


def _safer_choices(ranked: Sequence[Trial]) -> list[Trial]:
    """The cheapest above a bar may owe that to luck. These cost more for more accuracy, from midway outwards."""
    ladder = [ranked[0]]
    for trial in ranked:
        if (trial.accuracy or 0) > (ladder[-1].accuracy or 0):
            ladder.append(trial)
    return [ladder[place] for place in sorted(range(len(ladder)), key=lambda place: abs(place - (len(ladder) - 1) / 2))]


def retraining_seconds(id: str, trials: Sequence[Trial], plan: Plan) -> float:
    """For one seed, from the network's own proxy run or, for a baseline that has none, from the average."""
    trained = [trial for trial in trials if trial.curve]
    alike = [trial for trial in trained if trial.id == id] or trained
    if not alike:
        return 0.0
    return fmean(t.seconds + t.training_seconds * (plan.finalist_steps / t.curve[-1].step - 1) for t in alike)


def finals_seconds(trials: Sequence[Trial], retrainings: Sequence[Trial], plan: Plan) -> float:
    """What is left to do, were the search to stop now."""
    done = {(trial.id, trial.repeat) for trial in retrainings if trial.state != "running" and not trial.lost}
    ids = choose_finalists(trials, retrainings, plan)
    return sum(
        retraining_seconds(id, trials, plan) * sum((id, repeat) not in done for repeat in range(plan.finalist_seeds))
        for id in ids
    )
