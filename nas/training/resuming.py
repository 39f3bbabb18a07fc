"""Keeping a resumed training the same as the one that began."""

import shlex
from collections import ChainMap
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import nas
from nas.architecture.value import Architecture
from nas.runs.folders import changes, refuse_changes
from nas.runs.model_record import ModelRecord
from nas.training.config import TrainOptions


def recipe_of_resumed(before: ModelRecord, values: ChainMap[str, Any], keys: Mapping[str, Any]) -> ChainMap[str, Any]:
    """If another release began it, the defaults may have changed since, so it keeps the recipe that it recorded."""
    if before.history and before.conditions.versions["stepnas"] != nas.__version__:
        return ChainMap({**vars(before.recipe), **keys})
    return values


def check_flags_of_resumed(before: ModelRecord, options: TrainOptions, keys: Mapping[str, Any], folder: Path) -> None:
    """What can be checked before any picture is read. `keys` are the recipe's, as the user gave them."""
    now = {"seed": options.seed, "init": options.init, "teacher": options.teacher}
    # Text is yet to be read, and the batch and the warm-up are yet to be cut to the data.
    unsettled = ("batch_size", "accumulate", "warmup_epochs", "stochastic_depth", "epochs")
    now |= {key: value for key, value in keys.items() if not isinstance(value, str) and key not in unsettled}
    if not before.finished and isinstance(keys.get("epochs"), int) and not keys.get("min_steps"):
        now["epochs"] = keys["epochs"]
    refuse_changes(folder, changes(vars(before) | vars(before.recipe), now))
    if options.resolution:
        refuse_changes(folder, changes({"resolution": before.spec.resolution}, {"resolution": int(options.resolution)}))


def check_resumed(before: ModelRecord, now: ModelRecord, folder: Path) -> None:
    def settings(record: ModelRecord) -> Mapping[str, object]:
        spec = record.first_spec
        return {
            "the limits": record.pruning and record.pruning.limits,
            "the network": spec.id if isinstance(spec, Architecture) else spec.name,
            "the module": getattr(spec, "module_digest", None),
            "donor": record.inheritance and record.inheritance.donor,
            "resolution": spec.input.resolution.text,
            **{name: getattr(record, name) for name in ("seed", "init", "teacher", "unlabelled", "processes")},
            **vars(record.recipe),
        }

    if before.finished and before.recipe.epochs != now.recipe.epochs:
        advice = f"Its schedule has ended. To train on, add --init {shlex.quote(str(folder))} and another --out"
        refuse_changes(folder, changes({"epochs": before.recipe.epochs}, {"epochs": now.recipe.epochs}), advice)
    refuse_changes(folder, now.data.changes_from(before.data) + changes(settings(before), settings(now)))
