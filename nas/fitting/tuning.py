"""Fine-tuning stock networks: the parent that the search cuts, the user's references, and last the best model."""

from nas.architecture.specs import ModelSpec
from nas.common.errors import UserError
from nas.data.pictures.survey import same_area
from nas.fitting.context import FitContext
from nas.fitting.scouting import most_accurate, probes_of, resolutions, stock_name
from nas.fitting.training import train
from nas.models.build import timm_spec
from nas.runs.fit_record import FittedModel
from nas.transfer.donor import Donor

_PARENT_SHARE, _REFERENCE_SHARE = 0.2, 0.16  # of the time that is left
_MOST_FOR_TEACHER = 0.12  # of it, for a teacher's pass over the pictures
_SHRINKS_BY = 1.8  # a cut can be about this many times cheaper than its parent, and lose little
_FEWEST_STEPS, _FEWEST_SECONDS = 100, 5


def front_probes(fit: FitContext) -> list[FittedModel]:
    """The probes at whose costs the searched sizes are compared with the stock network. The last becomes their parent.

    They are up to three of the cheapest donor's or, under a limit on the front's cost, the best on either side of it.
    """
    cost, probes = fit.costs.front_cost, probes_of(fit, fit.record.donor)
    if limit := fit.record.objective.limits.get(cost):
        every = [model for model in fit.record.models if model.kind == "probe"]
        sides = ([model for model in every if model.costs[cost] <= factor * limit] for factor in (1, _SHRINKS_BY))
        return list({model.name: model for model in map(most_accurate, filter(None, sides))}.values()) or probes[:1]
    useful = [model for model in probes if model.resolution <= most_accurate(probes).resolution]
    # The largest is left to the cuts, which can afford more pixels than the stock network.
    return [useful[0], useful[len(useful) // 2 - 1], useful[-2]] if len(useful) > 3 else probes[:3]


def teacher_for(fit: FitContext, donor: str | None) -> FittedModel | None:
    """The best model from another donor, or else the best so far, if there is time for its pass over the pictures."""
    pretrained = [model for model in fit.record.models if model.donor and model.kind != "searched"]
    best = most_accurate([model for model in pretrained if model.donor != donor] or pretrained or fit.record.models)
    is_affordable = fit.teaching_seconds(best) <= _MOST_FOR_TEACHER * fit.progress.seconds_left
    return best if is_affordable or fit.options.unlabelled else None


def tune_parent(fit: FitContext) -> None:
    """At rising resolutions, each from the weights of the one before. These models are the stock front."""
    (*smaller, last), earlier = front_probes(fit), None
    probes = [*filter(fit.record.is_within_limits, smaller), last]
    seconds = _PARENT_SHARE * fit.progress.seconds_left / sum(probe.resolution for probe in probes)
    for probe in probes:
        name, spec = stock_name(str(probe.donor), probe.resolution), fit.open(probe).record.spec
        same = [model for model in fit.record.models if model.donor == probe.donor and model.kind != "searched"]
        start = most_accurate(model for model in same if model.resolution == probe.resolution)
        is_first = start.kind == "probe" and earlier and earlier.donor == probe.donor
        origin = fit.as_donor(earlier) if is_first and earlier else start
        teacher = teacher_for(fit, probe.donor)
        earlier = train(fit, fit.named(name), "finetuned", spec, seconds * probe.resolution, origin, teacher) or probe
    if earlier and not fit.record.parent:
        fit.progress.update(parent=earlier.name)


def tune_references(fit: FitContext) -> None:
    """Each takes the largest resolution at which it has time for three epochs."""
    for name in fit.record.references:
        seconds, start = _REFERENCE_SHARE * fit.progress.seconds_left, _as_donor(fit, name)
        spec: ModelSpec = start.architecture if isinstance(start, Donor) else timm_spec(name)
        sizes = [size for size in resolutions(fit) if min(64, fit.shape.size) <= size <= 2 * fit.shape.size]
        sizes = (
            [same_area(spec.resolution, fit.shape.aspect)]
            if getattr(spec, "fixed_size", False)
            else sizes or resolutions(fit)
        )
        epoch = fit.costs.seconds(fit.at(spec, sizes[0]), trained=fit.pictures)
        size = max((size for size in sizes if 3 * epoch * (size / sizes[0]) ** 2 <= seconds), default=sizes[0])
        train(fit, name, "finetuned", fit.at(spec, size), seconds, start)


def _as_donor(fit: FitContext, name: str) -> Donor | str:
    """A reference that can be rebuilt from our blocks shares their trainer and exporter."""
    try:
        return fit.donor(name) or name
    except UserError:
        return name


def tune_best(fit: FitContext) -> None:
    """The time that is left goes to the model that should end the most accurate."""
    seconds = fit.progress.seconds_left
    models = [model for model in fit.record.models if model.donor and fit.record.is_within_limits(model)]
    if seconds < _FEWEST_SECONDS or not models:
        return
    # A probe gains from fine-tuning about as the others did, though it will have less time.
    tuned, probed = ([m for m in fit.record.models if m.kind == kind] for kind in ("finetuned", "probe"))
    rivals = [model for model in probed if tuned and model.donor == most_accurate(tuned).donor]
    gain = ((1.001 - most_accurate(tuned).accuracy) / (1.001 - most_accurate(rivals).accuracy)) ** 0.75 if rivals else 1
    steps = min(_FEWEST_STEPS, 3 * fit.pictures / fit.costs.workload.batch_size)
    affordable = [m for m in models if steps * m.step_ms / 1000 <= seconds] or [min(models, key=lambda m: m.step_ms)]
    best = min(affordable, key=lambda m: ((1.001 - m.accuracy) * (gain if m.kind == "probe" else 1), m.macs))
    if best.accuracy < 1:
        is_stock, name = best.kind != "searched", stock_name(str(best.donor), best.resolution)
        name = fit.named(name) if best.kind == "probe" and not fit.find(fit.named(name)) else f"{best.name}-longer"
        spec = fit.open(best).record.spec
        teacher = teacher_for(fit, fit.record.donor)
        train(fit, name, "finetuned" if is_stock else "searched", spec, seconds, best, teacher)
