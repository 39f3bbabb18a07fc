"""Train an architecture into a model folder. The same command resumes."""

from dataclasses import replace

from nas import api
from nas.cli import arguments as flags
from nas.cli.output import Output
from nas.common import units
from nas.common.options import Option
from nas.common.progress import duration
from nas.costs.built_in import BUILT_IN_COSTS
from nas.report.next_steps import for_model
from nas.runs.model_record import ModelRecord
from nas.tasks import TASKS
from nas.training.config import TrainOptions
from nas.training.distributed.torchrun import is_secondary_rank, launcher

EXAMPLE = "nas train run/family/M.json photos/ --epochs 30 --out model"


ARGUMENTS = {
    "arch": replace(flags.ARCH, positional="?"),
    **dict(sorted(TrainOptions.declared().items(), key=lambda pair: pair[0] in flags.DEVICE)),
    "overrides": Option(
        "set any key of the recipe, such as mixup=0.2", units.assignments, "KEY=VALUE", flag="--set", repeats=True
    ),
    **flags.DATA_OR_CONFIG,
}


def execute(values: flags.Values) -> Output | None:
    del values["started"]
    trained = api.train(**values | {"command": launcher() + values["command"]})
    if is_secondary_rank():
        return None
    record, folder = trained.record, trained.folder
    test = "" if record.test_accuracy is None else f", {record.test_text} test"
    balanced = "balanced " if record.recipe.balanced else ""
    lines = [
        f"{folder}: {record.validation_text} validation{test} {balanced}{TASKS[record.data.task].metric}, "
        f"after {duration(record.seconds)} on {record.conditions}.",
        *_what_pruning_did(record),
    ]
    if record.test and record.test.ignored:
        lines.append(f"It is not fit for use on {', '.join(record.test.ignored[:5])}, which it never predicts.")
    lines.append("Next:")
    lines += [f"  {line}" for line in for_model(folder, record.data)]
    return Output(trained.as_json(), "\n".join(lines))


def _what_pruning_did(record: ModelRecord) -> list[str]:
    if record.pruning is None:
        return []
    if record.pruning.parent == record.spec:
        return ["It was within the limits already, so nothing was pruned."]
    costs = (BUILT_IN_COSTS[name].phrase.format(value) for name, value in record.pruning.costs.items())
    return [f"It was pruned to {' and '.join(costs)}."]
