"""A space to and from the mapping that its YAML file holds."""

from typing import Any

from nas.architecture.input import RGB, InputSpec
from nas.architecture.value import Stem
from nas.blocks import registry
from nas.blocks.registry import STAGE_KEYS
from nas.common.errors import located, require
from nas.common.files import check_keys, check_version, from_plain, to_plain
from nas.space.space import SearchSpace, StageSpace, read_choices

VERSION = 4  # each version only adds keys, which have defaults
_CONVENTIONS = ("padding", "batch_norm_epsilon")
_OPTIONAL = ("hidden", "head_activation", *_CONVENTIONS, "overall")
_KEYS = ("version", "name", "resolution", "stem", "defaults", "stages", "head", *_OPTIONAL, "baseline", "input")
_FIXED_STAGE_KEYS = ("gate", "ceilings")  # these are not choices


def parse_space(document: object, source: str = "space", name: str = "custom") -> SearchSpace:
    top = check_keys(document, _KEYS, source)
    check_version(top.get("version", VERSION), VERSION, source)
    with located(f"{source}:"):
        for key in ("resolution", "stem", "stages", "head"):
            require(key in top, f"the key {key} is missing")
        require(isinstance(top["stages"], list), "stages must be a list, with a `- ` before each stage")
        baseline = top.get("baseline") or []
        require(isinstance(baseline, list), "baseline must be a list, with an entry for each stage")
        require(isinstance(top.get("overall", {}), dict), "overall must be `key: choices` pairs")
        defaults = _stage_keys(top.get("defaults") or {}, "defaults")
        return SearchSpace(
            name=str(top.get("name", name)),
            resolution=top["resolution"],
            stem=_stem(top["stem"]),
            stages=[_stage(stage, defaults, f"stage {number}") for number, stage in enumerate(top["stages"], 1)],
            head=top["head"],
            **{key: top[key] for key in _OPTIONAL if key in top},
            input=from_plain(InputSpec, top["input"], "input") if "input" in top else RGB,
            baseline=[_known_keys(stage, f"baseline, stage {n}") for n, stage in enumerate(baseline, 1)],
        )


def _stem(given: object) -> Stem:
    keys = check_keys(given, ("channels", "stride", "kind", "activation"), "stem")
    require("channels" in keys, "stem: the key channels is missing")
    with located("stem:"):
        return Stem(**keys)


def _stage(given: object, defaults: dict[str, Any], where: str) -> StageSpace:
    own = _stage_keys(given, where)
    keys = defaults | own
    for key in ("channels", "layers"):
        require(key in keys, f"{where}: the key {key} is missing")
    # A default for one kind of block's own choice applies only to the stages that can be of that kind.
    offered = {key for name in keys.get("block", ()) for key in registry.find(name).choices}
    common = {key: keys.pop(key) for key in (*STAGE_KEYS, *_FIXED_STAGE_KEYS) if key in keys}
    ceilings = common.get("ceilings", [])
    is_listed = isinstance(ceilings, list) and all(isinstance(each, dict) for each in ceilings)
    require(is_listed, f"{where}: ceilings must be a list, with `key: value` pairs for each block")
    with located(f"{where}:"):
        return StageSpace(**common, extra={key: value for key, value in keys.items() if key in own or key in offered})


def _known_keys(given: object, where: str) -> dict[str, Any]:
    return check_keys(given, [*STAGE_KEYS, *registry.extra_keys(), *_FIXED_STAGE_KEYS], where)


def _stage_keys(given: object, where: str) -> dict[str, Any]:
    # The common keys come first, so that an unregistered block is reported before its own keys are.
    with located(f"{where}:"):
        pairs = given.items() if isinstance(given, dict) else ()
        common = {key: read_choices(key, value) for key, value in pairs if key in STAGE_KEYS}
    return _known_keys(given, where) | common


def _stage_document(stage: StageSpace) -> dict[str, Any]:
    document: dict[str, Any] = {key: list(values) for key, values in stage.options().items()}
    document |= {"gate": stage.gate} if stage.gate != StageSpace.gate else {}
    return document | ({"ceilings": list(map(dict, stage.ceilings))} if stage.ceilings else {})


def space_document(space: SearchSpace) -> dict[str, Any]:
    return {
        "version": VERSION,
        "name": space.name,
        "resolution": space.resolution,
        "stem": to_plain(space.stem),
        "stages": list(map(_stage_document, space.stages)),
        "head": space.head,
        "hidden": space.hidden,
        "head_activation": space.head_activation,
        **{key: getattr(space, key) for key in _CONVENTIONS if getattr(space, key) != getattr(SearchSpace, key)},
        "overall": {key: list(values) for key, values in space.overall},
        **({} if space.input.is_square_rgb else {"input": to_plain(space.input)}),
        "baseline": [dict(stage) for stage in space.baseline],
    }
