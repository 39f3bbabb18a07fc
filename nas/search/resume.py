"""Checking that a resumed run's settings match its plan, and naming any difference."""

import math
from collections.abc import Sequence
from dataclasses import replace

from nas.architecture.input import PixelFormat
from nas.architecture.specs import is_pretrained
from nas.common.progress import log
from nas.data.catalog import TRAIN
from nas.data.options import DataOptions
from nas.executors.pool import WorkerDevice
from nas.runs.data_record import DataSummary
from nas.runs.folders import changes, refuse_changes
from nas.runs.search_record import Plan, SearchRecord
from nas.search.config import SAMPLERS, SearchOptions
from nas.space.space import SearchSpace
from nas.timing.profile import Profile


def as_resumed(options: DataOptions, record: SearchRecord | None) -> DataOptions:
    """A flag for reading the data that is left out has the value that the run began with."""
    return DataOptions.merged(DataOptions.from_flags(record.plan.data.flags), options) if record else options


def pixels_of(record: SearchRecord | None, options: DataOptions) -> PixelFormat | None:
    """A resumed run's pixel format, unless the flags ask for another, which check_resumed() then reports."""
    if record is None:
        return None
    before = DataOptions.from_flags(record.plan.data.flags)
    is_same = all(getattr(before, name) == getattr(options, name) for name in ("channels", "depth", "no_data"))
    return record.plan.data.pixels if is_same else None


def check_resumed(plan: Plan, space: SearchSpace, data: DataSummary, new_run_flags: str) -> None:
    _refuse(data.changes_from(plan.data) + changes(_parts(plan.search_space), _parts(space)), new_run_flags)


def check_flags_of_resumed(plan: Plan, options: SearchOptions, profile: Profile | None, new_run_flags: str) -> None:
    """What can be checked before any picture is read."""
    found = []
    if (profile.id if profile else None) != plan.profile_id:
        found.append("--profile is not the one it began with" if plan.profile_id else "it began without --profile")
    pictures = plan.proxy.subset or plan.data.splits[TRAIN]
    recorded = SearchOptions.recorded_in(plan) | {"subset": pictures, "donor": plan.donor or "none"}
    given = {name: options.as_recorded(name) for name in recorded}
    given["subset"] = options.subset and min(options.subset, plan.data.splits[TRAIN])
    if options.proxy_epochs:
        given["proxy_steps"] = math.ceil(options.proxy_epochs * (pictures / plan.proxy.batch_size))
    flags = {name: f"--{name.replace('_', '-')}" for name in recorded if given[name] is not None}
    found += changes(*({flag: values[name] for name, flag in flags.items()} for values in (recorded, given)))
    for name in ("sampler", "pruner", "evaluator"):
        if given[name] is None and recorded[name] not in (None, *SAMPLERS):
            found.append(f"it needs its {recorded[name]} passed as {name}, from Python")
    if given["donor"] is None and plan.donor and not is_pretrained(plan.donor):
        found.append(f"it needs its {plan.donor} passed as donor, from Python")
    _refuse(found, new_run_flags)


def _refuse(found: list[str], new_run_flags: str) -> None:
    refuse_changes("this run", found, f"Undo that, or start another run with {new_run_flags}")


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
        if found := changes(before.comparable(), now.comparable()):
            refused.append((device, found))
        else:
            compatible[index] = replace(device, conditions=now)
    advice = "Step times from different devices never mix, unless a run begins with --profile"
    for device, found in refused:
        refuse_changes("this run", found * (not compatible), f"Start another with {new_run_flags}. {advice}")
        log.warning("%s on %s is left out: %s. %s", device.conditions.device, device.machine, "; ".join(found), advice)
    return compatible


def _given(setting: str | None) -> str | None:
    return None if setting == "auto" else setting


def _parts(space: SearchSpace) -> dict[str, object]:
    stages = {f"stage {n} {key}": list(v) for n, s in enumerate(space.stages, 1) for key, v in s.options().items()}
    parts = {"number of stages": len(space.stages), "resolution": space.input.resolution.text, **stages}
    parts |= {key: getattr(space, key) for key in ("stem", "head", "overall", "baseline")}
    return {f"the space's {name}": value for name, value in parts.items()}
