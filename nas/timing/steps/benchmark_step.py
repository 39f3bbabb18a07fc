"""A disposable network on random pictures, ready to be timed."""

import torch

from nas.architecture.specs import ModelSpec
from nas.data.augmentation.augment import Augmentation
from nas.device.runtime import Runtime
from nas.models.build import build_model
from nas.runs.conditions import Workload
from nas.timing.timer import warm_up
from nas.training.step.memory import passes_for, peak_cpu_bytes
from nas.training.step.optimisation import Optimisation
from nas.training.step.training_step import TrainingStep

# Small enough that the one batch is never memorised: vanishing gradients turn denormal and slow a CPU down.
_LEARNING_RATE = 1e-6


class BenchmarkStep:
    """A call runs one training step, with AdamW, shifts and flips. It is warm once built."""

    def __init__(
        self,
        spec: ModelSpec,
        workload: Workload,
        runtime: Runtime,
        memory_share: float | None = None,
    ) -> None:
        """With a share of the GPU's memory, the batch is split as far as it must be to stay within that."""
        input, count = spec.input.resized(workload.resolution), workload.batch_size
        passes = passes_for(spec, workload, runtime, memory_share)
        held_before = torch.cuda.memory_allocated() if runtime.on_gpu else 0
        with runtime.seeded(0):
            self.model = model = build_model(spec, workload.classes, zero_gamma=False)
            self.step = TrainingStep(
                model, runtime, Optimisation(accumulate=passes), Augmentation(size=workload.resolution)
            )
            pictures = torch.randint(256, (count, *input.stored_shape), dtype=torch.uint8, device=runtime.device)
            self.pictures = pictures.permute(0, 3, 1, 2)
            self.labels = torch.randint(workload.classes, (count,), device=runtime.device)
        if runtime.on_gpu:
            torch.cuda.reset_peak_memory_stats()
        warm_up(self, runtime)
        self._gpu_peak = torch.cuda.max_memory_allocated() - held_before if runtime.on_gpu else None

    def peak_bytes(self) -> int | None:
        if self.step.runtime.device.type != "cpu" or self.step.runtime.mode == "compile":
            return self._gpu_peak
        moments = (tensor for state in self.step.optimizer.state.values() for tensor in state.values())
        return peak_cpu_bytes(self, [*self.model.parameters(), *moments])

    def __call__(self) -> None:
        self.step(self.pictures, self.labels, _LEARNING_RATE)
