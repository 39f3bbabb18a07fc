"""One readable file that needs only torch: the network's own source, followed by its table."""

import inspect
from collections.abc import Sequence

from nas.architecture.specs import ModelSpec, ResNet
from nas.architecture.value import Architecture
from nas.errors import UserError
from nas.models import efficientnet, resnet
from nas.models.build import IMAGENET_MEAN, IMAGENET_STD, constructor_arguments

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


def build_model(num_classes: int = {classes}) -> Model:
    return Model({arguments})
'''


def python_source(spec: ModelSpec, classes: int, class_names: Sequence[str] = (), fit: str | None = None) -> str:
    """Users' text enters only through repr(), so it stays text."""
    strengths = spec.regularisation
    constants = (
        f"FIT = {fit!r}  # how a picture is brought to that size\nCLASSES = {list(class_names)!r}\n" if fit else ""
    )
    if isinstance(spec, Architecture):
        stem, stages, head = constructor_arguments(spec)
        rows = "".join(f"    {stage!r},\n" for stage in stages)
        constants += f"STAGES = [\n    # block, kernel, expansion, stride, channels, layers, se\n{rows}]\n"
        source, base = inspect.getsource(efficientnet), "EfficientNet"
        arguments = f"{stem}, STAGES, {head}, num_classes, {strengths.dropout}, {strengths.stochastic_depth}"
    elif isinstance(spec, ResNet):
        source, base = inspect.getsource(resnet), "ResNet"
        arguments = f"{spec.depth}, {spec.variant!r}, num_classes, {strengths.dropout}"
    else:
        raise UserError(f"{spec.name} is timm's, so it cannot be written with torch alone. Use --format timm or onnx")
    heading = '"""A network exported by stepnas. It needs only torch: see build_model at the end."""\n'
    return (
        heading
        + source.split("\n", 1)[1]
        + _ENDING.format(
            name=spec.name,
            resolution=spec.resolution,
            constants=constants,
            base=base,
            mean=IMAGENET_MEAN,
            std=IMAGENET_STD,
            classes=classes,
            arguments=arguments,
        )
    )
