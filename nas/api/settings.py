"""Gathering a workflow's settings from a config file, option objects and keywords."""

from collections.abc import Iterable, Mapping
from typing import Any

from nas.common import units
from nas.common.config import read_config
from nas.common.errors import require
from nas.common.files import PathLike, check_keys
from nas.common.options import Options, parsed
from nas.data.options import DataOptions
from nas.data.pictures.pixels import FRAMINGS
from nas.timing.serving import ServingOptions

_RUNTIMES = ("torch", "onnxruntime", "litert")


def gather(
    kind: type[Options],
    config: PathLike | None,
    objects: Iterable[Options | None],
    keywords: Mapping[str, Any],
    positional: Mapping[str, Any],
    other_keys: Iterable[str] = (),
) -> dict[str, Any]:
    """Keywords take precedence over option objects, and those over the file."""
    settings = read_config(config, (kind, DataOptions), [*positional, *other_keys])
    check_keys(dict(keywords), [*kind.declared(), *DataOptions.declared(), *other_keys], "the options")
    for layer in (*(each.given() for each in objects if each), keywords, positional):
        settings |= {name: value for name, value in layer.items() if value is not None}
    for name in positional:
        require(settings.get(name) is not None, f"give {name.upper()}, or a --config file that has the key {name}")
    return settings


def data_options(reading: DataOptions | None, keywords: Mapping[str, Any]) -> DataOptions:
    return DataOptions.merged(gather(DataOptions, None, [reading], keywords, {}))


def serving_options(keywords: Mapping[str, Any]) -> ServingOptions:
    return ServingOptions.merged(check_keys(dict(keywords), ServingOptions.declared(), "the options"))


def serving_in(runtime: str, provider: str | None, threads: int | None) -> ServingOptions:
    """With nothing given in it if training steps are to be timed."""
    runtime = parsed("--runtime", units.one_of(_RUNTIMES), runtime)
    return ServingOptions(runtime=None if runtime == "torch" else runtime, provider=provider, threads=threads)


def size_and_framing(resolution: int | str | None, fit: str | None) -> tuple[int | None, str | None]:
    return parsed("--resolution", units.resolution, resolution), parsed("--fit", units.one_of(FRAMINGS), fit)
