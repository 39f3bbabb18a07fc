"""The models that a training draws on: --init, a donor and a teacher."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

from torch import nn

from nas.api.models import TrainedModel, load_model
from nas.api.resolving import Arch, resolve
from nas.architecture.specs import ModelSpec, is_pretrained, is_timm
from nas.common.errors import require
from nas.common.files import PathLike
from nas.common.progress import log
from nas.common.units import is_none
from nas.data.catalog import Catalog
from nas.models import hub
from nas.models.build import Classifier, pretrained_timm, timm_spec
from nas.runs.model_record import ModelRecord
from nas.training.config import TrainOptions
from nas.training.initialisation import refuse_dropped_classes
from nas.training.setup import Origins
from nas.transfer.donor import Donor, load_donor


@dataclass(frozen=True, kw_only=True)
class Start:
    """What ARCH and the flags name, before any picture is read."""

    spec: ModelSpec
    init: Any  # a model folder, timm:NAME, an nn.Module or None
    teacher: Any  # likewise
    donor: Donor | None

    @property
    def has_weights(self) -> bool:
        return self.init is not None or self.donor is not None

    def require_reachable(self) -> None:
        """Refuses a timm model whose weights cannot be had."""
        for model in (self.init, self.teacher):
            if is_timm(model):
                hub.require_reachable(timm_spec(model).timm_name)

    def trained_models(self) -> dict[str, TrainedModel]:
        """Those that are model folders, by their role."""
        roles: dict[str, Any] = {"init": self.init, "teacher": self.teacher, "donor": self.donor and self.donor.name}
        return {role: load_model(model) for role, model in roles.items() if ModelRecord.is_in(model)}


def start_for(arch: Arch, options: TrainOptions, folder: Path) -> Start:
    spec = resolve(arch)
    donor = _donor_for(arch, options)
    init = _init_for(arch, options, folder, donor)
    return Start(spec=spec, init=init, teacher=options.teacher, donor=donor)


def origins_for(
    start: Start, trained: Mapping[str, TrainedModel], catalog: Catalog, classes: list[str], may_drop_classes: bool
) -> Origins:
    """`trained` is from Start.trained_models(), and `classes` are those of the new pictures."""
    known_classes: list[str] = []
    if "init" in trained and trained["init"].record.data.task == catalog.task:
        known_classes = trained["init"].record.classes
        if not may_drop_classes:
            refuse_dropped_classes(known_classes, classes)
    return Origins(
        pretrained=None if start.init is None else cache(partial(_load_pretrained, start.init)),
        known_classes=known_classes,
        donor=start.donor,
        models=list(trained.values()),
    )


def name_of(model: PathLike | nn.Module | None) -> str | None:
    if isinstance(model, nn.Module):
        return f"<{type(model).__name__}>"
    return os.fspath(model) if model else None


def _init_for(arch: Arch, options: TrainOptions, folder: Path, donor: Donor | None) -> Any:
    """--init. An ARCH is its own under a fine-tuning recipe, and so is a timm name with a pretrained tag."""
    if options.init is not None:
        return options.init
    name = resolve(arch).name
    if options.recipe in ("finetune", "prune") and donor is None:
        if isinstance(arch, nn.Module) or ModelRecord.is_in(arch):
            return arch
        require(is_timm(name), f"--recipe {options.recipe} needs weights to start from. Pass --init MODEL or timm:NAME")
        return name
    if not (is_timm(name) and "." in name):
        return None
    if ModelRecord.is_in(folder) and ModelRecord.load(folder).init is None:
        log.warning("%s began from random weights, not those of %s, and goes on from there", folder, name)
        return None
    return name


def _donor_for(arch: Arch, options: TrainOptions) -> Donor | None:
    """--donor. A network from a search with a donor takes that one, since the search ranked it with those weights."""
    donor = options.donor
    if donor is None and options.init is None:
        donor = getattr(resolve(arch), "donor", None)
        require(
            donor is None or is_pretrained(donor),
            f"its search used your own {donor} as donor. Pass that again, or none",
        )
    require(options.init is None or donor is None or is_none(donor), "give --init or --donor, not both")
    return load_model(donor).as_donor(os.fspath(donor)) if ModelRecord.is_in(donor) else load_donor(donor)


def _load_pretrained(init: Any) -> Classifier:
    if isinstance(init, nn.Module):
        return Classifier(init)
    if is_timm(init):
        return pretrained_timm(init)
    require(ModelRecord.is_in(init), f"--init {init} is neither a folder that `nas train` wrote nor timm:NAME")
    return load_model(init).module(calibrated=False)
