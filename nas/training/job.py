"""One short training of one architecture: what is asked for, and what came of it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from nas.architecture.value import Architecture
from nas.device.runtime import is_out_of_memory
from nas.runs.search_record import Checkpoint
from nas.training.graph import CaptureError
from nas.training.scoring import DivergedError

StopRule = Callable[[list[Checkpoint]], bool]


@dataclass(eq=False)
class TrainingJob:
    architecture: Architecture
    steps: int
    seed: int
    rungs: Sequence[int] = ()  # steps after which it is scored, and `should_stop` is asked
    should_stop: StopRule = lambda _: False
    is_finalist: bool = False  # only finalists are scored on the test split

    curve: list[Checkpoint] = field(default_factory=list)
    test_accuracy: float | None = None
    failure: str | None = None
    out_of_memory: bool = False
    # Its share of the device's time, so that the jobs of a pack add up to the time that passed.
    training_seconds: float = 0.0
    scoring_seconds: float = 0.0

    @contextmanager
    def catching_failure(self) -> Iterator[None]:
        """What is wrong with the network ends this job. What is wrong with the device or the program is raised."""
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
