"""The first step of a fit: a linear probe on each frozen donor, at a few resolutions, cheapest first."""

import time
from collections.abc import Iterable
from pathlib import Path

from nas.architecture.value import Architecture
from nas.blocks import registry
from nas.data.pictures.survey import same_area
from nas.fitting.context import FitContext
from nas.fitting.training import train
from nas.runs.fit_record import FittedModel
from nas.space.derived import RESOLUTIONS, resolutions_up_to

_SHARE = 0.17  # of the time
# A short fit gives probes more of it: most if they can use every picture, and less if a fine-tune could use many more.
_SHORT_SECONDS, _SHORT_SHARES = 45, {"whole": 0.75, "subset": 0.45}
_SHORT_SHARE_OVER_LIMITS = 0.3  # a probe that breaks a limit can only be a parent or a teacher
_LOADING_SECONDS = 4  # with less left, a donor is not worth loading
_SMALLEST, _MOST_ENLARGED = 64, 160
_WORTH_ENLARGING = 0.9  # the error rate must fall to this share for a still larger size to be tried
_PICTURES_A_SECOND, _FEWEST_PICTURES, _MOST_PICTURES = 15, 2600, {"cpu": 10_000, "gpu": 50_000}  # for a probe


def resolutions(fit: FitContext) -> list[int]:
    """Those that a fit may use, ascending. Another machine's profile covers only its own."""
    if fit.options.resolution:
        return [int(fit.options.resolution)]
    if fit.costs.target:
        return sorted({network.resolution for network in fit.costs.target.networks})
    usual = (same_area(size, fit.shape.aspect) for size in RESOLUTIONS)
    return sorted(
        {
            *resolutions_up_to(fit.shape.size),
            *(size for size in usual if 1.15 * fit.shape.size < size <= _MOST_ENLARGED),
        }
    )


def stock_name(donor: str, resolution: int) -> str:
    return f"{Path(donor.removeprefix('timm:')).name.partition('.')[0]}-{resolution}"


def probes_of(fit: FitContext, donor: str | None) -> list[FittedModel]:
    found = (model for model in fit.record.models if model.kind == "probe" and model.donor == donor)
    return sorted(found, key=lambda model: model.resolution)


def most_accurate(models: Iterable[FittedModel]) -> FittedModel:
    """Of equals, the one with the fewest operations."""
    return max(models, key=lambda model: (model.accuracy, -model.macs))


def scout(fit: FitContext) -> None:
    (first, *others), scouts = fit.record.donors, _Scouts(fit)
    sizes = resolutions(fit)
    # If no size meets the limits, a cut must, and it can usually afford more pixels than the fewest.
    within = scouts.largest_within_limits(first, sizes)
    for size in (size for size in sizes if size >= min(_SMALLEST, fit.shape.size, within or _SMALLEST, sizes[-1])):
        errors = [1 - model.accuracy for model in probes_of(fit, first) if model.resolution < size]
        is_enlarged = size > fit.shape.size and len(errors) > 1
        if (is_enlarged and errors[-1] >= _WORTH_ENLARGING * errors[-2]) or not scouts.probe(first, size):
            break
    if probes := probes_of(fit, first):
        # What resolution buys is known by now, so each larger donor gets the best one that there is time for.
        best = most_accurate(probes).resolution
        for donor in (donor for donor in others if time.perf_counter() + _LOADING_SECONDS < scouts.deadline):
            any(scouts.probe(donor, size) for size in reversed(sizes) if best / 2 < size <= best)
            if fit.costs.objective.limits and (within := scouts.largest_within_limits(donor, sizes)):
                scouts.probe(donor, min(within, best))


class _Scouts:
    def __init__(self, fit: FitContext) -> None:
        wanted = max(_FEWEST_PICTURES, round(_PICTURES_A_SECOND * fit.record.budget_seconds))
        self._pictures = _MOST_PICTURES["gpu"] if fit.runtime.on_gpu else min(_MOST_PICTURES["cpu"], wanted)
        left, short = fit.progress.seconds_left, _SHORT_SHARES["subset" if fit.pictures > self._pictures else "whole"]
        self.deadline, self._deadline_over_limits = (
            time.perf_counter() + max(_SHARE * left, min(share * left, _SHORT_SECONDS))
            for share in (short, _SHORT_SHARE_OVER_LIMITS)
        )
        self._fit, self._seconds_for_work = fit, 0.0

    def _network(self, donor: str, size: int) -> Architecture:
        return self._fit.at(self._fit.donor(donor).architecture, size)  # type: ignore[union-attr]

    def largest_within_limits(self, donor: str, sizes: list[int]) -> int | None:
        return next(
            (size for size in sizes[::-1] if self._fit.costs.is_within_limits(self._network(donor, size))), None
        )

    def probe(self, donor: str, size: int) -> bool:
        """Whether that model is now in the record. The first is always made, and others if there is time."""
        fit, network, started = self._fit, self._network(donor, size), time.perf_counter()
        # A forward pass is bound by memory, so its time follows the values that it writes.
        name, work = f"{stock_name(donor, size)}-probe", sum(registry.work(b).activations for b in network.blocks())
        if fit.find(name):
            return True
        if not self._seconds_for_work and fit.record.models:  # it is resumed
            self._seconds_for_work = (
                fit.costs.seconds(network, scored=min(fit.pictures, self._pictures) + fit.held_out) / work
            )
        deadline = self.deadline if fit.costs.is_within_limits(network) else self._deadline_over_limits
        if fit.record.models and started + work * self._seconds_for_work > deadline:
            return False
        model = train(fit, name, "probe", network, 0, fit.donor(donor), probed=self._pictures)
        expected = fit.costs.seconds(network, scored=min(fit.pictures, self._pictures) + fit.held_out)
        self._seconds_for_work = min(time.perf_counter() - started, 1.2 * expected) / work
        return model is not None
