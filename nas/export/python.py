"""One readable file that needs only torch: the network's own source, followed by its table."""

import inspect
from pprint import pformat

from nas.architecture.specs import ResNet
from nas.architecture.value import Architecture
from nas.errors import UserError
from nas.export.source import Source
from nas.models import efficientnet, resnet
from nas.models.build import constructor_arguments

_ENDING = '''

NAME = {name!r}
RESOLUTION = {resolution}
{constants}

class Model({base}):
    """Takes RGB floats in 0..1, NCHW, and returns logits."""

    def forward(self, x: Tensor) -> Tensor:
        mean = x.new_tensor({mean}).view(3, 1, 1)
        std = x.new_tensor({std}).view(3, 1, 1)
        return super().forward((x - mean) / std)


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
    """Users' text enters only through repr(), so it stays text."""
    spec, strengths, (mean, std) = source.spec, source.spec.regularisation, source.model.normalisation
    constants = f"FIT = {source.fit!r}  # how a picture is brought to that size\n"
    constants += f"CLASSES = {pformat(list(source.class_names), compact=True)}\n" if source.is_trained else ""
    if isinstance(spec, Architecture):
        stem, stages, head = constructor_arguments(spec)
        rows = "".join(f"    {stage!r},\n" for stage in stages)
        constants += f"STAGES = [\n    # block, kernel, expansion, stride, channels, layers, se\n{rows}]\n"
        code, base = inspect.getsource(efficientnet), "EfficientNet"
        arguments = f"{stem}, STAGES, {head}, num_classes, {strengths.dropout}, {strengths.stochastic_depth}"
    elif isinstance(spec, ResNet):
        code, base = inspect.getsource(resnet), "ResNet"
        arguments = f"{spec.depth}, {spec.variant!r}, num_classes, {strengths.dropout}"
    else:
        raise UserError(f"{spec.name} is timm's, so it cannot be written with torch alone. Use --format timm or onnx")
    heading = '"""A network exported by stepnas. It needs only torch: see build_model at the end."""\n'
    return (
        heading
        + code.split("\n", 1)[1]
        + _ENDING.format(
            name=spec.name,
            resolution=spec.resolution,
            constants=constants,
            base=base,
            mean=mean,
            std=std,
            classes=source.classes,
            arguments=arguments,
        )
    )
