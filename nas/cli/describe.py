"""Print an architecture's stages, parameters and multiply-accumulates (MACs)."""

from nas import api
from nas.architecture.value import Architecture
from nas.blocks.registry import STAGE_KEYS
from nas.cli import arguments as flags
from nas.cli.output import Output, paragraphs, table
from nas.common.progress import counted

EXAMPLE = "nas describe run/family/M.json"


ARGUMENTS = {"arch": flags.ARCH, "classes": flags.CLASSES, "resolution": flags.RESOLUTION}


def execute(values: flags.Values) -> Output:
    found = api.describe(**values)
    spec = found.spec
    stages = _stage_table(spec) if isinstance(spec, Architecture) else None
    classes = counted(found.classes, "class", "classes")
    totals = f"{found.params:,} parameters with {classes}; {found.macs:,} MACs at {spec.input.resolution.text} px"
    return Output(found.as_json(), paragraphs(spec.name, stages, totals))


def _stage_table(spec: Architecture) -> str:
    extra_keys = list(dict.fromkeys(key for stage in spec.stages for key in dict(stage.extra)))
    if any(stage.has_inner_widths for stage in spec.stages):
        extra_keys.append("inner")
    keys = (*STAGE_KEYS, *extra_keys)
    blank = [None] * len(extra_keys)
    stem = spec.ends.stem
    rows: list[tuple[object, ...]] = [
        ("stem", spec.stem.kind, stem.kernel, None, stem.stride, stem.channels, 1, None, stem.activation, *blank)
    ]
    rows += [(number, *map(stage.text, keys)) for number, stage in enumerate(spec.stages, 1)]
    if spec.head:
        rows.append(("head", "conv", 1, None, 1, spec.head, 1, None, spec.head_activation, *blank))
    if spec.hidden:
        rows.append(("hidden", "linear", 1, None, 1, spec.hidden, 1, None, spec.head_activation, *blank))
    return table(("stage", *keys), rows, (0, 1))
