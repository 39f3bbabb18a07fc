"""Timing pieces of a network on their own: forward and backward, without the optimizer."""

import torch
from torch import Tensor, nn

from nas.device.runtime import Runtime
from nas.models.build import Classifier
from nas.timing.timer import warm_up
from nas.training.step.compiling import compiled
from nas.training.step.graph import GraphedStep


class LayerBenchmark:
    """Calling it runs the module forward and backward on a fixed input. It is warm once built."""

    def __init__(self, module: nn.Module, example: Tensor, runtime: Runtime, is_first: bool = False) -> None:
        self._module, self._runtime = module.train(), runtime
        self._forward = compiled(module) if runtime.mode == "compile" else module
        self._input = example.detach().requires_grad_(not is_first)
        self._gradient: Tensor | None = None
        self._graph = GraphedStep(runtime)
        warm_up(self, runtime)

    def __call__(self) -> None:
        self._graph.run(self._run)

    def _run(self) -> None:
        self._module.zero_grad()
        self._input.grad = None
        with self._runtime.autocast():
            output = self._forward(self._input)
        if self._gradient is None:
            self._gradient = torch.randn_like(output)
        output.backward(self._gradient)


def benchmarks_by_stage(model: Classifier, pictures: Tensor, runtime: Runtime) -> dict[str, LayerBenchmark]:
    """The stem, each stage and the head; for other models, their top-level modules that have weights."""
    modules: dict[nn.Module, str] = {}
    for name, child in model.network.named_children():
        if name in ("stages", "blocks"):
            modules |= {stage: f"stage {number}" for number, stage in enumerate(child.children(), 1)}
        elif next(child.parameters(), None) is not None:
            modules[child] = name
    inputs: dict[nn.Module, Tensor] = {}

    def remember(module: nn.Module, arguments: tuple[Tensor, ...], output: object) -> None:
        if len(arguments) == 1 and isinstance(output, Tensor):
            inputs[module] = arguments[0].clone()

    hooks = [module.register_forward_hook(remember) for module in modules]
    with torch.no_grad(), runtime.autocast():
        model(pictures.float() / 255)
    for hook in hooks:
        hook.remove()
    return {
        modules[m]: LayerBenchmark(m, example, runtime, place == 0) for place, (m, example) in enumerate(inputs.items())
    }
