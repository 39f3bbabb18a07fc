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
    spec, stages = found.spec, None
    if isinstance(spec, Architecture):
        stem, own = spec.ends.stem, list(dict.fromkeys(key for stage in spec.stages for key in dict(stage.extra)))
        own += ["inner"] if any(stage.has_inner_widths for stage in spec.stages) else []
        blank, activation = [None] * len(own), spec.head_activation
        rows = [
            ("stem", spec.stem.kind, stem.kernel, None, stem.stride, stem.channels, 1, None, stem.activation, *blank),
            *(
                (
                    n,
                    *map(stage.text, STAGE_KEYS),
                    *map(stage.text, own),
                )
                for n, stage in enumerate(spec.stages, 1)
            ),
            *[("head", "conv", 1, None, 1, spec.head, 1, None, activation, *blank)] * bool(spec.head),
            *[("hidden", "linear", 1, None, 1, spec.hidden, 1, None, activation, *blank)] * bool(spec.hidden),
        ]
        stages = table(("stage", *STAGE_KEYS, *own), rows, (0, 1))
    size, classes = spec.input.resolution.text, counted(found.classes, "class", "classes")
    totals = f"{found.params:,} parameters with {classes}; {found.macs:,} MACs at {size} px"
    return Output(found.as_json(), paragraphs(spec.name, stages, totals))
