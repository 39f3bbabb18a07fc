"""Step time as a function of the network, for sizing a family to budgets."""

from collections.abc import Callable
from functools import cache

from nas.architecture.value import Architecture
from nas.common.files import PathLike
from nas.device.runtime import choose_runtime, unless_out_of_memory
from nas.runs.conditions import DEFAULT_BATCH_SIZE, Conditions, Workload
from nas.timing.profile import Profile
from nas.timing.steps.step_time import CAREFUL, StepTimer


def step_cost(
    base: Architecture,
    classes: int,
    batch_size: int | None,
    device: str | None,
    precision: str | None,
    mode: str | None,
    profile: Profile | PathLike | None,
) -> tuple[Callable[[Architecture], float], Conditions]:
    """The step time of networks scaled from `base`: infinite for one that does not fit in memory."""
    if profile:
        target = Profile.load(profile)
        target.refuse_other_settings(batch_size=batch_size, precision=precision, mode=mode)
        conditions = target.conditions

        def step_ms(network: Architecture) -> float:
            target.refuse_if_too_large(network)
            return target.step_ms(network)
    else:
        runtime = choose_runtime(device, precision, mode)
        conditions = runtime.conditions()
        workload = Workload(resolution=base.resolution, batch_size=batch_size or DEFAULT_BATCH_SIZE, classes=classes)
        timer = cache(lambda: StepTimer(runtime, base, workload))

        def step_ms(network: Architecture) -> float:
            runtime.release_memory()
            return timer().step_ms(network, workload, CAREFUL)

    known: dict[str, float] = {}

    def cost(network: Architecture) -> float:
        if network.id not in known:
            known[network.id] = float("inf")
            with unless_out_of_memory():
                known[network.id] = step_ms(network)
        return known[network.id]

    return cost, conditions
