"""Export as one Python file that needs only torch: the network's source, then its table of stages."""

from itertools import groupby
from pprint import pformat

from nas.architecture.specs import ResNet
from nas.architecture.value import Architecture
from nas.blocks import registry
from nas.blocks.block import without_defaults
from nas.common.errors import UserError
from nas.common.files import to_plain
from nas.data.pictures.pixels import RESIZE_FILTER
from nas.export.definitions import standalone_source
from nas.export.source import Source
from nas.models import resnet
from nas.models.network import Network

_HEADING = '''"""A network exported by stepnas. It needs only torch: see build_model at the end."""

from __future__ import annotations

'''
_ENDING = '''

NAME = {name!r}
RESOLUTION = {resolution}
INPUT_SIZE = {shape}
{constants}

class Model({base}):
    """Takes {input}, NCHW, and returns logits or numeric targets."""

    def forward(self, x: Tensor) -> Tensor:
        mean = x.new_tensor({mean}).view(-1, 1, 1)
        std = x.new_tensor({std}).view(-1, 1, 1)
        return super().forward((x - mean) / std){offset}


def build_model(num_classes: int = {classes}, weights=None) -> Model:
    """`weights` is the path of a .safetensors file from stepnas. Reading one needs the safetensors package."""
    model = Model({arguments})
    if weights is not None:
        from safetensors.torch import load_file

        model.load_state_dict(load_file(weights))
        model.eval()
    return model
'''


def python_source(source: Source) -> str:
    """User-supplied strings go through repr(), so they cannot inject code."""
    spec = source.spec
    strengths = spec.regularisation
    mean, std = source.model.normalisation
    constants = f"FIT = {source.framing!r}  # how a picture is brought to that size\n"
    constants += f"RESIZE_FILTER = {RESIZE_FILTER!r}  # as Pillow does it, which antialiases\n"
    constants += f"VALUE_RANGE = {spec.input.value_range}\n"
    constants += f"CLASSES = {pformat(list(source.class_names), compact=True)}\n" if source.is_trained else ""
    constants += f"TASK = {source.task!r}\nPIXELS = {to_plain(source.pixel_format)}  # bands count from 0\n"
    if source.inheritance:
        constants += f"DONOR = {(source.inheritance.donor, source.inheritance.licence)!r}  # and its licence\n"
    if isinstance(spec, Architecture):
        code, table = _code_and_table(spec)
        constants += table
        base = "Network"
        arguments = f"ENDS, STAGES, build_block, num_classes, {strengths.dropout}, {strengths.stochastic_depth}"
    elif isinstance(spec, ResNet):
        code = standalone_source([resnet.ResNet])
        base = "ResNet"
        arguments = (
            f"{spec.depth}, {spec.variant!r}, num_classes, {strengths.dropout}, in_channels={spec.input.channels}"
        )
    else:
        raise UserError(f"{spec.name} is not defined by stepnas, so it has no Python export. Use --format onnx")
    return (
        _HEADING
        + code
        + _ENDING.format(
            name=spec.name,
            resolution=spec.resolution,
            input=spec.input,
            shape=spec.input.shape,
            constants=constants,
            base=base,
            mean=mean,
            offset=f" + x.new_tensor({source.output_offset}, dtype=float)" if source.output_offset else "",
            std=std,
            classes=source.classes,
            arguments=arguments,
        )
    )


def _code_and_table(architecture: Architecture) -> tuple[str, str]:
    builders = {stage.block: registry.find(stage.block).python() for stage in architecture.stages}
    table = f"ENDS = {architecture.ends!r}\n"
    table += "STAGES = [\n    # kind, kernel, expansion, stride, in_channels, channels, se, size\n"
    for blocks in architecture.blocks_by_stage():
        runs = [f"{len(list(run))} * [Block{tuple(without_defaults(block))!r}]" for block, run in groupby(blocks)]
        table += f"    {' + '.join(runs)},\n"
    table += "]\n\n\ndef build_block(block: Block) -> nn.Module:\n"
    table += "".join(f"    if block.kind == {name!r}:\n        return {code}\n" for name, (code, _) in builders.items())
    table += "    raise ValueError(block.kind)\n"
    return standalone_source([Network, *(thing for _, used in builders.values() for thing in used)]), table
