"""A space to and from the mapping that its YAML file holds."""

from typing import Any

from nas.architecture.value import Stem
from nas.architecture.vocabulary import STAGE_KEYS
from nas.errors import UserError, require
from nas.files import check_keys, check_version
from nas.space.space import SearchSpace, StageSpace, read_choices

VERSION = 1
_KEYS = ("version", "name", "resolution", "stem", "defaults", "stages", "head", "baseline")


def parse_space(document: object, source: str = "space", name: str = "custom") -> SearchSpace:
    top = check_keys(document, _KEYS, source)
    check_version(top.get("version", VERSION), VERSION, source)
    try:
        for key in ("resolution", "stem", "stages", "head"):
            require(key in top, f"the key {key} is missing")
        require(isinstance(top["stages"], list), "stages must be a list, with a `- ` before each stage")
        baseline = top.get("baseline") or []
        require(isinstance(baseline, list), "baseline must be a list, with an entry for each stage")
        defaults = _stage_keys(top.get("defaults") or {}, "defaults")
        return SearchSpace(
            name=str(top.get("name", name)),
            resolution=top["resolution"],
            stem=_stem(top["stem"]),
            stages=[_stage(stage, defaults, f"stage {number}") for number, stage in enumerate(top["stages"], 1)],
            head=top["head"],
            baseline=[check_keys(stage, STAGE_KEYS, f"baseline, stage {n}") for n, stage in enumerate(baseline, 1)],
        )
    except UserError as error:
        raise UserError(f"{source}: {error}") from None


def _stem(given: object) -> Stem:
    keys = check_keys(given, ("channels", "stride"), "stem")
    require("channels" in keys, "stem: the key channels is missing")
    try:
        return Stem(**keys)
    except UserError as error:
        raise UserError(f"stem: {error}") from None


def _stage(given: object, defaults: dict[str, Any], where: str) -> StageSpace:
    keys = defaults | _stage_keys(given, where)
    for key in ("channels", "layers"):
        require(key in keys, f"{where}: the key {key} is missing")
    return StageSpace(**keys)


def _stage_keys(given: object, where: str) -> dict[str, Any]:
    keys = check_keys(given, STAGE_KEYS, where)
    try:
        return {key: read_choices(key, value) for key, value in keys.items()}
    except UserError as error:
        raise UserError(f"{where}: {error}") from None


def space_document(space: SearchSpace) -> dict[str, Any]:
    return {
        "version": VERSION,
        "name": space.name,
        "resolution": space.resolution,
        "stem": {"channels": space.stem.channels, "stride": space.stem.stride},
        "stages": [{key: list(values) for key, values in stage.options().items()} for stage in space.stages],
        "head": space.head,
        "baseline": [dict(stage) for stage in space.baseline],
    }
