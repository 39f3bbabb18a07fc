"""One short training run of one architecture: its inputs and its results."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from nas.architecture.value import Architecture
from nas.common.errors import require
from nas.common.heartbeat import heartbeat
from nas.device.runtime import is_out_of_memory
from nas.runs.search_record import CurvePoint
from nas.training.scoring import DivergedError
from nas.training.step.graph import CaptureError

StopRule = Callable[[list[CurvePoint]], bool]


@dataclass(eq=False)
class TrainingJob:
    """An evaluator reads the first group of fields, and fills in the rest."""

    architecture: Architecture
    steps: int
    seed: int
    rungs: Sequence[int] = ()  # steps after which it is scored, and `should_stop` is asked
    should_stop: StopRule = lambda _: False
    is_finalist: bool = False  # only finalists are scored on the test split

    curve: list[CurvePoint] = field(default_factory=list)
    test_accuracy: float | None = None
    inherited: float | None = None  # the share of its parameters that came from a donor
    was_stopped: bool = False
    failure: str | None = None
    out_of_memory: bool = False
    # Its share of the device's time, so that the jobs of a pack add up to the time that passed.
    training_seconds: float = 0.0
    scoring_seconds: float = 0.0

    def report(self, step: int, accuracy: float, loss: float | None = None) -> bool:
        """A user's evaluator may call this at any step. True means that it should stop early and return."""
        heartbeat()
        for rung in self.rungs[len(self.curve) :]:  # a late report stands for every rung that it has passed
            if rung <= step < self.steps and not self.was_stopped:
                self.add_point(rung, accuracy, loss)
                self.was_stopped = self.should_stop(self.curve)
        return self.was_stopped

    def add_point(self, step: int, accuracy: float, loss: float | None = None) -> None:
        require(hasattr(accuracy, "__float__"), f"the evaluator gave {accuracy!r}. It must return the accuracy")
        accuracy, loss = float(accuracy), float(1 - accuracy if loss is None else loss)
        if not math.isfinite(accuracy + loss):
            raise DivergedError(f"the accuracy was {accuracy} and the loss {loss} at step {step}")
        require(0 <= accuracy <= 1, f"the evaluator gave an accuracy of {accuracy}. It must be a share from 0 to 1")
        self.curve.append(CurvePoint(int(step), loss, accuracy))

    @contextmanager
    def catching_failure(self) -> Iterator[None]:
        """Record divergence, a failed capture or out-of-memory as this job's failure. Other errors propagate."""
        try:
            yield
        except (DivergedError, CaptureError) as error:
            self.failure = str(error)
        except (RuntimeError, MemoryError) as error:
            if not is_out_of_memory(error):
                raise
            # Only the text is kept: the error's traceback would keep the network's memory alive.
            self.failure = str(error).splitlines()[0][:160] if "out of memory" in str(error) else "out of memory"
            self.out_of_memory = True
