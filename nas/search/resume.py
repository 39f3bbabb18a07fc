"""Checking that a resumed run's settings match its plan, and naming any difference."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from nas.architecture.input import PixelFormat
from nas.architecture.specs import is_pretrained
from nas.common.progress import log
from nas.data.catalog import TRAIN
from nas.data.options import DataOptions
from nas.executors.pool import WorkerDevice
from nas.runs.conditions import Conditions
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
    recorded = _recorded_options(plan)
    given = _given_options(options, recorded, plan)
    before = {_flag(name): value for name, value in recorded.items()}
    found += changes(before, {_flag(name): value for name, value in given.items()})
    found += _missing_python_objects(recorded, given, plan)
    _refuse(found, new_run_flags)


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def _recorded_options(plan: Plan) -> dict[str, Any]:
    pictures = plan.proxy.subset or plan.data.splits[TRAIN]
    return SearchOptions.recorded_in(plan) | {"subset": pictures, "donor": plan.donor or "none"}


def _given_options(options: SearchOptions, recorded: dict[str, Any], plan: Plan) -> dict[str, Any]:
    """Those of the recorded options that are given again, in the form that is recorded."""
    given = {name: options.as_recorded(name) for name in recorded}
    if options.subset:
        given["subset"] = min(options.subset, plan.data.splits[TRAIN])
    if options.proxy_epochs:
        steps_in_epoch = recorded["subset"] / plan.proxy.batch_size
        given["proxy_steps"] = math.ceil(options.proxy_epochs * steps_in_epoch)
    return {name: value for name, value in given.items() if value is not None}


def _missing_python_objects(recorded: dict[str, Any], given: dict[str, Any], plan: Plan) -> list[str]:
    """A plan keeps only their names, so they must be passed again."""
    needed = [name for name in ("sampler", "pruner", "evaluator") if recorded[name] not in (None, *SAMPLERS)]
    if plan.donor and not is_pretrained(plan.donor):
        needed.append("donor")
    return [f"it needs its {recorded[name]} passed as {name}, from Python" for name in needed if name not in given]


def _refuse(found: list[str], new_run_flags: str) -> None:
    refuse_changes("this run", found, f"Undo that, or start another run with {new_run_flags}")


def compatible_devices(
    plan: Plan, devices: Sequence[WorkerDevice], options: SearchOptions, new_run_flags: str
) -> dict[int, WorkerDevice]:
    """The devices whose step times are comparable with the run's, by pool index. With a profile, all are."""
    if plan.profile_id:
        return dict(enumerate(devices))
    compatible: dict[int, WorkerDevice] = {}
    left_out: list[tuple[WorkerDevice, list[str]]] = []
    for index, device in enumerate(devices):
        conditions = _with_settings_of(plan.trained_on, device.conditions, options)
        if found := changes(plan.trained_on.comparable(), conditions.comparable()):
            left_out.append((device, found))
        else:
            compatible[index] = replace(device, conditions=conditions)
    advice = "Step times from different devices never mix, unless a run begins with --profile"
    for device, found in left_out:
        if not compatible:
            refuse_changes("this run", found, f"Start another with {new_run_flags}. {advice}")
        log.warning("%s on %s is left out: %s. %s", device.conditions.device, device.machine, "; ".join(found), advice)
    return compatible


def _with_settings_of(run: Conditions, device: Conditions, options: SearchOptions) -> Conditions:
    """A device of the run's own model takes the run's precision and mode, unless the flags give others."""
    if device.device_name != run.device_name:
        return device
    precision = _unless_auto(options.precision) or run.precision
    mode = _unless_auto(options.mode) or run.mode
    return replace(device, precision=precision, mode=mode, tuning=run.tuning)


def _unless_auto(setting: str | None) -> str | None:
    return None if setting == "auto" else setting


def _parts(space: SearchSpace) -> dict[str, object]:
    stages = {f"stage {n} {key}": list(v) for n, s in enumerate(space.stages, 1) for key, v in s.options().items()}
    parts = {"number of stages": len(space.stages), "resolution": space.input.resolution.text, **stages}
    parts |= {key: getattr(space, key) for key in ("stem", "head", "overall", "baseline")}
    return {f"the space's {name}": value for name, value in parts.items()}
