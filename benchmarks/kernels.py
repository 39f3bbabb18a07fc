"""The kernels in one training step of each built-in space's baseline, counted on the tests' simulated card.

A kernel here is an operator that is not a view or a bare allocation, and a real card may split one into several.
`fusable` is how many would go if each batch norm took in its activation, its counter and the residual add after it.
`ratio` is the largest count with RandAugment over the count without.
"""

import sys
from pathlib import Path

import common
import torch

from nas import Workload, load_space
from nas.data.augmentation.augment import Augmentation
from nas.device.runtime import choose_runtime
from nas.timing.steps.benchmark_step import BenchmarkStep

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from simulated_card import simulated_card


def counts(name):
    network = (space := load_space(name)).architecture(space.baseline_picks)
    with simulated_card(80) as card:
        benchmark = BenchmarkStep(
            network, Workload(resolution=network.resolution, batch_size=64, classes=10), choose_runtime()
        )
        found = {}
        for key, magnitude in (("kernels", 0), ("with_randaugment", 10)):
            benchmark.step.reconfigure(Augmentation(size=network.resolution, randaugment=magnitude))
            for _ in range(4):
                card.kernels.clear()
                waits = card.waits
                benchmark()
            found[key], found["waits"] = card.kernels.total(), card.waits - waits
    modules = list(benchmark.model.modules())
    norms = [module for module in modules if isinstance(getattr(module, "bn", None), torch.nn.BatchNorm2d)]
    skips = sum(getattr(module, "has_skip", False) for module in modules)
    return found | {"fusable": sum(1 + 2 * hasattr(layer, "act") for layer in norms) + skips}


arguments = common.parser(__doc__).parse_args()
spaces = {name: counts(name) for name in ("tiny", "small", "efficientnetv2")}
ratio = max(each["with_randaugment"] / each["kernels"] for each in spaces.values())
common.finish(arguments, {"ratio": ratio, **spaces}, "\n".join(f"{name}: {each}" for name, each in spaces.items()))
