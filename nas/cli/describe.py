"""Print an architecture's stages, parameters and multiply-accumulates (MACs)."""

from nas import api
from nas.architecture.value import Architecture, Stage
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
        stem = spec.ends.stem
        rows = [
            ("stem", spec.stem.kind, stem.kernel, None, stem.stride, stem.channels, 1, None, stem.activation, None),
            *(
                (number, *(getattr(stage, key) for key in STAGE_KEYS), _extra(stage))
                for number, stage in enumerate(spec.stages, 1)
            ),
            *[("head", "conv", 1, None, 1, spec.head, 1, None, spec.head_activation, None)] * bool(spec.head),
            *[("hidden", "linear", 1, None, 1, spec.hidden, 1, None, spec.head_activation, None)] * bool(spec.hidden),
        ]
        stages = table(("stage", *STAGE_KEYS, "extra"), rows, (0, 1))
    size, classes = spec.input.resolution.text, counted(found.classes, "class", "classes")
    totals = f"{found.params:,} parameters with {classes}; {found.macs:,} MACs at {size} px"
    return Output(found.as_json(), paragraphs(spec.name, stages, totals))


def _extra(stage: Stage) -> str | None:
    own = [f"{key}={value}" for key, value in dict(stage.extra).items()]
    return ", ".join(own + [f"blocks differ: {stage}"] * bool(stage.per_block)) or None
