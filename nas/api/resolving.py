"""From what a user types as ARCH to a ModelSpec."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Union

from nas.architecture.file import load_architecture
from nas.architecture.published import PUBLISHED, find_published
from nas.architecture.specs import ModelSpec, Spec, is_timm, is_weights_file
from nas.architecture.value import Architecture
from nas.blocks import choices
from nas.common import units
from nas.common.errors import UserError, allowed, require
from nas.common.files import PathLike
from nas.common.options import parsed
from nas.runs.fits.result import model_in
from nas.runs.model_record import ModelRecord
from nas.runs.result import SearchResult
from nas.runs.search_record import SearchRecord

if TYPE_CHECKING:
    from torch import nn

Arch = Union[ModelSpec, SearchResult, PathLike, "nn.Module"]


def resolve(arch: Arch) -> ModelSpec:
    """A file, a run (its winner), RUN:TRIAL, a model folder, a published name, timm:NAME or an nn.Module."""
    if isinstance(arch := model_in(arch), ModelSpec):
        return arch
    if hasattr(arch, "state_dict"):  # detects an nn.Module without importing torch
        from nas.models.user_module import module_spec

        return module_spec(arch)  # type: ignore[arg-type]
    if isinstance(record := getattr(arch, "record", None), ModelRecord):  # a TrainedModel, which may hold a module
        return record.spec
    if found := run_behind(arch):
        run, trial = found
        return run.architecture(trial) if trial else run.winner
    text, path = os.fspath(arch), Path(arch).expanduser()  # type: ignore[arg-type]
    if ModelRecord.is_in(path):
        return ModelRecord.load(path).spec
    require(
        not is_weights_file(path),
        f"{text} is a file of weights. Give it to `nas evaluate` or `nas bench`, or as --donor to `nas fit`",
    )
    if path.is_file():
        return load_architecture(path)
    if is_timm(text):
        from nas.models.build import timm_spec  # needs torch, which the other forms do not

        return timm_spec(text)
    if published := find_published(text):
        return published
    raise UserError(
        f"{text} is not an architecture file, a run or model folder, timm:NAME or a published name. "
        + allowed(text, PUBLISHED)
    )


def resolve_architecture(arch: Arch, purpose: str) -> Architecture:
    spec = resolve(arch)
    if not isinstance(spec, Architecture):
        raise UserError(f"{spec.name} is not made of stepnas's stages, so it cannot be {purpose}")
    return spec


def run_behind(arch: Arch) -> tuple[SearchResult, str] | None:
    """The run that ARCH names, and the trial in it, if one is named."""
    if isinstance(arch, SearchResult):
        return arch, ""
    if not isinstance(arch, str | os.PathLike):
        return None
    for folder, trial in ((os.fspath(arch), ""), os.fspath(arch).rpartition(":")[::2]):
        if folder and SearchRecord.is_in(path := Path(folder).expanduser()):
            return SearchResult.open(path), trial
    return None


def classes_for(arch: Arch, given: int | None, beside: Sequence[Arch] = ()) -> int:
    """The number of classes: `given`, else that of the first run or model in `arch` and `beside`, else 1,000."""
    return parsed("--classes", choices.classes, given) or next(filter(None, map(_own_classes, (arch, *beside))), 1000)


def _own_classes(arch: Arch) -> int | None:
    arch = model_in(arch)
    if ModelRecord.is_in(arch):
        return len(ModelRecord.load(arch).classes)
    if found := run_behind(arch):
        return found[0].record.plan.target.classes
    if isinstance(arch, str | os.PathLike) and (path := Path(arch).expanduser()).is_file():
        # An older file does not say, but it may still lie in its run's folder.
        runs = (
            SearchRecord.load(folder).plan.target.classes for folder in path.parents[:2] if SearchRecord.is_in(folder)
        )
        with suppress(UserError):  # an exported file
            return load_architecture(path).classes or next(runs, None)
    return arch.classes if isinstance(arch, Architecture) else None


def has_own_size(arch: Arch) -> bool:
    """A file, a run and a model have one. A bare module has none, nor has a name such as timm's or a published one."""
    if hasattr(arch, "state_dict"):
        return False
    is_name = isinstance(arch, str) and (is_timm(arch) or find_published(arch) is not None)
    return not is_name or Path(str(arch)).exists()


def at_resolution(spec: Spec, resolution: int | str | None) -> Spec:
    return spec if resolution is None else replace(spec, resolution=units.resolution(resolution))  # type: ignore[arg-type, return-value]


def build_model(arch: Arch, *, classes: int | None = None) -> "nn.Module":
    """A module with fresh weights. It normalises its own input, which is RGB floats in 0..1 by default."""
    from nas.models import build  # needs torch

    return build.build_model(resolve(arch), classes_for(arch, classes))
