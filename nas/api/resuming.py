"""Checking that a resumed run is the one that it was, and naming the difference if not."""

import math
from collections.abc import Sequence
from dataclasses import replace

from nas.api.planning import SearchOptions
from nas.data.catalog import TRAIN
from nas.errors import UserError, require
from nas.hosts.crew import Seat
from nas.progress import log
from nas.runs.data_record import DataSummary
from nas.runs.search_record import Plan
from nas.space.space import SearchSpace
from nas.timing.profile import Profile


def refuse_changes(
    plan: Plan, options: SearchOptions, space: SearchSpace, data: DataSummary, profile: Profile | None, fresh_start: str
) -> None:
    changes = _data_changes(plan.data, data) + _space_changes(plan.search_space, space)
    if (profile.id if profile else None) != plan.profile_id:
        changes.append("--profile is not the one it began with" if plan.profile_id else "it began without --profile")
    epoch = (plan.proxy.subset or plan.data.splits[TRAIN]) / plan.proxy.batch_size
    given = {
        **vars(options),
        "sampler": options.sampler_name,
        "proxy_steps": (options.proxy_epochs and math.ceil(options.proxy_epochs * epoch)) or options.proxy_steps,
        "subset": options.subset and min(options.subset, plan.data.splits[TRAIN]),
    }
    settled = {
        **{name: getattr(plan, name) for name in ("seed", "sampler", "finalists", "finalist_seeds", "finalist_steps")},
        **{name: getattr(plan.proxy, name) for name in ("early_stopping", "balanced", "flip")},
        **vars(plan.objective),
        "batch_size": plan.target.batch_size,
        "proxy_steps": plan.proxy.steps,
        "proxy_resolution": plan.proxy.resolution,
        "subset": plan.proxy.subset or plan.data.splits[TRAIN],
    }
    for name, value in settled.items():
        if given[name] not in (None, value):
            changes.append(f"--{name.replace('_', '-')} was {'not set' if value is None else value}, now {given[name]}")
    require(not changes, _refusal(changes, fresh_start))


def admit(plan: Plan, seats: Sequence[Seat], options: SearchOptions, fresh_start: str) -> dict[int, Seat]:
    """The seats whose step times can stand beside the run's, by place in the crew. With a profile, any will do."""
    if plan.profile_id:
        return dict(enumerate(seats))
    before, admitted, refused = plan.trained_on, {}, []
    for place, seat in enumerate(seats):
        now = seat.conditions
        if now.device_name == before.device_name:
            now = replace(
                now,
                precision=_given(options.precision) or before.precision,
                mode=_given(options.mode) or before.mode,
                tuning=before.tuning,
            )
        old, new = before.comparable(), now.comparable()
        if changes := [f"the {name} was {old[name]}, now {new[name]}" for name in old if old[name] != new[name]]:
            refused.append((seat, changes))
        else:
            admitted[place] = replace(seat, conditions=now)
    advice = "Step times from different devices never mix, unless a run begins with --profile"
    if not admitted:
        raise UserError(f"{_refusal(refused[0][1], fresh_start)}. {advice}")
    for seat, changes in refused:
        log.warning("%s on %s is left out: %s. %s", seat.conditions.device, seat.machine, "; ".join(changes), advice)
    return admitted


def _given(setting: str | None) -> str | None:
    return None if setting == "auto" else setting


def _refusal(changes: list[str], fresh_start: str) -> str:
    return f"this run cannot be resumed: {'; '.join(changes)}. Undo that, or start another run with {fresh_start}"


def _data_changes(before: DataSummary, now: DataSummary) -> list[str]:
    if before.fingerprint == now.fingerprint:
        return []
    if before.headline != now.headline:
        return [f"the data was {before.headline}, now {now.headline}"]
    return ["the data has other pictures, labels or splits"]


def _space_changes(before: SearchSpace, now: SearchSpace) -> list[str]:
    if len(before.stages) != len(now.stages):
        return [f"the space ({before.name}) had {len(before.stages)} stages, now {len(now.stages)}"]

    def parts(space: SearchSpace) -> dict[str, object]:
        stages = {f"stage {n} {key}": list(v) for n, s in enumerate(space.stages, 1) for key, v in s.options().items()}
        return {"resolution": space.resolution, "stem": space.stem, "head": space.head, **stages}

    old, new = parts(before), parts(now)
    changes = [f"the space's {name} was {old[name]}, now {new[name]}" for name in old if old[name] != new[name]]
    return changes[:3] or ["the space has another baseline"] * (before.baseline != now.baseline)
