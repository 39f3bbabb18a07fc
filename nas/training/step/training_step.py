"""The one training step. The timer, the proxies and `train` all run it, so the time scored is the time users get."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.parallel import DistributedDataParallel

from nas.common.progress import log
from nas.data.augmentation.augment import Augmentation, augment, mix, resize
from nas.device.runtime import Runtime
from nas.device.streams import CudaStream
from nas.models.build import at_least_fp32
from nas.models.convolutions import adapt_convolutions
from nas.models.user_module import classifier_of
from nas.tasks import CLASSIFICATION, TASKS
from nas.tasks.task import Task
from nas.training.step.compiling import compiled, disagreement
from nas.training.step.distillation import CachedTeacher, Features, Teacher
from nas.training.step.graph import GraphedStep
from nas.training.step.optimisation import Optimisation, make_optimizer


def prepare_model(model: nn.Module, runtime: Runtime) -> nn.Module:
    model.to(runtime.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    adapt_convolutions(model, runtime.depthwise)
    return model


class TrainingStep:
    """Augment, forward, backward and update, for any module. It never reads a value back from the device."""

    def __init__(
        self,
        model: nn.Module,
        runtime: Runtime,
        optimisation: Optimisation,
        augmentation: Augmentation,
        teacher: Teacher | CachedTeacher | None = None,
        distributed: bool = False,
        stream: CudaStream | None = None,
        task: Task = TASKS[CLASSIFICATION],
    ) -> None:
        self._task = task
        self.model = prepare_model(model, runtime)
        self.optimisation = optimisation
        self.augmentation, self._stream = augmentation, stream
        self._loss_sum = torch.zeros((), device=runtime.device)
        self._steps_summed = 0
        self.optimizer = make_optimizer(model, optimisation, torch.zeros((), device=runtime.device))
        self.scaler = torch.amp.GradScaler(runtime.device.type, 2.0**12, enabled=runtime.precision == "fp16")
        self._shared = DistributedDataParallel(model) if distributed else None
        self._teacher = teacher
        self._features = Features(model) if teacher and teacher.feature_matching and classifier_of(model) else None
        if isinstance(teacher, Teacher):
            prepare_model(teacher.model, runtime).eval()
        self.run_as(runtime)

    def run_as(self, runtime: Runtime) -> None:
        """Go on in this runtime's mode, on the same device and in the same precision."""
        self.runtime = runtime  # as it really runs: it changes if compiling or capturing fails
        forward = self.model if self._shared is None else self._shared
        self._forward = compiled(forward) if runtime.mode == "compile" else forward
        # Ranks that disagreed about falling back would hang, so under torchrun the compiled model is not checked.
        self._must_check_compiled = runtime.mode == "compile" and self._shared is None
        if runtime.cuda_graph and runtime.precision == "fp16" and self.optimisation.optimizer == "rmsprop":
            log.warning("fp16's loss scaling makes RMSProp wait for the device, so the step runs eagerly")
            self._stop_capturing()
        self._graph = GraphedStep(self.runtime, self._stream)

    def __call__(self, pictures: Tensor, labels: Tensor, learning_rate: float) -> None:
        if not self.model.training:
            self.model.train()
        if self._must_check_compiled:
            self._check_compiled(pictures, labels)
        for group in self.optimizer.param_groups:
            group["lr"].fill_(learning_rate * group["factor"])
        self._steps_summed += 1
        self._graph.run(self._run, pictures, labels)
        if self.runtime.cuda_graph and not self._graph.enabled:
            self._stop_capturing()

    def _stop_capturing(self) -> None:
        mode = "eager" if self.runtime.mode == "graph" else self.runtime.mode
        self.runtime = replace(self.runtime, mode=mode, cuda_graph=False)

    def _check_compiled(self, pictures: Tensor, labels: Tensor) -> None:
        self._must_check_compiled = False
        batch = [tensor.tensor_split(self.optimisation.accumulate)[0] for tensor in (pictures, labels)]
        if problem := disagreement(self.model, self._forward, lambda run: self._loss(run, *batch), self.runtime):
            log.warning("torch.compile is not used: %s", problem)
            self._forward = self.model
            self.runtime = replace(self.runtime, mode="graph" if self.runtime.cuda_graph else "eager")
        # The compiler leaves this pass's autograd nodes in reference cycles, and a capture must not reuse them.
        self.runtime.release_memory()

    def reconfigure(self, augmentation: Augmentation) -> None:
        """Call this after changing the model's dropout too: a graph has both frozen into it."""
        self.runtime.synchronize()  # the old graph's memory is about to be freed
        self.augmentation, self._graph = augmentation, GraphedStep(self.runtime, self._stream)
        self.optimizer.zero_grad()
        self.runtime.release_memory()

    def _run(self, pictures: Tensor, labels: Tensor) -> None:
        self.optimizer.zero_grad()
        passes = self.optimisation.accumulate
        for number, part in enumerate(zip(pictures.tensor_split(passes), labels.tensor_split(passes), strict=True), 1):
            with self._shared.no_sync() if self._shared is not None and number < passes else nullcontext():
                loss = self._loss(self._forward, *part) * (len(part[0]) / len(pictures))
                self.scaler.scale(loss).backward()
            self._loss_sum += loss.detach()
        with self.runtime.autocast():  # for Muon's matrix products
            self.scaler.step(self.optimizer)
        self.scaler.update()

    def _loss(self, forward: Callable[[Tensor], Tensor], pictures: Tensor, labels: Tensor) -> Tensor:
        settings, smoothing, teacher = self.augmentation, self.optimisation.label_smoothing, self._teacher
        size, rows = settings.size, labels
        if isinstance(teacher, CachedTeacher):  # the batch came with its pictures' positions
            labels = teacher.labels[rows]
        elif teacher:  # it gets all the detail that the pictures have, and the student a smaller copy of the same view
            size = max(size, min(teacher.resolution, *pictures.shape[2:]))
        images, mixture = augment(pictures, replace(settings, size=size)), None
        if settings.mixup or settings.cutmix:
            images, *mixture = mix(images, labels, settings)
        with self.runtime.autocast():
            logits = at_least_fp32(forward(resize(images, settings.size)))
            taught = teacher.outputs(images, rows) if teacher else None
        # Numeric targets are compared in units of their spread.
        unit = getattr(self.model, "output_factor", None)

        def scaled(values: Tensor) -> Tensor:
            return values if unit is None else values / unit

        def loss_for(targets: Tensor) -> Tensor:
            return self._task.loss(scaled(logits), scaled(targets), smoothing)

        loss = (torch.lerp(loss_for(mixture[0]), loss_for(labels), mixture[1]) if mixture else loss_for(labels)).mean()
        if teacher and taught:
            if teacher.follows_outputs:
                wanted = taught.or_own(taught.logits, logits)
                loss = loss + self._task.distillation_loss(scaled(logits), scaled(wanted), teacher.temperature)
            if self._features:
                own = teacher.compared(self._features.take())
                loss = loss + teacher.feature_matching * F.mse_loss(own, taught.or_own(taught.features, own))
        return loss

    def take_mean_loss(self) -> float:
        """The mean loss since the last reset, which this also does. It waits for the device."""
        mean = self._loss_sum.item() / max(1, self._steps_summed)
        self.forget_loss()
        return mean

    def forget_loss(self) -> None:
        self._loss_sum.zero_()
        self._steps_summed = 0
