"""How far a search's result can be trusted, in numbers and in plain words."""

import math
from dataclasses import dataclass
from statistics import fmean, median, pstdev

from nas.common.progress import counted
from nas.runs.result import Entry, SearchResult
from nas.statistics.intervals import Interval

_SATURATED = 0.985
_FEWEST_TRIALS, _FEWEST_STEPS = 8, 50


@dataclass(frozen=True, kw_only=True)
class Contender:
    id: str
    accuracy: float  # on validation, which also chose the winner, so it is slightly optimistic
    accuracy_interval: Interval | None  # over seeds; None with a single seed
    test_accuracy: Interval | None  # the interval covers the seeds and the test split's size
    step_ms: float
    params: int


@dataclass(frozen=True, kw_only=True)
class Verdict:
    outcome: str  # better, tied, baseline, untested, unmet, or "within limits"; see _outcome()
    summary: str
    winner: Contender
    baseline: Contender | None
    accuracy_gain: Interval | None
    reward_ratio: Interval | None
    tied: list[str]  # finalists whose reward cannot be told from the winner's
    warnings: list[str]


class _SeedNoise:
    """The spread between seeds, pooled over the finalists, since each has too few seeds to show its own."""

    def __init__(self, samples: dict[str, list[float]]) -> None:
        from scipy.special import stdtrit  # slow to import

        self._samples = samples
        dof = sum(len(values) - 1 for values in samples.values())
        squares = sum(len(values) * pstdev(values) ** 2 for values in samples.values())
        self._margin = float(stdtrit(dof, 0.975)) * math.sqrt(squares / dof) if dof else None

    def interval(self, id: str, minus: str | None = None) -> Interval | None:
        """The 95% interval of the mean of `id`, or of its difference from that of `minus`."""
        if self._margin is None:
            return None
        value = fmean(self._samples[id]) - (fmean(self._samples[minus]) if minus else 0)
        margin = self._margin * math.sqrt(sum(1 / len(self._samples[each]) for each in (id, minus) if each))
        return Interval(value, value - margin, value + margin)


def judge(result: SearchResult) -> Verdict | None:
    """None until the finalists have been retrained."""
    winner = result.best
    if not result.record.finished or winner is None or winner.id not in result.finalist_runs:
        return None
    accuracy = _SeedNoise({id: [run.accuracy or 0 for run in runs] for id, runs in result.finalist_runs.items()})
    log_reward = _SeedNoise(_log_rewards(result))
    baseline = next((entry for entry in result.finalists if entry.baseline), None)
    ours = _contender(winner, result, accuracy)
    theirs = _contender(baseline, result, accuracy) if baseline else None

    gain: Interval | None = None
    ratio: Interval | None = None
    details = [f"The winner, {_figures(ours)}."]
    if theirs and baseline is not winner:
        gain = accuracy.interval(ours.id, minus=theirs.id)
        if log_ratio := log_reward.interval(ours.id, minus=theirs.id):
            ratio = Interval(math.exp(log_ratio.value), math.exp(log_ratio.low), math.exp(log_ratio.high))
        details += [f"The baseline, {_figures(theirs)}.", _difference(ours, theirs, gain)]
    if tied := _tied_with(winner, result, log_reward):
        details.append(f"Tied with the winner, within the noise between seeds: {', '.join(tied)}.")

    outcome, headline = _outcome(result, winner, baseline, ratio)
    return Verdict(
        outcome=outcome,
        summary="\n".join([headline, *details]),
        winner=ours,
        baseline=theirs,
        accuracy_gain=gain,
        reward_ratio=ratio,
        tied=tied,
        warnings=_warnings(result, winner),
    )


def _log_rewards(result: SearchResult) -> dict[str, list[float]]:
    """Of each finalist, on each of its seeds."""
    baseline = result.record.plan.baseline
    return {
        id: [math.log(result.objective.reward(run.accuracy or 1e-6, run.cost, baseline)) for run in runs]
        for id, runs in result.finalist_runs.items()
    }


