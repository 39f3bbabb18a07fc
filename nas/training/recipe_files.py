"""Reading recipe files and resolving their `auto` values."""

import math
from collections import ChainMap
from collections.abc import Mapping
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from nas.architecture.specs import ModelSpec, TimmModel
from nas.architecture.value import Architecture
from nas.common.errors import allowed, require
from nas.common.files import PathLike, check_keys, check_version, from_plain, read_yaml
from nas.common.progress import log
from nas.costs.counts import count
from nas.runs.recipe import Recipe

VERSION = 1
BUILT_IN = ("default", "efficientnetv2", "bag-of-tricks", "finetune", "prune")
_FOLDER = Path(__file__).parent / "recipes"
RECIPE_KEYS = [field.name for field in fields(Recipe)]
_MIN_UPDATES_PER_EPOCH = 8
_SMALL_NETWORK = 3_000_000  # parameters, at most. Muon and RandAugment have been measured only on small networks
# In epochs. RandAugment cannot be faded in, since inverting and equalising have no magnitude.
_LONGEST_WITHOUT_RANDAUGMENT = {"small": 100, "large": 30}
_PEAK_RATES = {"adamw": 0.005, "muon": 0.0125, "sgd": 0.1, "rmsprop": 0.004}  # at 64 pictures an update


def read_recipe(recipe: PathLike, overrides: Mapping[str, Any]) -> ChainMap[str, Any]:
    """Two layers: the user's own values, and under them those of the built-in recipes, which the data may overrule."""
    path = _FOLDER / f"{recipe}.yaml" if recipe in BUILT_IN else Path(recipe).expanduser()
    require(path.is_file(), f"there is no recipe or file named {recipe}. {allowed(recipe, BUILT_IN)}, or a YAML file")
    default, named, own = _layer(read_yaml(_FOLDER / "default.yaml")), _layer(read_yaml(path), path), _layer(overrides)
    if "epochs" in own:
        own.setdefault("min_steps", 0)  # epochs that the user asked for are not raised
    return ChainMap(own, default | named) if recipe in BUILT_IN else ChainMap(named | own, default)


def _layer(values: object, source: object = "--set") -> dict[str, Any]:
    if isinstance(values, Mapping):
        values = {key.lower().replace("-", "_"): value for key, value in values.items()}
    checked = check_keys(values, [*RECIPE_KEYS, "version"], str(source))
    check_version(checked.pop("version", VERSION), VERSION, source)
    return {key: value.strip().lower() if isinstance(value, str) else value for key, value in checked.items()}


def default_epochs(pictures: int) -> int:
    return round(min(100, max(30, 300_000 / pictures)))


def resolve_recipe(
    values: Mapping[str, Any], spec: ModelSpec, pictures: int, on_gpu: bool, processes: int = 1
) -> Recipe:
    """`pictures` is the size of the training split, and `spec` has the resolution that it will be evaluated at."""
    named = {"network": vars(spec.regularisation), "paper": _paper_sizes(spec.resolution)}
    given = {key: named.get(str(value), {}).get(key, value) for key, value in values.items() if value != "auto"}
    has_fixed_size = isinstance(spec, TimmModel) and spec.fixed_size
    is_small = isinstance(spec, Architecture) and count(spec, 1).params <= _SMALL_NETWORK

    def with_auto(epochs: int, plain_epochs: int, update: int, optimizer: str, linear: bool, end_size: int) -> Recipe:
        """`update` is the number of pictures in one update, and `linear` is the key linear_scaling."""
        # Regularisers only slow a short run down: they reach the network's own strengths at 10 × plain_epochs.
        strength = min(1.0, max(0.0, math.log10(epochs / plain_epochs)))
        is_photo = spec.resolution >= 96
        peak = _PEAK_RATES[optimizer] * math.sqrt(min(update, 1024) / 64)
        auto = {
            **{key: round(value * strength, 3) for key, value in vars(spec.regularisation).items()},
            "fit": "crop",
            "flip": True,
            "balanced": False,  # unless the data has given others
            "epochs": epochs,
            "optimizer": optimizer,
            "batch_size": _default_batch_size(pictures, on_gpu),
            "learning_rate": peak * 256 / update if linear else peak,
            "warmup_epochs": min(5.0, epochs / 10),
            # Balanced sampling repeats the rare pictures so often that even a short run would memorise them.
            "shift": 0.125 if strength or given.get("balanced") is True else 0.0,
            # A crop is resampled, so it is blurrier than the pictures that the model will be given.
            "min_area": round(0.8 - 0.55 * strength, 2) if is_photo and strength else 1.0,
            "resizing": "progressive" if is_photo and epochs >= 8 and not has_fixed_size else "fixed",
            "start_size": min(128, max(8, round(end_size / 3))),  # the paper's M and L go from 128 to 380
            "end_size": end_size,
        }
        if epochs <= _LONGEST_WITHOUT_RANDAUGMENT["small" if is_small else "large"]:
            auto["randaugment"] = 0.0
        return from_plain(Recipe, auto | given, "recipe")

    # Resolve twice: first to validate the given values, then to derive the `auto` ones from them.
    # Muon has been measured only on a CPU. It needs a higher rate, so one given alone is taken to be AdamW's.
    optimizer = "muon" if is_small and not on_gpu and "learning_rate" not in given else "adamw"
    first = with_auto(
        default_epochs(pictures), plain_epochs=10, update=64, optimizer=optimizer, linear=True, end_size=spec.resolution
    )
    batch_size, accumulate = _update_cut_to_data(first, pictures, processes)
    update = batch_size * accumulate * processes
    given["epochs"] = max(first.epochs, math.ceil(first.min_steps / max(1, round(pictures / update))))
    recipe = with_auto(
        given["epochs"], first.plain_epochs, update, first.optimizer, first.linear_scaling, first.end_size
    )
    require(recipe.start_size <= recipe.end_size, f"start_size {recipe.start_size} is over end_size {recipe.end_size}")
    require(
        not has_fixed_size or (recipe.resizing, recipe.end_size) == ("fixed", spec.resolution),
        f"{spec.name} takes only {spec.resolution} px. Pass --resizing fixed --set end_size={spec.resolution}",
    )
    if not isinstance(spec, Architecture):
        recipe = replace(recipe, stochastic_depth=0)  # only our own blocks have it
    return replace(
        recipe, batch_size=batch_size, accumulate=accumulate, warmup_epochs=min(recipe.warmup_epochs, recipe.epochs / 4)
    )


def _default_batch_size(pictures: int, on_gpu: bool) -> int:
    if on_gpu and pictures > 20_000:
        return 128
    return 64 if pictures > 1000 else 16


def _update_cut_to_data(recipe: Recipe, pictures: int, processes: int) -> tuple[int, int]:
    """The recipe's `batch_size` and `accumulate`, lowered if there are too few pictures for them."""
    batch_size = min(recipe.batch_size, max(2, pictures // processes))
    accumulate = max(1, min(recipe.accumulate, pictures // (processes * batch_size * _MIN_UPDATES_PER_EPOCH)))
    if (batch_size, accumulate) != (recipe.batch_size, recipe.accumulate):
        log.warning("with %d training pictures, an update is cut to %d × %d of them", pictures, accumulate, batch_size)
    return batch_size, accumulate


def _paper_sizes(resolution: int) -> dict[str, int]:
    """EfficientNetV2's training sizes: from 128 (less for small inputs) to about 80% of the evaluation size."""
    end = 20 * int(0.8 * resolution / 20) if resolution >= 200 else max(8, round(0.8 * resolution))
    return {"start_size": min(128, max(8, round(end * 128 / 300))), "end_size": end}
