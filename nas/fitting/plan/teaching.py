"""Choosing the teacher, its resolution, and how many pictures it sees."""

import math
from dataclasses import replace

from nas.architecture.input import InputSpec
from nas.architecture.specs import TimmModel, with_input
from nas.fitting.plan import constants as c
from nas.fitting.plan.estimates import EarlierTeacher, TeacherSpeed
from nas.fitting.plan.state import State, errors
from nas.runs.fits.jobs import Load, Step, Teach
from nas.runs.fits.record import FittedModel

TEACHER = "teacher"


def next_foundation_pass(state: State) -> Load | Teach | None:
    name, estimates = state.record.wanted_teacher, state.estimates
    if name is None or state.past("teach", "Teach") or state.has_failed(name) or not can_read(state.record.input):
        return None
    if _seconds_for_pictures(state, c.MOST_TEACHER_SHARE) <= estimates.fixed_seconds:
        return None
    if estimates.teacher is None:
        return Load(step="teach", name=name)
    if estimates.earlier_teacher:
        return None if state.teacher else _pass_over_new_pictures(state, estimates.teacher, estimates.earlier_teacher)
    job = _best_affordable(state, estimates.teacher)
    return job if job and _is_news(state, job) else None


def can_read(pictures: InputSpec) -> bool:
    """A foundation model knows grey and colour pictures, and nothing of other bands."""
    return pictures.channels in (1, 3)


def sized(network: TimmModel, pictures: InputSpec, patch: int | None, patches: int) -> TimmModel:
    """With about so many patches along the side of a square, and the pictures' own shape."""
    if patch is None:
        return with_input(network, replace(pictures, height=network.resolution, width=network.resolution))
    stretch = math.sqrt(pictures.height / pictures.width)
    height, width = (patch * max(2, round(patches * factor)) for factor in (stretch, 1 / stretch))
    return with_input(network, replace(pictures, height=height, width=width))


def _seconds_for_pictures(state: State, share: float) -> float:
    return share * state.seconds_left - c.TEACHER_FIXED * replace(state.estimates, is_int8=False).fixed_seconds


def _best_affordable(state: State, teacher: TeacherSpeed) -> Teach | None:
    """A closer look than the usual must take in every picture. The usual one, or a smaller, may take a share."""
    estimates = state.estimates
    everything, own = estimates.pictures + estimates.unlabelled, estimates.input_at(estimates.picture_size)
    for patches in c.TEACHER_PATCHES:
        network, is_closer = sized(teacher.network, own, teacher.patch, patches), patches > c.USUAL_PATCHES
        if is_closer and network.resolution > c.MOST_ENLARGED * estimates.picture_size:
            continue
        seconds = _seconds_for_pictures(state, c.TEACHER_SHARE if is_closer else c.MOST_TEACHER_SHARE)
        each = teacher.seconds * network.input.values / teacher.network.input.values
        affordable = int(seconds / each) - estimates.held_out
        if affordable >= (everything if is_closer else min(everything, c.FEWEST_TAUGHT)):
            return replace(_pass_over(state, affordable, state.unused_name(TEACHER), "teach"), network=network)
    return None


def _pass_over_new_pictures(state: State, speed: TeacherSpeed, earlier: EarlierTeacher) -> Teach | None:
    """Its `pictures` count only those that the earlier teacher has not seen."""
    each = speed.seconds * earlier.network.input.values / speed.network.input.values
    affordable = int(_seconds_for_pictures(state, c.MOST_TEACHER_SHARE) / each) - earlier.new_held_out
    if affordable <= 0:
        return None
    pictures = max(1, min(earlier.new_pictures, affordable))
    unlabelled = min(state.estimates.unlabelled, affordable - pictures)
    return Teach(step="teach", name=TEACHER, network=earlier.network, pictures=pictures, unlabelled=unlabelled)


def _pass_over(state: State, pictures: int, name: str, step: Step) -> Teach:
    """Labelled pictures come first, but leave up to half to unlabelled ones, which teach most."""
    estimates = state.estimates
    labelled = min(estimates.pictures, max(pictures // 2, pictures - estimates.unlabelled))
    return Teach(step=step, name=name, pictures=labelled, unlabelled=min(estimates.unlabelled, pictures - labelled))


def _is_news(state: State, job: Teach) -> bool:
    """Whether it would see clearly more than an earlier round's teacher did."""
    earlier, model = state.record.teaching, state.record.find(state.teacher)
    if model is not None and model.kind == "baseline" and any(each.is_teacher for each in state.record.models):
        return False  # the user's own model has proved the better teacher
    if earlier is None or model is None or not model.is_teacher or job.network is None:
        return True
    seen = (earlier.pictures + earlier.unlabelled) * model.resolution**2
    return (job.pictures + job.unlabelled) * job.network.resolution**2 >= c.WORTH_TEACHING_AGAIN * seen


def stand_in_pass(state: State, step: Step) -> Teach | None:
    """Without a foundation model, the best model so far teaches. Unlabelled pictures need that in any case."""
    record, estimates = state.record, state.estimates
    if not (record.wanted_teacher or estimates.unlabelled) or not record.students or state.past(step):
        return None
    best, earlier = record.best_of(record.students), record.find(state.teacher)
    if (earlier and _keeps_teaching(state, earlier, best)) or state.seconds_left < 3 * estimates.fixed_seconds:
        return None
    each = estimates.forward_seconds(estimates.networks[best.name], 1)
    affordable = max(c.FEWEST_TAUGHT_BY_STAND_IN, int(c.STAND_IN_SHARE * state.seconds_left / each))
    return _pass_over(state, affordable, best.name, step)


def _keeps_teaching(state: State, teacher: FittedModel, best: FittedModel) -> bool:
    """A foundation model gives way only to a model of the user's own that is clearly better."""
    if not teacher.is_teacher:
        return teacher is best
    own = state.record.own_model
    return own is None or errors(teacher) <= c.BEHIND_OWN_MODEL * errors(own)
