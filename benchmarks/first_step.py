"""How long a network that the device has never seen takes over its first training step, with each depthwise kernel.

`ratio` is the median with PyTorch's default kernels over the median with those that stepnas chooses. Each kernel gets
a batch size of its own, so that none profits from what another made cuDNN prepare.
"""

import statistics
import time
from dataclasses import replace

import common
import torch

from nas import load_space
from nas.common.files import to_plain
from nas.data.augmentation.augment import Augmentation
from nas.device.depthwise import GPU_KERNELS
from nas.device.kernel_trial import time_kernels
from nas.device.runtime import DTYPES, choose_runtime
from nas.models.build import build_model
from nas.training.step.optimisation import Optimisation
from nas.training.step.training_step import TrainingStep

parser = common.parser(__doc__)
parser.add_argument("--networks", type=int, default=4)
parser.add_argument("--device", default="auto")
arguments = parser.parse_args()

chosen = choose_runtime(arguments.device, mode="eager")
kernel_times = time_kernels(GPU_KERNELS, chosen.device, DTYPES[chosen.precision]) if chosen.on_gpu else {}
first_ms = {}
for place, kernel in enumerate(dict.fromkeys(["cudnn", chosen.depthwise, *kernel_times])):
    runtime, batch_size, times = replace(chosen, depthwise=kernel), 128 - 8 * place, []
    pictures = torch.zeros(batch_size, 64, 64, 3, dtype=torch.uint8, device=runtime.device).permute(0, 3, 1, 2)
    for network in load_space("small").sample(arguments.networks + 1):
        step = TrainingStep(build_model(network, 10), runtime, Optimisation(), Augmentation(size=64))
        started = time.perf_counter()
        step(pictures, pictures[:, 0, 0, 0].long(), 1e-3)
        runtime.synchronize()
        times.append(1000 * (time.perf_counter() - started))
    first_ms[kernel] = statistics.median(times[1:])  # the very first also loads the libraries

result = {
    "ratio": first_ms["cudnn"] / first_ms[chosen.depthwise],
    "chosen_ms": first_ms[chosen.depthwise],
    "first_step_ms": first_ms,
    "probe": {name: to_plain(times) for name, times in kernel_times.items()},
    "conditions": to_plain(chosen.conditions()),
}
lines = [f"{name}{' (chosen)' * (name == chosen.depthwise)}: {ms:.0f} ms" for name, ms in first_ms.items()]
common.finish(arguments, result, "\n".join(lines))
