"""Filling the templates. Jinja escapes whatever reaches the page, and the scripts escape whatever reaches a chart."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import accumulate
from pathlib import Path
from statistics import fmean, stdev
from typing import Any
from urllib.parse import quote

import jinja2
from plotly.offline import get_plotlyjs

import nas
from nas.architecture.specs import ModelSpec
from nas.architecture.value import Architecture
from nas.common import config
from nas.common.files import to_plain
from nas.common.progress import count as short_count
from nas.common.progress import duration
from nas.common.shell import command
from nas.costs.counts import count
from nas.costs.timed import with_margin
from nas.report.fit_table import fit_cells
from nas.report.mistakes import Mistake
from nas.report.next_steps import for_model, for_network, with_whole_paths
from nas.runs.fits.record import PARENT_SEARCH, FitRecord, FittedModel
from nas.runs.fits.result import FitResult
from nas.runs.model_record import ModelRecord
from nas.runs.result import Entry, SearchResult
from nas.runs.verdict import judge
from nas.tasks import TASKS, metric_name

_WORST_PAIRS = 15
_MOST_IN_A_MATRIX = 16  # classes


_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).parent / "templates"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
)
_TEMPLATES.filters |= {
    "amount": short_count,
    "duration": duration,
    "with_margin": with_margin,
    "percent": lambda share: "-" if share is None else f"{share:.1%}",
}


def _render(template: str, workflow: str, folder: Path, **values: Any) -> str:
    settings, beside = folder / config.FILE_NAME, folder.resolve()
    unused = next(path for n in range(2, 10**6) if not (path := beside.with_name(f"{beside.name}-{n}")).exists())
    return _TEMPLATES.get_template(template).render(
        plotly=get_plotlyjs(),
        version=nas.__version__,
        settings=settings.read_text(encoding="utf-8") if settings.exists() else None,
        repeat=command(workflow, "--config", settings, "--out", Path(os.path.normpath(folder / ".." / unused.name))),
        **values,
    )


def _link(page: Path, folder: Path) -> str:
    """From a report that is written to `page`, to the folder's own."""
    return Path(os.path.relpath(folder.resolve() / "report.html", page.resolve().parent)).as_posix()


def _drawing(network: ModelSpec) -> dict[str, Any] | None:
    """What network.js draws."""
    if not isinstance(network, Architecture):
        return None
    stages = [
        {**to_plain(stage), "name": str(stage), "output": blocks[-1].output_shape}
        for stage, blocks in zip(network.stages, network.blocks_by_stage(), strict=True)
    ]
    return {
        "input": network.input.shape,
        "stem": network.blocks()[0].input_shape,
        "stages": stages,
        "head": network.head,
    }


def run_page(result: SearchResult, family: Mapping[str, Architecture]) -> str:
    record, plan, objective = result.record, result.record.plan, result.objective
    elapsed = dict(zip((t.number for t in record.trials), accumulate(t.seconds for t in record.trials), strict=True))
    networks = {trial.id: plan.search_space.architecture(trial.picks) for trial in record.trials + record.retrainings}

    def row(entry: Entry) -> dict[str, Any]:
        return {
            **to_plain(entry),
            "log_costs": None if entry.reward is None else objective.log_ratios(entry.cost, plan.baseline),
            "is_over_limit": bool(objective.broken_limit(entry.params, entry.step_ms, entry.custom_costs)),
        }

    charts = {
        "trials": [{**row(entry), "elapsed": elapsed[entry.number]} for entry in result.trials],
        "finalists": list(map(row, result.finalists)),
        "finished": record.finished,
        "exponents": objective.exponents,
        "min_accuracy": objective.min_accuracy,
        "networks": {id: _drawing(network) for id, network in networks.items()},
        "commands": {id: for_network(result, id, with_whole_paths(plan.data, result.folder)) for id in networks},
        "show": command("show", result.folder),
        "family": {size: _drawing(network) for size, network in family.items()},
    }
    return _render(
        "run.html",
        "search",
        result.folder,
        result=result,
        record=record,
        plan=plan,
        metric=metric_name(plan.data.task, plan.proxy.balanced),
        verdict=judge(result),
        family={
            size: (network, count(network, network.classes or plan.target.classes)) for size, network in family.items()
        },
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


def fit_page(
    result: FitResult,
    models: Mapping[str, ModelRecord],
    page: Path,
    mistakes: Sequence[Mistake] | None,
    suspects: Sequence[Mistake],
) -> str:
    def row(model: FittedModel) -> dict[str, Any]:
        folder, record = result.folder / model.folder, models[model.name]
        return {
            **{key: getattr(model, key) for key in ("name", "kind", "accuracy", "ignored", "is_teacher")},
            "front": model in result.front,
            "cost": result.cost(model),
            "margin": 1.96 * stdev(model.resampled),
            "cells": {title: cell._asdict() for title, cell in fit_cells(result, model).items()},
            "link": quote(_link(page, folder)),
            "network": _drawing(record.spec),
            "commands": for_model(folder, with_whole_paths(record.data, result.folder)),
        }

    rows = list(map(row, result.models))
    charts = {
        "models": rows,
        "columns": list(rows[0]["cells"]),
        "recommended": result.recommended.name,
        "cost_name": result.cost_name,
    }
    return _render(
        "fit.html",
        "fit",
        result.folder,
        result=result,
        record=result.record,
        chosen=models[result.recommended.name],
        metric=result.record.metric,
        charts=charts,
        search=_link(page, result.folder / (PARENT_SEARCH if result.record.searched_parent else result.record.search)),
        mistakes=mistakes,
        suspects=suspects,
    )


def model_page(
    record: ModelRecord, folder: Path, page: Path, mistakes: Sequence[Mistake] | None, latency: str | None
) -> str:
    cells = {(true, predicted): number for true, predicted, number in (record.test.confusion if record.test else [])}
    every_pair = sorted((pair for pair in cells if pair[0] != pair[1]), key=lambda pair: -cells[pair])
    pairs, fit = every_pair[:_WORST_PAIRS], folder.resolve().parent.parent
    # Of many classes, the matrix shows those in the worst pairs.
    shown = set(range(len(record.classes)) if len(record.classes) <= _MOST_IN_A_MATRIX and cells else ())
    for pair in pairs:
        shown |= set(pair) if len(shown | set(pair)) <= _MOST_IN_A_MATRIX else set()
    totals = Counter[int]()
    for (true, _), number in cells.items():
        totals[true] += number
    charts = {
        "history": list(map(to_plain, record.history)),
        "phases": list(map(to_plain, record.phases)),
        "network": _drawing(record.spec),
        "commands": for_model(folder, with_whole_paths(record.data, folder)),
    }
    return _render(
        "model.html",
        "train",
        folder,
        record=record,
        task=TASKS[record.data.task],
        metric=metric_name(record.data.task, record.recipe.balanced),
        latency=latency,
        recipe=to_plain(record.recipe),
        confusion={"cells": cells, "pairs": pairs, "shown": sorted(shown), "totals": totals},
        left_out=[cells[pair] for pair in every_pair[_WORST_PAIRS:]],
        name=folder.resolve().name,
        fit=_link(page, fit) if FitRecord.is_in(fit) else None,
        mistakes=mistakes,
        charts=charts,
    )
