"""A fit without a donor trains its own: one generous network, L, which the search then cuts as it would a donor."""

from dataclasses import replace
from itertools import takewhile

from nas.architecture.file import save_architecture
from nas.architecture.published import PUBLISHED
from nas.architecture.value import Architecture
from nas.common.errors import UserError
from nas.fitting.context import FitContext
from nas.fitting.scouting import most_accurate
from nas.fitting.training import train
from nas.fitting.tuning import teacher_for
from nas.runs.fit_record import FittedModel
from nas.scaling.lines import LINES, sizes_of
from nas.space.library import load_space

STOCK = "resnet18-d"
_LINE_SHARE, _STOCK_SHARE, _PARENT_SHARE = 0.05, 0.05, 0.75  # of the time that is left when each begins
_WHOLE_SHARE = 0.65  # of the fit's time, that the parent gets in all
# A short race favours `mobile`, which starts faster. Against long trainings, it understated its errors by this factor.
_HEAD_START = 1.25
_EPOCHS, _FOR_PICTURES = 24, 10_000  # that the parent should have time for. More pictures need fewer


def _candidates(fit: FitContext) -> dict[str, Architecture]:
    """Of each line, the largest network within the limits that there is time to train well."""
    if fit.options.space:
        baseline = (space := load_space(fit.options.space)).architecture(space.baseline_picks)
        return {"baseline": fit.at(baseline, int(fit.options.resolution or min(space.resolution, fit.shape.size)))}
    trained = fit.pictures * min(60, max(8, _EPOCHS * (_FOR_PICTURES / fit.pictures) ** 0.4))

    def is_affordable(network: Architecture) -> bool:
        has_time = fit.costs.seconds(network, trained) <= _WHOLE_SHARE * fit.progress.seconds_left
        return has_time and fit.costs.is_within_limits(network)

    def largest(line: str) -> Architecture:
        sizes = [fit.at(each, each.resolution) for each in sizes_of(line, fit.shape.size, fit.options.resolution)]
        return [sizes[0], *takewhile(is_affordable, sizes[1:])][-1]

    return {line: largest(line) for line in LINES}


def race_lines(fit: FitContext) -> None:
    """Each line trains for equally long. The more promising network goes on as the parent."""
    seconds = _LINE_SHARE * fit.progress.seconds_left
    for line, network in _candidates(fit).items():
        train(fit, fit.named(line), "searched", network, seconds)


def train_stock(fit: FitContext) -> None:
    size = min(int(fit.options.resolution or fit.shape.size), 64)
    train(fit, STOCK, "stock", fit.at(PUBLISHED[STOCK], size), _STOCK_SHARE * fit.progress.seconds_left)


def _expected_errors(raced: FittedModel) -> float:
    return (1 - raced.accuracy) * (_HEAD_START if raced.name.startswith("mobile") else 1)


def train_parent(fit: FitContext) -> None:
    if not (raced := list(filter(None, (fit.find(fit.named(line)) for line in (*LINES, "baseline"))))):
        raise UserError(" ".join(["no network could be trained.", *fit.record.notes]))
    best = min(list(filter(fit.record.is_within_limits, raced)) or raced, key=_expected_errors)
    network, seconds = fit.as_donor(best).architecture, _PARENT_SHARE * fit.progress.seconds_left
    save_architecture(replace(network, name=fit.named("L")), fit.progress.folder / "family" / f"{fit.named('L')}.json")
    # An earlier round may have trained the same network for longer.
    start = most_accurate(m for m in fit.record.models if m.kind == "searched" and m.macs == best.macs)
    teacher = teacher_for(fit, None) if fit.record.references else None
    parent = train(fit, fit.named("L"), "searched", network, seconds, start, teacher) or best
    fit.progress.update(parent=fit.record.parent or parent.name)