def _tied_with(winner: Entry, result: SearchResult, log_reward: _SeedNoise) -> list[str]:
    """The other finalists that meet the user's limits, and whose reward cannot be told from the winner's."""
    min_accuracy = result.objective.min_accuracy or 0
    tied = []
    for entry in result.finalists:
        if entry is winner or not entry.within_limits or (entry.accuracy or 0) < min_accuracy:
            continue
        gap = log_reward.interval(winner.id, minus=entry.id)
        if gap and gap.low <= 0 <= gap.high:
            tied.append(entry.id)
    return tied


def _difference(ours: Contender, theirs: Contender, gain: Interval | None) -> str:
    change = f"{100 * (ours.accuracy - theirs.accuracy):+.1f} points of accuracy"
    if gain:
        change += f" ({100 * gain.low:+.1f} to {100 * gain.high:+.1f})"
    return (
        f"That is {change}, for {ours.step_ms / theirs.step_ms:.2f}x the step time and "
        f"{ours.params / theirs.params:.2f}x the parameters."
    )


def _outcome(result: SearchResult, winner: Entry, baseline: Entry | None, ratio: Interval | None) -> tuple[str, str]:
    bar = result.objective.min_accuracy
    if bar and (winner.accuracy or 0) < bar:
        return "unmet", (
            f"No network reached --min-accuracy {bar:.1%}. The closest is {winner.id}, at {winner.accuracy:.1%}. "
            "It is judged after the finalists' short training, so search again into another --out, with a lower "
            "--min-accuracy, more --finalist-steps, or --w and --v nearer 0, which favour larger networks."
        )
    if winner.baseline:
        return "baseline", "Nothing beat the baseline."
    if baseline and (not baseline.within_limits or (bar and (baseline.accuracy or 0) < bar)):
        return "within limits", "The winner meets your limits, and the baseline does not."
    if ratio is None:
        return (
            "untested",
            "There are too few seeds to tell the winner from the baseline. Rerun with --finalist-seeds 3.",
        )
    figure = f"{ratio.value:.3f}x its reward (95% interval {ratio.low:.3f} to {ratio.high:.3f})"
    if ratio.low > 1:
        return "better", f"The winner beats the baseline on fresh seeds, with {figure}."
    if ratio.high < 1:  # --min-accuracy ranks by cost alone
        return "within limits", f"The winner is the cheapest to reach --min-accuracy. Against the baseline: {figure}."
    return "tied", f"The winner is not clearly better than the baseline, with {figure}."


def _contender(entry: Entry, result: SearchResult, noise: _SeedNoise) -> Contender:
    assert entry.accuracy is not None and entry.step_ms is not None
    tests = {
        id: [run.test_accuracy for run in runs if run.test_accuracy is not None]
        for id, runs in result.finalist_runs.items()
    }
    test = None
    if tests[entry.id]:
        plan = result.record.plan
        mean = fmean(tests[entry.id])
        seeds = _SeedNoise(tests).interval(entry.id)
        pictures = min(plan.proxy.test_pictures(plan.data.splits["test"]), plan.data.independent_in("test"))
        margin = math.hypot(_sampling_margin(mean, pictures), seeds.high - mean if seeds else 0)
        test = Interval(mean, max(0, mean - margin), min(1, mean + margin))
    return Contender(
        id=entry.id,
        accuracy=entry.accuracy,
        accuracy_interval=noise.interval(entry.id),
        test_accuracy=test,
        step_ms=entry.step_ms,
        params=entry.params,
    )


def _sampling_margin(accuracy: float, pictures: int) -> float:
    """The 95% Agresti-Coull margin, which stays above zero at 100% accuracy."""
    share = (accuracy * pictures + 2) / (pictures + 4)
    return 1.96 * math.sqrt(share * (1 - share) / (pictures + 4))


def _figures(contender: Contender) -> str:
    seeds, test = contender.accuracy_interval, contender.test_accuracy
    margin = f" ±{100 * (seeds.high - seeds.value):.1f}" if seeds else ""
    text = f"{contender.id}: {contender.accuracy:.1%}{margin} validation"
    text += f", {test.value:.1%} test ({test.low:.1%} to {test.high:.1%})" if test else ""
    return f"{text}, {contender.step_ms:.1f} ms a step, {contender.params:,} parameters"


