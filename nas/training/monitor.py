"""Showing a training run: its schedule, a line for each epoch, and TensorBoard logs on request."""

from pathlib import Path

from tabulate import tabulate

from nas.common.errors import import_extra
from nas.common.progress import count, counted, duration, log
from nas.runs.model_record import Epoch, ModelRecord
from nas.training.loop import optimisation_of


class Monitor:
    def __init__(self, record: ModelRecord, folder: Path, tensorboard: bool) -> None:
        self._record, self._folder, self._board = record, folder, None
        self._writer = import_extra("torch.utils.tensorboard", "tensorboard").SummaryWriter if tensorboard else None

    def __enter__(self) -> "Monitor":
        record, recipe = self._record, self._record.recipe
        processes = f"; {record.processes} processes" if record.processes > 1 else ""
        log.info("Device: %s%s", record.conditions, processes)
        log.info(
            "Training %s (%s parameters%s) for %s: %s, %d pictures an update, peak rate %.3g, %s",
            record.spec.name,
            count(record.params),
            ", before pruning" if record.pruning else "",
            counted(recipe.epochs, "epoch"),
            recipe.optimizer,
            recipe.batch_size * recipe.accumulate * record.processes,
            optimisation_of(recipe, record.processes).learning_rate,
            recipe.schedule,
        )
        rows = [
            (f"{p.first_epoch}-{p.last_epoch}", p.size, p.randaugment, p.mixup, p.cutmix, p.dropout)
            for p in record.phases
        ]
        if any(any(row[2:]) for row in rows) or len(rows) > 1:
            log.info(
                "%s", tabulate(rows, ("epochs", "px", "RandAugment", "mixup", "CutMix", "dropout"), floatfmt=".3g")
            )
        if record.history:
            log.info("Resuming after epoch %d", len(record.history))
        return self

    def epoch_ended(self, epoch: Epoch, seconds_left: float) -> None:
        log.info(
            "epoch %3d/%d  %3d px  loss %.3f  validation %5.1f%%  [%s left]",
            epoch.epoch,
            self._record.recipe.epochs,
            epoch.size,
            epoch.loss,
            100 * epoch.validation_accuracy,
            duration(seconds_left),
        )
        if self._writer:
            self._board = self._board or self._writer(str(self._folder / "tensorboard"), purge_step=epoch.epoch)
            for name in ("loss", "validation_accuracy", "learning_rate", "size"):
                self._board.add_scalar(name, getattr(epoch, name), epoch.epoch)
            self._board.flush()

    def __exit__(self, *_: object) -> None:
        if self._board:
            self._board.close()
