"""A run's trials and finalists, scored and ranked."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from operator import le
from pathlib import Path
from statistics import fmean
from typing import Any

from nas.architecture.value import Architecture
from nas.common.display import Tabular
from nas.common.errors import UserError, require
from nas.common.files import to_plain
from nas.common.progress import counted
from nas.costs.built_in import LATENCY
from nas.costs.reward import Cost, Objective
from nas.costs.timed import Intervals
from nas.runs.search_record import COUNTED, SearchRecord, Trial

_STATE_ORDER = ("complete", "pruned", "running", "rejected", "failed")


@dataclass(frozen=True, kw_only=True)
class Entry:
    """A row of the leaderboard: a trial, or a finalist's mean over its seeds."""

    id: str
    number: int
    state: str
    accuracy: float | None
    step_ms: float | None
    params: int
    macs: int
    reward: float | None
    steps: int
    stages: str
    baseline: bool
    within_limits: bool  # as first measured, also for a finalist
    pareto: bool = False
    seed_accuracies: tuple[float, ...] = ()
    reason: str | None = None
    latency_ms: float | None = None
    inherited: float | None = None  # the share of its parameters that came from the donor
    custom_costs: dict[str, float] = field(default_factory=dict, hash=False)
    intervals: Intervals = field(default_factory=dict, hash=False)  # of its measured times

    @property
    def cost(self) -> Cost:
        return Cost(self.step_ms, self.params, self.custom_costs)

    def as_row(self) -> dict[str, Any]:
        """Flat, with a column for each custom cost."""
        nested = ("seed_accuracies", "custom_costs", "intervals")
        row = {key: value for key, value in vars(self).items() if key not in nested}
        row |= {f"cost_{name}": value for name, value in self.custom_costs.items() if name not in row}
        for name in ("step_ms", LATENCY):
            row[f"{name}_low"], row[f"{name}_high"] = self.intervals.get(name, (None, None))
        return row


def _spanning_intervals(trainings: Sequence[Trial]) -> Intervals:
    """A finalist is timed for each of its seeds, and its interval covers all of theirs."""
    spans: Intervals = {}
    for trial in trainings:
        for name, (low, high) in trial.intervals.items():
            lowest, highest = spans.get(name, (low, high))
            spans[name] = (min(low, lowest), max(high, highest))
    return spans


def pareto_front(trials: Sequence[Trial]) -> set[str]:
    """The ids of the complete trials that no other beats in accuracy and in every cost at once."""
    points = sorted(
        (-t.accuracy, [cost for _, cost in sorted(t.cost.by_name().items())], t.id)
        for t in trials
        if t.state == "complete" and t.accuracy
    )
    front: dict[str, list[float]] = {}
    for _, costs, id in points:
        if not any(all(map(le, kept, costs)) for kept in front.values()):
            front[id] = costs
    return set(front)


