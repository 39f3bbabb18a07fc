"""Loading a trained model as a teacher, if it suits the student."""

from nas.api.models import load_model
from nas.common.errors import require
from nas.common.files import PathLike
from nas.runs.model_record import ModelRecord
from nas.training.step.distillation import Teacher


def load_teacher(folder: PathLike | None, student: ModelRecord) -> Teacher | None:
    if folder is None:
        return None
    teacher = load_model(folder)
    odd = sorted(set(teacher.record.classes) ^ set(student.classes))
    require(not odd, f"the teacher was trained on other classes: only one of the two has {', '.join(odd[:5])}")
    for what, theirs, own in (
        ("pixels", teacher.record.data.pixels, student.data.pixels),
        ("task", teacher.record.data.task, student.data.task),
    ):
        require(theirs == own, f"the teacher's {what} is {theirs}, and the student's is {own}")
    return Teacher(
        teacher.module(calibrated=False),
        teacher.shape.size,
        student.recipe.temperature,
        student.recipe.feature_matching,
    )
