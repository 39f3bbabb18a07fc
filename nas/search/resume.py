"""Checking that a resumed run's settings match its plan, and naming any difference."""

import math
from collections.abc import Sequence
from dataclasses import replace

from nas.architecture.input import PixelFormat
from nas.common.errors import UserError, require
from nas.common.progress import log
from nas.data.catalog import TRAIN
from nas.data.options import DataOptions
from nas.executors.pool import WorkerDevice
from nas.runs.data_record import DataSummary
from nas.runs.search_record import Plan, SearchRecord
from nas.search.config import SAMPLERS, SearchOptions
from nas.space.space import SearchSpace
from nas.timing.profile import Profile


def as_resumed(options: DataOptions, record: SearchRecord | None) -> DataOptions:
    """A flag for reading the data that is left out has the value that the run began with."""
    return DataOptions.merged(DataOptions.from_flags(record.plan.data.flags), options) if record else options


def pixels_of(record: SearchRecord | None, options: DataOptions) -> PixelFormat | None:
    """A resumed run's pixel format, unless the flags ask for another, which refuse_changes() then reports."""
    if record is None:
        return None
    before = DataOptions.from_flags(record.plan.data.flags)
    is_same = all(getattr(before, name) == getattr(options, name) for name in ("channels", "depth", "no_data"))
    return record.plan.data.pixels if is_same else None


def refuse_changes(
    plan: Plan,
    options: SearchOptions,
    space: SearchSpace,
    data: DataSummary,
    profile: Profile | None,
    new_run_flags: str,
) -> None:
    changes = data_changes(plan.data, data) + _space_changes(plan.search_space, space)
    if (profile.id if profile else None) != plan.profile_id:
        changes.append("--profile is not the one it began with" if plan.profile_id else "it began without --profile")
    pictures = plan.proxy.subset or plan.data.splits[TRAIN]
    recorded = SearchOptions.recorded_in(plan) | {"subset": pictures, "donor": plan.donor or "none"}
    given = {name: options.as_recorded(name) for name in recorded}
    given["subset"] = options.subset and min(options.subset, plan.data.splits[TRAIN])
    if options.proxy_epochs:
        given["proxy_steps"] = math.ceil(options.proxy_epochs * (pictures / plan.proxy.batch_size))
    for name, value in recorded.items():
        if given[name] not in (None, value):
            before = "not set" if value in (None, {}) else value
            changes.append(f"--{name.replace('_', '-')} was {before}, now {given[name]}")
    for name in ("sampler", "pruner", "evaluator"):
        if given[name] is None and recorded[name] not in (None, *SAMPLERS):
            changes.append(f"it needs its {recorded[name]} passed as {name}, from Python")
    if given["donor"] is None and plan.donor and not plan.donor.lower().startswith("timm:"):
        changes.append(f"it needs its {plan.donor} passed as donor, from Python")
    require(not changes, _refusal(changes, new_run_flags))


def compatible_devices(
    plan: Plan, devices: Sequence[WorkerDevice], options: SearchOptions, new_run_flags: str
) -> dict[int, WorkerDevice]:
    """The devices whose step times are comparable with the run's, by pool index. With a profile, all are."""
    if plan.profile_id:
        return dict(enumerate(devices))
    before, compatible, refused = plan.trained_on, {}, []
    for index, device in enumerate(devices):
        now = device.conditions
        if now.device_name == before.device_name:
            precision, mode = _given(options.precision) or before.precision, _given(options.mode) or before.mode
            now = replace(now, precision=precision, mode=mode, tuning=before.tuning)
        old, new = before.comparable(), now.comparable()
        if changes := [f"the {name} was {old[name]}, now {new[name]}" for name in old if old[name] != new[name]]:
            refused.append((device, changes))
        else:
            compatible[index] = replace(device, conditions=now)
    advice = "Step times from different devices never mix, unless a run begins with --profile"
    if not compatible:
        raise UserError(f"{_refusal(refused[0][1], new_run_flags)}. {advice}")
    for device, changes in refused:
        log.warning(
            "%s on %s is left out: %s. %s", device.conditions.device, device.machine, "; ".join(changes), advice
        )
    return compatible


def _given(setting: str | None) -> str | None:
    return None if setting == "auto" else setting


def _refusal(changes: list[str], new_run_flags: str) -> str:
    return f"this run cannot be resumed: {'; '.join(changes)}. Undo that, or start another run with {new_run_flags}"


def data_changes(before: DataSummary, now: DataSummary) -> list[str]:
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
        return {
            "resolution": space.input.resolution.text,
            "stem": space.stem,
            "head": space.head,
            "overall": space.overall,
            **stages,
        }

    old, new = parts(before), parts(now)
    changes = [f"the space's {name} was {old[name]}, now {new.get(name)}" for name in old if old[name] != new.get(name)]
    changes += [f"the space now has {name}" for name in new if name not in old]
    return changes[:3] or ["the space has another baseline"] * (before.baseline != now.baseline)