def _warnings(result: SearchResult, winner: Entry) -> list[str]:
    warnings = [leak[0].upper() + leak[1:] for leak in result.record.plan.data.leaks]
    trials = [entry for entry in result.trials if entry.state in ("complete", "pruned") and entry.step_ms]
    if _cost_alone_decided(result, winner, trials):
        warnings.append(
            "Cost alone decided: the winner is simply the cheapest network tried. If accuracy matters more, search "
            "again with --min-accuracy, or re-score with smaller exponents: nas show RUN --w -0.02 --v -0.02"
        )
    if _only_the_baseline_is_accurate_enough(result, winner):
        warnings.append(
            "Every other finalist missed --min-accuracy when retrained, so a network cheaper than the baseline may "
            "still clear it. Search again into another --out, with more --proxy-steps or --finalists"
        )
    warnings += _proxy_warnings(result, trials)
    is_rescored = result.objective != result.record.plan.objective
    if is_rescored and not result.objective.min_accuracy:  # under that, the trial with the best reward need not win
        top = result.trials[0]
        if top.state == "complete" and top.id not in result.finalist_runs:
            warnings.append(f"With these exponents the best trial is {top.id}, which was not retrained as a finalist")
    return warnings


def _cost_alone_decided(result: SearchResult, winner: Entry, trials: list[Entry]) -> bool:
    """Whether the winner is the cheapest of the trials, although another finalist is more accurate."""
    objective = result.objective
    if len(trials) < 4 or objective.min_accuracy or not objective.weighs_cost:
        return False
    cheapness = {entry.id: objective.log_cost_factor(entry.cost, result.record.plan.baseline) for entry in trials}
    if winner.id not in cheapness:
        return False
    is_cheapest = cheapness[winner.id] >= max(cheapness.values()) - 0.005  # within the timer's noise
    return is_cheapest and winner.accuracy != max(entry.accuracy or 0 for entry in result.finalists)


def _only_the_baseline_is_accurate_enough(result: SearchResult, winner: Entry) -> bool:
    others = [entry.accuracy or 0 for entry in result.finalists if entry is not winner]
    if not winner.baseline or not others:
        return False
    return max(others) < (result.objective.min_accuracy or 0) <= (winner.accuracy or 0)


def _proxy_warnings(result: SearchResult, trials: list[Entry]) -> list[str]:
    """The reasons, if any, why this search's short trainings cannot rank its networks."""
    plan = result.record.plan
    warnings = []
    accuracies = [entry.accuracy or 0 for entry in trials if entry.state == "complete"]
    chance = 1 / len(plan.data.classes) if plan.proxy.balanced else plan.data.majority_accuracy
    validation = plan.data.splits["validation"]
    if median(accuracies) < chance + max(0.02, min(0.15, _sampling_margin(chance, validation))):
        warnings.append(
            f"The proxies' accuracies are near chance ({chance:.1%}), so they hardly rank the networks. Check "
            "the data with `nas data`, or search into another --out with more --proxy-steps or --proxy-resolution"
        )
    elif median(accuracies) >= _SATURATED:
        warnings.append(
            "The proxies' accuracies are saturated, so they hardly rank the networks. Search again into another "
            "--out, with a space of smaller networks or fewer --proxy-steps"
        )
    elif len(accuracies) >= 4 and pstdev(accuracies) < _sampling_margin(median(accuracies), validation) / 1.96:
        warnings.append(
            "The budget is too small to tell these networks apart: their accuracies differ by no more than the noise "
            f"of {validation:,} validation pictures. Search into another --out with more --time or --validation"
        )
    if result.record.stopped_by == "time" and (len(trials) < _FEWEST_TRIALS or 0 < plan.proxy.steps < _FEWEST_STEPS):
        warnings.append(
            f"The budget is too small to rank networks well: it allowed {counted(len(trials), 'trial')} of "
            f"{counted(plan.proxy.steps, 'step')}. Search again with more --time, into another --out"
        )
    return warnings
