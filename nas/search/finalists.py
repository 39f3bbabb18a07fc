"""Which networks are retrained on fresh seeds, and how long that will take."""

from collections.abc import Sequence
from statistics import fmean

from nas.runs.search_record import Plan, Trial


def choose_finalists(trials: Sequence[Trial], plan: Plan) -> list[str]:
    """The best few, one place being kept for the most accurate; then the baseline. Every worker gets the same list."""
    complete = [trial for trial in trials if trial.state == "complete"]
    if not complete:
        return []
    baseline = plan.baseline_architecture.id
    ranked = sorted(complete, key=lambda trial: -plan.objective.merit(trial.accuracy or 0, trial.cost, plan.baseline))
    most_accurate = max(ranked, key=lambda trial: trial.accuracy or 0)
    ids = dict.fromkeys(trial.id for trial in (ranked[0], most_accurate, *ranked) if trial.id != baseline)
    return [*list(ids)[: plan.finalists], baseline]


def retraining_seconds(id: str, trials: Sequence[Trial], plan: Plan) -> float:
    """For one seed, from the network's own proxy run, or else from the average."""
    trained = [trial for trial in trials if trial.curve]
    alike = [trial for trial in trained if trial.id == id] or trained
    if not alike:
        return 0.0
    return fmean(t.seconds + t.training_seconds * (plan.finalist_steps / t.curve[-1].step - 1) for t in alike)


def finals_seconds(trials: Sequence[Trial], retrainings: Sequence[Trial], plan: Plan) -> float:
    """What is left to do, were the search to stop now."""
    done = {(trial.id, trial.repeat) for trial in retrainings if trial.state != "running" and not trial.lost}
    ids = choose_finalists(trials, plan)
    ids += [""] * (plan.finalists + 1 - len(ids)) * (len(trials) <= plan.finalists)
    return sum(
        retraining_seconds(id, trials, plan) * sum((id, repeat) not in done for repeat in range(plan.finalist_seeds))
        for id in ids
    )
