"""A fit without a donor trains a parent of its own: the better of two unlike networks, after a short race."""

from nas.architecture.value import Architecture
from nas.costs.built_in import STEP
from nas.fitting.plan import constants as c
from nas.fitting.plan import pruning
from nas.fitting.plan.state import State, errors
from nas.runs.fits.jobs import Measure, Step, Train
from nas.scaling.lines import LINES, sizes_of

PARENT = "parent"


def next_in_race(state: State) -> Measure | Train | None:
    """Each line enters the largest of its networks that there is time to train well."""
    raced = state.past("race", "Train")
    if state.record.donor or state.record.searched_parent or len(raced) == len(LINES) or not _needs_parent(state):
        return None
    estimates, line = state.estimates, LINES[len(raced)]
    entrant = None
    for size in sizes_of(line, min(estimates.picture_size, c.USUAL_LARGEST), estimates.fixed_resolution):
        network = estimates.at(size, size.resolution)
        if entrant and not _is_affordable(state, network, slack=2):  # so far over that timing it would be a waste
            break
        if network not in estimates.measured[STEP]:
            return Measure(step="race", name=line, network=network)
        if entrant and not _is_affordable(state, network):
            break
        entrant = network
    assert entrant is not None
    seconds = c.RACE_SHARE * (state.seconds_left + state.spent("race"))
    overhead = estimates.seconds_after_training(entrant)
    if state.made("race") and state.seconds_left < 6 * overhead:  # too little for a second entrant and the parent
        return None
    return _from_scratch(state, "race", line, entrant, None, seconds + overhead)


def _needs_parent(state: State) -> bool:
    """A later round trains another only if it has much more time."""
    has_one = any(model.kind == "stock" for model in state.record.models)
    return not has_one or state.seconds_left + state.spent() >= c.WORTH_ANOTHER_CHAIN * state.spent_in_earlier_rounds


def _is_affordable(state: State, network: Architecture, slack: float = 1) -> bool:
    estimates = state.estimates
    epochs = c.PARENT_EPOCHS * (c.FOR_PICTURES / estimates.pictures) ** 0.4  # more pictures need fewer epochs
    steps = estimates.steps_in_epoch * min(c.MOST_PARENT_EPOCHS, max(c.FEWEST_PARENT_EPOCHS, epochs))
    seconds = c.PARENT_SHARE_OF_FIT * (state.seconds_left + state.spent("race"))
    kept = pruning.share_kept(state, network, network.resolution, state.record.objective.limits)
    return steps * estimates.step_seconds(network) <= slack * seconds and slack * kept >= c.LEAST_KEPT


def train_parent(state: State) -> Train | None:
    record, estimates = state.record, state.estimates
    if record.donor or state.past("parent") or not _needs_parent(state):
        return None
    if record.searched_parent:
        network = estimates.at(record.searched_parent, record.searched_parent.resolution)
    elif raced := state.made("race"):
        winner = min(raced, key=lambda model: errors(model) * (c.HEAD_START if model.name.startswith("mobile") else 1))
        network = estimates.architecture(winner.name)
    else:
        return None
    # An earlier round may have trained the same network for longer.
    same = [model for model in record.models if estimates.networks[model.name] == network]
    start = max(same, key=lambda model: model.accuracy).name if same else None
    seconds = c.PARENT_SHARE * state.seconds_left
    if start and estimates.steps_within(seconds, network) <= 0:
        return None
    return _from_scratch(state, "parent", PARENT, network, start, seconds)


def _from_scratch(
    state: State, step: Step, name: str, network: Architecture, start: str | None, seconds: float
) -> Train:
    foundation = state.record.find(state.teacher)
    return Train(
        step=step,
        name=state.unused_name(name),
        kind="stock",
        network=network,
        start=start,
        teacher=foundation.name if foundation and foundation.is_teacher else None,
        seconds=seconds,
        most_epochs=c.MOST_EPOCHS_FROM_SCRATCH,
    )
