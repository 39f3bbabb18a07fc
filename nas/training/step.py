"""The one training step. The timer, the proxies and `train` all run it, so the time scored is the time users get."""

from contextlib import nullcontext

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from nas.data.augment import Augmentation, augment, mix
from nas.device.runtime import Runtime
from nas.models.depthwise import speed_up_depthwise
from nas.models.strided import guard_strided
from nas.progress import log
from nas.training.graph import CaptureError, GraphedStep
from nas.training.losses import Teacher, distillation_loss, mixed_loss, smoothed_loss
from nas.training.optimisation import Optimisation, make_optimizer


def place(model: nn.Module, runtime: Runtime) -> nn.Module:
    model.to(runtime.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    if not runtime.on_gpu and runtime.mode != "compile" and torch.backends.mkldnn.is_available():
        speed_up_depthwise(model)
    if not runtime.on_gpu:
        guard_strided(model)
    return model


class TrainingStep:
    """Augment, forward, backward and update, for any module. It never reads a value back from the device."""

    def __init__(
        self,
        model: nn.Module,
        runtime: Runtime,
        optimisation: Optimisation,
        augmentation: Augmentation,
        teacher: Teacher | None = None,
        distributed: bool = False,
    ) -> None:
        self.model = place(model, runtime)
        self.runtime = runtime
        self.mode = runtime.mode  # turns to eager if a capture fails
        self.optimisation = optimisation
        self.augmentation = augmentation
        self._learning_rate = torch.zeros((), device=runtime.device)
        self._loss_sum = torch.zeros((), device=runtime.device)
        self._steps_summed = 0
        self.optimizer = make_optimizer(model, optimisation, self._learning_rate)
        self.scaler = torch.amp.GradScaler(runtime.device.type, 2.0**12, enabled=runtime.precision == "fp16")
        self._shared = DistributedDataParallel(model) if distributed else None
        forward = model if self._shared is None else self._shared
        self._forward = torch.compile(forward, dynamic=False) if self.mode == "compile" else forward
        self._graph = GraphedStep()
        self._teacher = teacher
        if teacher:
            place(teacher.model, runtime).eval()
        if self.mode == "graph" and runtime.precision == "fp16" and optimisation.optimizer == "rmsprop":
            log.warning("fp16's loss scaling makes RMSProp wait for the device, so the step runs eagerly")
            self.mode = "eager"

    def __call__(self, pictures: Tensor, labels: Tensor, learning_rate: float) -> None:
        if not self.model.training:
            self.model.train()
        self._learning_rate.fill_(learning_rate)
        self._steps_summed += 1
        if self.mode == "graph":
            try:
                return self._graph.run(self._run, pictures, labels)
            except CaptureError as error:
                log.warning("the step could not be captured as a CUDA graph (%s), so it runs eagerly", error)
                self.mode = "eager"
        return self._run(pictures, labels)

    def reconfigure(self, augmentation: Augmentation) -> None:
        """Call this after changing the model's dropout too: a graph has both frozen into it."""
        self.augmentation, self._graph = augmentation, GraphedStep()
        self.optimizer.zero_grad()
        self.runtime.release_memory()

    def _run(self, pictures: Tensor, labels: Tensor) -> None:
        self.optimizer.zero_grad()
        passes = self.optimisation.accumulate
        for number, part in enumerate(zip(pictures.chunk(passes), labels.chunk(passes), strict=True), 1):
            with self._shared.no_sync() if self._shared is not None and number < passes else nullcontext():
                loss = self._loss(*part) / passes
                self.scaler.scale(loss).backward()
            self._loss_sum += loss.detach()
        self.scaler.step(self.optimizer)
        self.scaler.update()

    def _loss(self, pictures: Tensor, labels: Tensor) -> Tensor:
        settings, smoothing = self.augmentation, self.optimisation.label_smoothing
        images, mixture = augment(pictures, settings), None
        if settings.mixup or settings.cutmix:
            images, *mixture = mix(images, labels, settings)
        with self.runtime.autocast():
            logits = self._forward(images).float()
            taught = self._teacher.logits(images) if self._teacher else None
        losses = (
            mixed_loss(logits, labels, mixture[0], mixture[1], smoothing)
            if mixture
            else smoothed_loss(logits, labels, smoothing)
        )
        if self._teacher and taught is not None:
            return losses.mean() + distillation_loss(logits, taught, self._teacher.temperature)
        return losses.mean()

    def take_mean_loss(self) -> float:
        """Over the steps since it was last taken. This waits for the device."""
        mean = self._loss_sum.item() / max(1, self._steps_summed)
        self.forget_loss()
        return mean

    def forget_loss(self) -> None:
        self._loss_sum.zero_()
        self._steps_summed = 0