@dataclass(frozen=True, repr=False)
class SearchResult(Tabular):
    folder: Path
    record: SearchRecord
    objective: Objective  # the run's own, unless re-scored

    @classmethod
    def open(cls, folder: Path) -> "SearchResult":
        return cls(folder, record := SearchRecord.load(folder), record.plan.objective)

    @cached_property
    def trials(self) -> list[Entry]:
        """Best reward first. Those stopped early come after all complete ones, since they trained for less long."""
        front = pareto_front(self.record.trials)
        entries = [self._entry(trial, [trial], trial.id in front) for trial in self._shown_trials]

        def rank(entry: Entry) -> tuple[object, ...]:
            return _STATE_ORDER.index(entry.state), -entry.steps, *self._rank(entry, self.objective.reward)

        return sorted(entries, key=rank)

    @cached_property
    def _shown_trials(self) -> list[Trial]:
        latest = {trial.id: trial for trial in self.record.trials}
        return [trial for trial in self.record.trials if not trial.lost or latest[trial.id] is trial]

    @cached_property
    def finalist_runs(self) -> dict[str, list[Trial]]:
        """A record may also hold retrainings of other networks, as when its search was extended."""
        trainings = {
            id: [trial for trial in self.record.retrainings if trial.id == id and trial.state == "complete"]
            for id in self.record.finalist_ids
        }
        return {id: trials for id, trials in trainings.items() if trials}

    @cached_property
    def finalists(self) -> list[Entry]:
        proxies = {trial.id: trial for trial in self.record.trials}
        front = pareto_front(self.record.trials)
        entries = [
            self._entry(proxies.get(id, trainings[0]), trainings, id in front)
            for id, trainings in self.finalist_runs.items()
        ]

        def rank(entry: Entry) -> tuple[object, ...]:
            # A finalist that met the limits as a trial but breaks one when measured again ranks after the rest.
            is_over_limit = bool(self.objective.broken_limit(entry.params, entry.step_ms, entry.custom_costs))
            return is_over_limit, *self._rank(entry, self.objective.merit)

        return sorted(entries, key=rank)

    @property
    def best(self) -> Entry | None:
        """The best finalist. While a search runs, the best complete trial so far."""
        finalists = self.finalists if self.record.finished else []
        return next((e for e in finalists + self.trials if e.state == "complete" and e.within_limits), None)

    @property
    def winner(self) -> Architecture:
        if self.best is None:
            raise UserError(f"{self.folder} has no complete trial yet")
        return self.architecture(self.best.id)

    def architecture(self, name: str) -> Architecture:
        """A trial by its number, by its id or the start of it, or `baseline`."""
        plan = self.record.plan
        if name == "baseline":
            return replace(plan.baseline_architecture, classes=plan.target.classes, donor=plan.donor)
        found = {t.id: t for t in self.record.trials if str(t.number) == name} or {
            t.id: t for t in self.record.trials if len(name) >= 4 and t.id.startswith(name.lower())
        }
        require(
            len(found) == 1, f"{self.folder} has {len(found)} trials named {name!r}. `nas show` lists numbers and ids"
        )
        return replace(
            plan.search_space.architecture(found.popitem()[1].picks), classes=plan.target.classes, donor=plan.donor
        )

    def entry_of(self, trial: Trial) -> Entry:
        """The Entry of a single training run: a trial, or one seed of a finalist."""
        return self._entry(trial, [trial], trial.id in pareto_front(self.record.trials))

    def _entry(self, trial: Trial, trainings: list[Trial], pareto: bool) -> Entry:
        plan = self.record.plan
        accuracies = [run.accuracy for run in trainings if run.accuracy is not None]
        times = [run.step_ms for run in trainings if run.step_ms is not None]
        accuracy, step_ms = fmean(accuracies) if accuracies else None, fmean(times) if times else None
        measured = [run.custom_costs for run in trainings if run.custom_costs]
        cost = Cost(
            step_ms, trial.params, {name: fmean(each[name] for each in measured) for name in next(iter(measured), ())}
        )
        return Entry(
            id=trial.id,
            number=trial.number,
            state=trainings[0].state,
            accuracy=accuracy,
            step_ms=step_ms,
            params=trial.params,
            macs=trial.macs,
            reward=None if accuracy is None else self.objective.reward(accuracy, cost, plan.baseline),
            steps=trainings[0].curve[-1].step if trainings[0].curve else 0,
            stages=str(plan.search_space.architecture(trial.picks)),
            baseline=trial.id == plan.baseline_architecture.id,
            within_limits=not self.objective.broken_limit(trial.params, trial.step_ms, trial.custom_costs),
            pareto=pareto,
            seed_accuracies=tuple(accuracies) if trainings[0].repeat is not None else (),
            reason=trainings[0].reason,
            inherited=trainings[0].inherited,
            latency_ms=cost.custom.get(LATENCY),
            custom_costs=cost.custom,
            intervals=_spanning_intervals(trainings),
        )

    def _rank(self, entry: Entry, score: Callable[[float, Cost, Cost], float]) -> tuple[bool, float, int]:
        value = 0.0
        if entry.accuracy is not None and entry.step_ms is not None:
            value = score(entry.accuracy, entry.cost, self.record.plan.baseline)
        return not entry.within_limits, -value, entry.number

    @property
    def counted(self) -> int:
        """The trials that count towards --trials: the complete and the pruned."""
        return sum(trial.state in COUNTED for trial in self.record.trials)

    @property
    def seconds(self) -> dict[str, float]:
        """The time spent training, timing steps, scoring on held-out pictures and proposing, averaged over workers."""
        totals = dict.fromkeys(("training", "timing", "scoring", "proposing"), 0.0)
        for trial in self.record.trials + self.record.retrainings:
            # Older records split the time only into training and timing.
            older = {"training": trial.training_seconds, "timing": trial.seconds - trial.training_seconds}
            for activity, seconds in (trial.activity_seconds or older).items():
                totals[activity] += seconds
        whole = self.record.seconds
        scale = min(1.0, whole / (sum(totals.values()) or 1))  # older records of several workers add up to more
        totals = {activity: max(0.0, scale * seconds) for activity, seconds in totals.items()}
        return {**totals, "other": max(0.0, whole - sum(totals.values()))}

    def as_json(self) -> dict[str, Any]:
        record, plan = self.record, self.record.plan
        return {
            "run": str(self.folder),
            "finished": record.finished,
            "stopped_by": record.stopped_by,
            "seconds": self.seconds,
            "total_seconds": record.seconds,
            "device": plan.trained_on.device,
            "conditions": to_plain(plan.timed_on),
            "step_ms_source": "predicted" if plan.profile_id else "measured",
            "serving": plan.serving and to_plain(plan.serving),
            "task": plan.data.task,
            "input": to_plain(plan.baseline_architecture.input),
            "space": plan.search_space.name,
            "sampler": plan.sampler,
            "donor": plan.donor,
            "inherited": self.best and self.best.inherited,
            "target": to_plain(plan.target),
            "proxy": to_plain(plan.proxy),
            "baseline": {"id": plan.baseline_architecture.id, **to_plain(plan.baseline)},
            "reward": to_plain(self.objective),  # its settings, not a score
            "best": self.best and to_plain(self.best),
            "finalists": list(map(to_plain, self.finalists)),
            "trials": list(map(to_plain, self.trials)),
        }

    def _headline(self) -> str:
        best = self.best
        leader = (
            f"; best {best.id}, {best.accuracy:.1%} at {best.step_ms:.1f} ms and {best.params:,} parameters"
            if best
            else ""
        )
        return f"{counted(self.counted, 'trial')} in {self.folder}{leader}"

    def _rows(self) -> list[dict[str, Any]]:
        return [entry.as_row() for entry in self.trials]
