"""A fit's summary: a verdict of at most five lines, and then any warnings."""

from pathlib import Path
from typing import TYPE_CHECKING

from nas.common.progress import counted, duration
from nas.common.shell import command
from nas.runs.fits.record import LITERT_FILE, ONNX_FILE, FittedModel
from nas.statistics.intervals import Interval, score_text

if TYPE_CHECKING:
    from nas.runs.fits.result import FitResult

_OVERRUN = 1.05
_MOST_NAMED = 5
_FAR_AHEAD = 0.04  # of the teacher. Unlabelled pictures closed about half of such a gap
_HASTY = 0.25  # of a searched network's training time, under which its rival's is worth naming


def verdict(result: "FitResult") -> list[str]:
    comparison = _gain_over_baseline if result.record.baseline else _gain_over_stock
    lines = (_what_to_use, comparison, _what_the_teacher_adds, _what_more_time_adds, _next_command)
    return [line for write in lines if (line := write(result))]


def warnings(result: "FitResult") -> list[str]:
    record, chosen, found = result.record, result.recommended, []
    if result.is_at_chance:
        found.append(f"Warning: {advice_at_chance(result)}.")
    if chosen.ignored:
        found.append(f"{chosen.name} is not fit for use on {', '.join(chosen.ignored[:5])}, which it never predicts.")
    if over := [m.name for m in record.students if m not in result.eligible and m.kind != "baseline"]:
        found.append(
            f"Not considered, since they are over your limits or cannot be checked against them: {', '.join(over)}."
        )
    waiting = [each.name for each in record.predecessors if each.is_main and not record.find(each.name)]
    if waiting and record.finished:
        found.append(f"There was no time to update {', '.join(waiting)}. A larger --time goes on with that.")
    if record.unlabelled and record.finished and record.jobs and not record.teaching:
        found.append("The unlabelled pictures were not used, since there was no teacher to label them.")
    if record.seconds > _OVERRUN * record.budget_seconds:
        found.append(f"It overran --time {duration(record.budget_seconds)}, and took {duration(record.seconds)}.")
    found += [f"Warning: {warning}." for warning in record.warnings]
    return [*found, *([record.growth.summary] if record.growth else []), *record.notes]


def advice_at_chance(result: "FitResult") -> str:
    record = result.record
    assert record.data is not None
    largest, own = max(model.resolution for model in record.models), record.data.picture_size
    first = f"a larger --resolution, up to the pictures' own {own} px" if largest < own else "checking the labels"
    return (
        f"no model does clearly better than guessing, which scores {record.chance:.1%}. The largest was {largest} px. "
        f"Try {first}, more pictures, or a larger --time"
    )


def _what_to_use(result: "FitResult") -> str:
    record, chosen, best = result.record, result.recommended, result.most_accurate
    accuracy = score_text(chosen.accuracy, record.data.independent_in("validation") if record.data else None)
    line = f"Recommended: {chosen.name}, with {accuracy} validation {record.metric}"
    if chosen.donor:
        line += f", from {chosen.donor} (licence: {chosen.licence or 'not stated'})"
    if bar := (result.objective or record.objective).min_accuracy:
        outcome = "It is the fastest that reaches" if chosen.accuracy >= bar else "No model reached"
        return f"{line}. {outcome} --min-accuracy {bar:.1%}."
    if record.has_few_pictures and chosen.left_out:
        score = f"{chosen.left_out.accuracy:.1%}"
        few = counted(record.validation_pictures, "validation picture")
        return f"{line}. {few} cannot choose, so the probes were cross-validated on all. This did best, with {score}."
    if chosen is not best:
        return f"{line}. The most accurate, {best.name} at {best.accuracy:.1%}, is within noise of it."
    return f"{line}."


def _gain_over_stock(result: "FitResult") -> str | None:
    """Of the recommended network if it was searched, and else of the most accurate searched one."""
    chosen = result.recommended
    searched = [model for model in result.eligible if model.kind == "searched"]
    model = chosen if chosen in searched else max(searched, key=lambda each: each.accuracy, default=None)
    if model is None or (rival := result.rival(model)) is None:
        return None
    gain, ratio = model.gap_to(rival), result.cost(model) / result.cost(rival)
    opening = f"For less {result.cost_name}, see " if result.cost(model) < result.cost(chosen) else ""
    return (
        f"{opening}{model.name} against {rival.name}, at {ratio:.2f}x its {result.cost_name}: {100 * gain.value:+.1f} "
        f"points ({100 * gain.low:+.1f} to {100 * gain.high:+.1f}), {_outcome(gain)}{_handicap(model, rival)}."
    )


