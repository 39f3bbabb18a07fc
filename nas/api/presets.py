"""Named sets of search options. Whatever the user also gives takes precedence."""

from dataclasses import replace

from nas.api.planning import SearchOptions
from nas.data.options import DataOptions
from nas.errors import allowed, require

PRESETS = ("paper",)
_ALL_PICTURES = 10**12


def apply_preset(
    preset: str, options: SearchOptions, reading: DataOptions, trials: int | None
) -> tuple[SearchOptions, DataOptions, int]:
    """`paper`: EfficientNetV2's space, with 1,000 trials of 10 epochs on all the data and 2% held out."""
    require(preset in PRESETS, f"--preset {preset} is unknown. {allowed(preset, PRESETS)}")
    paper = {"space": "efficientnetv2", "subset": _ALL_PICTURES, "early_stopping": False}
    paper |= {} if options.proxy_steps else {"proxy_epochs": 10}
    unset = {name: value for name, value in paper.items() if getattr(options, name) is None}
    return replace(options, **unset), replace(reading, validation=reading.validation or 0.02), trials or 1000  # type: ignore[arg-type]
