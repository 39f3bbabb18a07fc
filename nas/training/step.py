"""The one training step. The timer, the proxies and `train` all run it, so the time scored is the time users get."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from nas.data.augment import Augmentation, augment
from nas.device.runtime import Runtime
from nas.models.depthwise import speed_up_depthwise
from nas.progress import log
from nas.training.graph import CaptureError, GraphedStep
from nas.training.optimisation import Optimisation, make_optimizer


def place(model: nn.Module, runtime: Runtime) -> nn.Module:
    model.to(runtime.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    if not runtime.on_gpu and runtime.mode != "compile" and torch.backends.mkldnn.is_available():
        speed_up_depthwise(model)
    return model


class TrainingStep:
    """Augment, forward, backward and update, for any module. It never reads a value back from the device."""

    def __init__(
        self, model: nn.Module, runtime: Runtime, optimisation: Optimisation, augmentation: Augmentation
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
        self._forward = torch.compile(model, dynamic=False) if self.mode == "compile" else model
        self._graph = GraphedStep()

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

    def _run(self, pictures: Tensor, labels: Tensor) -> None:
        self.optimizer.zero_grad()
        images = augment(pictures, self.augmentation)
        with self.runtime.autocast():
            logits = self._forward(images)
        loss = F.cross_entropy(logits.float(), labels, label_smoothing=self.optimisation.label_smoothing)
        self.scaler.scale(loss).backward()
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self._loss_sum += loss.detach()

    def take_mean_loss(self) -> float:
        """Over the steps since it was last taken. This waits for the device."""
        mean = self._loss_sum.item() / max(1, self._steps_summed)
        self.forget_loss()
        return mean

    def forget_loss(self) -> None:
        self._loss_sum.zero_()
        self._steps_summed = 0