def _gain_over_baseline(result: "FitResult") -> str | None:
    """Of the recommended model or, if that is the baseline itself, of the most accurate searched one."""
    record, model = result.record, result.recommended
    if model.kind == "baseline":
        searched = (each for each in result.eligible if each.kind == "searched")
        model = max(searched, key=lambda each: each.accuracy, default=model)
    if record.baseline is None or (found := model.against_baseline) is None:
        return None
    pictures = counted(found.pictures, "test picture")
    if own := record.own_model:
        line = f"{model.name} is {result.cost(own) / result.cost(model):.2f}x as fast as your model. On {pictures}"
    else:
        shared = " of the classes that both know" if found.new_classes else ""
        line = f"Against the earlier fit's {record.baseline.name}, on {pictures}{shared},"
    gain = found.gain
    line += (
        f" it has {found.accuracy:.1%} against {found.baseline_accuracy:.1%}: {100 * gain.value:+.1f} points "
        f"({100 * gain.low:+.1f} to {100 * gain.high:+.1f}), {_outcome(gain)}."
    )
    weakest = sorted(found.new_classes.items(), key=lambda pair: pair[1])
    if len(weakest) > _MOST_NAMED:
        line += f" Of {len(weakest)} new classes, the weakest are {_scores_text(weakest[:_MOST_NAMED])}."
    elif weakest:
        line += f" New: {_scores_text(weakest)}."
    return line


def _scores_text(scores: list[tuple[str, float]]) -> str:
    return ", ".join(f"{name} {score:.1%}" for name, score in scores)


def _outcome(gain: Interval) -> str:
    if gain.low > 0:
        return "a gain"
    return "a loss" if gain.high < 0 else "within noise"


def _handicap(model: FittedModel, rival: FittedModel) -> str:
    if rival.kind == "probe":
        return ", but the second was not fine-tuned"
    if model.teacher and not rival.teacher:
        return ", but the second had no teacher"
    if rival.seconds < _HASTY * model.seconds:
        return f", but the second trained for only {duration(rival.seconds)}"
    return ""


def _what_the_teacher_adds(result: "FitResult") -> str | None:
    record, chosen = result.record, result.recommended
    teacher = max((m for m in record.models if m.is_teacher), key=lambda model: model.accuracy, default=None)
    if teacher is None:
        return _why_no_teacher(result)
    if teacher is chosen:
        return None
    gain, ratio = teacher.gap_to(chosen), result.cost(teacher) / result.cost(chosen)
    size = f"{teacher.params / chosen.params:.0f}x its parameters"
    cost = f"{ratio:.0f}x its {result.cost_name}" if result.has_cost(teacher) else size
    if gain.value <= 0:
        return f"The teacher, {teacher.name}, adds nothing to that, at {cost}."
    line = f"The teacher would add {100 * gain.value:.1f} points, at {cost}: use {result.folder}:{teacher.name}."
    if gain.value >= _FAR_AHEAD and gain.low > 0 and not record.unlabelled:
        line += " With more pictures as --unlabelled, it passes more of that on."
    return line


def _why_no_teacher(result: "FitResult") -> str | None:
    record = result.record
    if record.wanted_teacher is None or not record.jobs:
        return f"{record.teaching.name} labelled the unlabelled pictures." if record.teaching else None
    if record.input.channels not in (1, 3):
        cause = "does not take these bands"
    elif any(job.failed and job.step == "teach" for job in record.jobs):
        cause = "could not be used"
    else:
        cause = "needs more time"
    pupils = [model for model in record.models if model.teacher]
    instead = f", so the best model so far taught instead: {pupils[-1].teacher}" if pupils else ""
    return f"The teacher, {record.wanted_teacher}, {cause}{instead}."


def _what_more_time_adds(result: "FitResult") -> str:
    record = result.record
    if not record.finished:
        return "It has not finished. The same command resumes it."
    if record.is_update:
        return "A larger --time trains these networks further. To search for others, run a fit without --init."
    if record.ending == "no gain":
        return f"More time had stopped paying, so it ended after {duration(record.seconds)}. Try more pictures."
    if not any(model.kind == "searched" for model in record.models):
        return "There was too little time to search. A larger --time goes on from here, and adds faster networks."
    if record.ending == "trials":
        return "It ended with the last of its --trials."
    return "A larger --time goes on from here, with longer trainings and more trials."


def _next_command(result: "FitResult") -> str:
    chosen = result.recommended
    name = Path(f"{result.folder}:{chosen.name}") if result.objective else result.folder
    if (integers := result.folder / chosen.folder / LITERT_FILE).exists():
        return f"Next: {command('predict', integers, 'PICTURES')}, or deploy that file, whose every layer is in int8."
    if (onnx := result.folder / chosen.folder / ONNX_FILE).exists():
        return f"Next: {command('predict', name, 'PICTURES')}, or deploy {onnx} with the predict.py beside it."
    return f"Next: {command('predict', name, 'PICTURES')}"
