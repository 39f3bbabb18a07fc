"""Filling the templates. Jinja escapes whatever reaches the page, and the scripts escape whatever reaches a chart."""

from collections import Counter
from collections.abc import Mapping
from itertools import accumulate
from pathlib import Path
from statistics import fmean
from typing import Any

import jinja2
from plotly.offline import get_plotlyjs

import nas
from nas.architecture.value import Architecture
from nas.costs.counts import count
from nas.files import to_plain
from nas.progress import count as short_count
from nas.progress import duration
from nas.runs.fit_record import FitResult
from nas.runs.model_record import ModelRecord
from nas.runs.result import Entry, SearchResult
from nas.runs.verdict import judge

_MAX_CONFUSED_CLASSES = 40


def _render(template: str, **values: Any) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent / "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    environment.filters |= {
        "amount": short_count,
        "duration": duration,
        "percent": lambda share: "-" if share is None else f"{share:.1%}",
    }
    page = environment.get_template(template).render(plotly=get_plotlyjs(), version=nas.__version__, **values)
    return page.encode(errors="backslashreplace").decode()  # a file name need not be valid Unicode


def run_page(result: SearchResult, family: Mapping[str, Architecture]) -> str:
    record, plan = result.record, result.record.plan
    elapsed = dict(zip((t.number for t in record.trials), accumulate(t.seconds for t in record.trials), strict=True))

    def log_costs(entry: Entry) -> dict[str, float] | None:
        return None if entry.reward is None else result.objective.log_ratios(entry.cost, plan.baseline)

    charts = {
        "trials": [
            {**to_plain(entry), "elapsed": elapsed[entry.number], "log_costs": log_costs(entry)}
            for entry in result.trials
        ],
        "exponents": result.objective.exponents,
        "winner": result.best and result.best.id,
    }
    return _render(
        "run.html",
        result=result,
        record=record,
        plan=plan,
        verdict=judge(result),
        family={size: (network, count(network, plan.target.classes)) for size, network in family.items()},
        choices=_choice_averages(result),
        charts=charts,
    )


def _choice_averages(result: SearchResult) -> dict[str, list[dict[str, Any]]]:
    """For each stage and choice, the complete trials that made it. A dropped stage counts only for its layers."""
    complete = [trial for trial in result.record.trials if trial.state == "complete"]
    stages: dict[str, list[dict[str, Any]]] = {}
    for name, values in result.record.plan.search_space.choices.items():
        stage, kind = name.split(".")
        for value in values:
            made = [
                t
                for t in complete
                if t.picks[name] == value and (kind == "layers" or t.picks.get(f"{stage}.layers", 1))
            ]
            if made:
                row = {
                    "choice": value if kind == "block" else f"{kind} {value}",
                    "trials": len(made),
                    "accuracy": 100 * (fmean(t.accuracy or 0 for t in made) - fmean(t.accuracy or 0 for t in complete)),
                    "time": 100 * (fmean(t.cost.step_ms for t in made) / fmean(t.cost.step_ms for t in complete) - 1),
                }
                stages.setdefault(stage.replace("stage", "Stage "), []).append(row)
    return stages


def fit_page(result: FitResult) -> str:
    return _render("fit.html", result=result, record=result.record, charts=None)


def model_page(record: ModelRecord) -> str:
    confusion = record.test.confusion if record.test else []
    errors: Counter[int] = Counter(dict.fromkeys(range(len(record.classes)), 0))
    for true, predicted, number in confusion:
        errors.update({true: number, predicted: number} if true != predicted else {})
    shown = sorted(label for label, _ in errors.most_common(_MAX_CONFUSED_CLASSES))
    cells = {(true, predicted): number for true, predicted, number in confusion}
    charts = {
        "history": list(map(to_plain, record.history)),
        "phases": list(map(to_plain, record.phases)),
        "classes": [record.classes[label] for label in shown],
        "confusion": [[cells.get((true, predicted), 0) for predicted in shown] for true in shown]
        if confusion
        else None,
    }
    network = record.spec if isinstance(record.spec, Architecture) else None
    return _render("model.html", record=record, network=network, recipe=to_plain(record.recipe), charts=charts)
