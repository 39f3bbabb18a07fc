"""What a network is asked for. Each task owns its loss, its score A and its predictions. Only the losses need torch."""

from nas.tasks.classification import Classification
from nas.tasks.multilabel import Multilabel
from nas.tasks.regression import Regression
from nas.tasks.task import Task

TASKS: dict[str, Task] = {task.name: task for task in (Classification(), Multilabel(), Regression())}
CLASSIFICATION, MULTILABEL, REGRESSION = TASKS


def metric_name(task: str, balanced: bool) -> str:
    return f"balanced {TASKS[task].metric}" if balanced else TASKS[task].metric
