"""The steps of a fit without a donor: a search with trained proxies, measured growth, and training from scratch."""

import time
from dataclasses import replace

from nas.architecture.file import save_architecture
from nas.architecture.published import PUBLISHED
from nas.architecture.value import Architecture
from nas.fitting.context import FitContext
from nas.fitting.scouting import most_accurate
from nas.fitting.tuning import teacher_for
from nas.runs.result import SearchResult
from nas.runs.search_record import is_run, load_record
from nas.runs.verdict import proxy_warnings
from nas.search.config import SearchOptions
from nas.search.growth import measure_growth, starting_point
from nas.search.launch import run_search
from nas.training.recipe_files import default_epochs

STOCK = "resnet18-d"
_SEARCH_SHARE, _GROWTH_SHARE, _STOCK_SHARE = 0.2, 0.2, 0.15  # of the time that is left when each begins
_LARGEST_SHARE = 0.35  # of what is left before growth, roughly, that L takes
_SHORT_TRIAL = 5  # epochs
_RESOLUTION = {"cpu": 96, "gpu": 160}  # at most; growth may raise it


def _result(fit: FitContext) -> SearchResult:
    return SearchResult.open(fit.progress.folder / fit.record.search)


def search(fit: FitContext) -> None:
    folder, options, survey = fit.progress.folder / fit.record.search, fit.options, fit.images.catalog.survey
    if is_run(folder) and load_record(folder).finished:
        return
    limit = _RESOLUTION["gpu" if fit.runtime.on_gpu else "cpu"]
    size = options.resolution or (None if options.space else survey.shape(None, limit, None).size)
    defaults = {} if is_run(folder) else {"resolution": size, "proxy_resolution": size, "finalist_seeds": 1}
    own = {"donor": "none", "balanced": fit.record.balanced, "time": _SEARCH_SHARE * fit.record.budget_seconds}
    folder.mkdir(exist_ok=True)
    run_search(fit.images, fit.images.options, SearchOptions.merged(defaults, options, own), folder, "", time.time())
    fit.progress.update(trials=_result(fit).counted)
    for warning in proxy_warnings(_result(fit)):
        fit.progress.note(f"About the search: {warning}.")


def grow(fit: FitContext) -> None:
    """A trial of an epoch or two cannot show what a larger network would learn.

    Growth then goes on until L is large enough to use its time, and the trials only choose the direction.
    """
    if fit.record.growth is None:
        result, left = _result(fit), fit.progress.seconds_left
        plan, start = result.record.plan, starting_point(result)
        steps = default_epochs(fit.pictures) * fit.pictures / plan.target.batch_size
        is_short = plan.proxy.steps * plan.proxy.batch_size < _SHORT_TRIAL * fit.pictures
        limits = (max(start.resolution, plan.data.picture_size), _GROWTH_SHARE * left)
        least_ms = 1000 * _LARGEST_SHARE * left / steps if is_short else 0
        fit.progress.update(growth=measure_growth(result, start, fit.images, fit.runtime, None, *limits, least_ms))


def train_stock(fit: FitContext) -> None:
    size = min(_result(fit).record.plan.target.resolution, 64)
    fit.train(STOCK, "stock", fit.at(PUBLISHED[STOCK], size), _STOCK_SHARE * fit.progress.seconds_left)


def train_sizes(fit: FitContext) -> None:
    """Each grows from the weights of the one before. They share the time so that their epochs are about equal."""
    assert fit.record.growth is not None
    sizes, start = dict[Architecture, str](), None
    for size, step in fit.record.growth.sizes.items():
        save_architecture(replace(step.architecture, name=size), fit.progress.folder / "family" / f"{size}.json")
        sizes.setdefault(fit.at(step.architecture, step.architecture.resolution), size)
    for place, (network, size) in enumerate(sizes.items()):
        share = fit.costs.step_ms(network) / sum(fit.costs.step_ms(later) for later in list(sizes)[place:])
        earlier = [m for m in fit.record.models if m.name.partition("-")[0] == size]
        origin = most_accurate(earlier) if earlier else start and fit.as_donor(start)
        teacher = teacher_for(fit, None) or (start if fit.options.unlabelled else None)
        name = fit.named(size) if earlier else size
        start = fit.train(name, "searched", network, share * fit.progress.seconds_left, origin, teacher) or start
