"""Train an architecture into a model folder. The same command resumes."""

import argparse

from nas import api
from nas.cli import arguments as flags
from nas.cli.output import Output
from nas.common.progress import duration
from nas.common.shell import command
from nas.data.options import DataOptions
from nas.report.next_steps import for_model
from nas.tasks import TASKS
from nas.training.config import TrainOptions
from nas.training.torchrun import is_secondary_rank, launcher

EXAMPLE = "nas train run/family/M.json photos/ --epochs 30 --out model"


def _setting(text: str) -> tuple[str, str]:
    key, sign, value = text.partition("=")
    if not sign:
        raise argparse.ArgumentTypeError(f"{text!r} must be KEY=VALUE, such as mixup=0.2")
    return key.strip(), value


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("arch", metavar="ARCH", nargs="?", help=flags.ARCH_HELP)
    flags.add_options(parser, TrainOptions)
    parser.add_argument(
        "--set",
        type=_setting,
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="set any key of the recipe, such as mixup=0.2",
    )
    flags.add_data(parser, configurable=True)


def execute(arguments: argparse.Namespace) -> Output | None:
    options = flags.given_options(arguments, TrainOptions, DataOptions)
    typed = launcher() + command(*arguments.argv)
    trained = api.train(
        arguments.arch, arguments.data, config=arguments.config, command=typed, overrides=dict(arguments.set), **options
    )
    if is_secondary_rank():
        return None
    record, folder = trained.record, trained.folder
    test = "" if record.test_accuracy is None else f", {record.test_accuracy:.1%} test"
    text = (
        f"{folder}: {record.validation_accuracy:.1%} validation{test} {TASKS[record.data.task].metric}"
        f"{' (balanced)' * record.recipe.balanced}, after {duration(record.seconds)} on {record.conditions}. Next:\n"
    ) + "\n".join(f"  {line}" for line in for_model(folder, record.data))
    return Output(trained.as_json(), text)
