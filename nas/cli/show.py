"""Show a fit's front or a search's ranking, also while it runs. The flags choose again without changing it."""

from collections.abc import Sequence
from pathlib import Path

from nas import api
from nas.cli import arguments as flags
from nas.cli.fit import present_fit
from nas.cli.output import Output, kit_output, paragraphs, table
from nas.common import units
from nas.common.files import to_plain
from nas.common.options import Option
from nas.common.progress import count, counted, duration
from nas.common.shell import command
from nas.costs.timed import with_margin
from nas.report.next_steps import for_network
from nas.runs.result import Entry, SearchResult
from nas.runs.verdict import judge
from nas.search.config import SearchOptions

EXAMPLE = "nas show fit --max-latency-ms 0.5"

_ROWS = 10
_ENDINGS = {
    "trials": "finished",
    "time": "finished on time",
    "exhausted": "finished: the space is exhausted",
    "limits": "finished: no further network within the limits was found",
}


ARGUMENTS = {
    "run": Option("the folder that `nas fit` or `nas search` wrote", metavar="FIT|RUN", positional=1),
    "all": Option("list every model or trial, not only the best", units.boolean),
    **SearchOptions.declared("max_params", "min_accuracy", "w", "v"),
    **flags.SERVING,
    "kit": Option("write a folder that times a fit's models on a machine without torch", metavar="DIR"),
    "profile": Option("choose by the latencies that such a kit measured", metavar="FILE"),
}


def execute(values: flags.Values) -> Output:
    everything = values.pop("all", False)
    if "kit" in values:
        runtime = {name: values[name] for name in ("runtime", "provider", "threads") if name in values}
        folder = api.fit_kit(values["run"], values["kit"], **runtime)
        return kit_output(folder, values, command("show", Path(values["run"]), "--profile", "profile.json"))
    result = api.show(**values)
    return present(result, everything) if isinstance(result, SearchResult) else present_fit(result, everything)


def present(result: SearchResult, every_trial: bool = False) -> Output:
    plan = result.record.plan
    complete = [entry for entry in result.trials if entry.state == "complete"]
    shown = result.trials if every_trial else [e for place, e in enumerate(complete) if place < _ROWS or e.pareto]
    length = f"after {plan.proxy.steps} steps" if plan.proxy.steps else "with a linear probe"
    verdict = judge(result)
    parts = [
        _heading(result),
        f"Trials, {length} ({len(shown)} of {len(result.trials)}; * is on the Pareto front)\n" + _leaderboard(shown),
    ]
    if result.finalists:
        parts.append(f"Finalists, after {plan.finalist_steps} steps on fresh seeds\n" + _leaderboard(result.finalists))
    if verdict:
        parts.append("\n".join([verdict.summary, *(f"Warning: {warning}." for warning in verdict.warnings)]))
    text = paragraphs(*parts, _next_steps(result))
    return Output({**result.as_json(), "verdict": verdict and to_plain(verdict)}, text)


def _heading(result: SearchResult) -> str:
    record, plan, objective = result.record, result.record.plan, result.objective
    ending = _ENDINGS.get(record.stopped_by or "", "finished") if record.finished else "not finished"
    source = "predicted for" if plan.profile_id else "measured on"
    shares = ", ".join(f"{name} {part / (record.seconds or 1):.0%}" for name, part in result.seconds.items())
    weights = objective.exponents
    custom = "".join(f" * {name}^{weights[name]:g}" for name in objective.custom_names if weights.get(name))
    lines = [
        f"{result.folder}: {counted(result.counted, 'trial')} in {duration(record.seconds)}, {ending}",
        f"Time spent: {shares}",
        f"Reward = accuracy * step^{objective.w:g} * params^{objective.v:g}{custom}, each relative to the baseline",
        f"Step times {source} {plan.timed_on}, batch {plan.target.batch_size} at {plan.target.resolution} px",
    ]
    if plan.serving:
        lines.append(f"Latencies {'predicted for' if plan.serving.profile_id else 'measured on'} {plan.serving}")
    if plan.donor:
        lines.append(f"Every network started from the weights of {plan.donor}")
    return "\n".join(lines)


def _leaderboard(entries: Sequence[Entry]) -> str:
    costs = sorted({name for entry in entries for name in entry.custom_costs})

    def row(entry: Entry) -> list[object]:
        notes = _notes(entry)
        return [
            entry.number,
            f"{entry.id}*" if entry.pareto else entry.id,
            None if entry.reward is None else f"{entry.reward:.4f}",
            None if entry.accuracy is None else f"{entry.accuracy:.1%}",
            with_margin(entry.step_ms, entry.intervals.get("step_ms"), 1),
            count(entry.params),
            *(_custom_cost(entry, name) for name in costs),
            entry.stages + (f" ({', '.join(notes)})" if notes else ""),
        ]

    return table(("#", "id", "reward", "accuracy", "step ms", "params", *costs, "stages"), map(row, entries), (1, -1))


def _notes(entry: Entry) -> list[str]:
    notes = []
    if entry.baseline:
        notes.append("baseline")
    if not entry.within_limits:
        notes.append("over a limit")
    if entry.state != "complete":
        notes.append(entry.state)
    return notes


def _custom_cost(entry: Entry, name: str) -> str | None:
    if name in entry.intervals:
        return with_margin(entry.custom_costs[name], entry.intervals[name], 3)
    return f"{entry.custom_costs[name]:.4g}" if name in entry.custom_costs else None


def _next_steps(result: SearchResult) -> str | None:
    if result.best is None:
        return "No trial is within these limits." if result.record.finished else None
    record, plan = result.record, result.record.plan
    own = record.finished and result.objective == plan.objective
    commands = for_network(result, None if own else result.best.id)
    if plan.profile_id and result.finalists:
        names = [Path(f"{result.folder}:{entry.id}") for entry in result.finalists]
        sizes = ("--batch-size", plan.target.batch_size, "--precision", plan.timed_on.precision)
        commands.append(f"{command('bench', *names, *sizes)}   # on the target, to confirm the predicted times")
    title = "Winner" if record.finished else "Best so far"
    report = f" The report is {result.folder / 'report.html'}." if own else ""
    return "\n  ".join([f"{title}: {result.best.id}.{report} Next:", *commands])
