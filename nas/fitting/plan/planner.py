"""The next job of a fit. Resuming, more time and other limits need no special case: the runner just asks again."""

from collections.abc import Callable

from nas.fitting.plan import baseline, from_scratch, scouting, sizes, teaching, trials, tuning
from nas.fitting.plan.estimates import Estimates
from nas.fitting.plan.state import State
from nas.runs.fits.jobs import Done, Job, Step
from nas.runs.fits.record import FitRecord

# Each gives its next job, or None when it has no more.
_STEPS: dict[Step, Callable[[State], Job | None]] = {
    "baseline": baseline.score_own_model,
    "scout": scouting.next_probe,
    "teach": teaching.next_foundation_pass,
    "update": baseline.next_update,
    "reference": tuning.next_reference,
    "search": sizes.search_for_parent,
    "race": from_scratch.next_in_race,
    "parent": from_scratch.train_parent,
    "size": lambda state: teaching.stand_in_pass(state, "size") or sizes.next_size(state),
    "stock": tuning.next_stock_rival,
    "finish": tuning.tune_most_promising,
    "trial": trials.next_trial,
}
_USUAL: list[Step] = ["scout", "teach", "reference", "search", "race", "parent", "size", "stock", "finish", "trial"]
_FOR_OWN_MODEL: list[Step] = ["baseline", "teach", "reference", "size", "trial"]
_FOR_UPDATE: list[Step] = ["teach", "update", "finish"]


def _steps_for(record: FitRecord) -> list[Step]:
    if record.is_update:
        return _FOR_UPDATE
    return _FOR_OWN_MODEL if record.baseline else _USUAL


def next_job(record: FitRecord, estimates: Estimates, seconds_left: float) -> Job | Done:
    if record.running:
        return record.running
    state, steps = State(record, estimates, seconds_left), _steps_for(record)
    # Within a round the plan never goes back to an earlier step.
    reached = max((steps.index(job.step) for job in state.past()), default=0)
    for step in steps[reached:]:
        if job := _STEPS[step](state):
            return job
    return Done(trials.ending(state))
