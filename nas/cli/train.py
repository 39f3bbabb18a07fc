"""Train an architecture into a model folder. The same command resumes."""

import argparse

from nas import api
from nas.cli import arguments as flags
from nas.cli.output import Output, command
from nas.launch import is_follower, launcher
from nas.progress import duration

_RECIPE_FLAGS = (
    "epochs",
    "batch_size",
    "accumulate",
    "learning_rate",
    "resizing",
    "fit",
    "min_area",
    "flip",
    "balanced",
)


def _setting(text: str) -> tuple[str, str]:
    key, sign, value = text.partition("=")
    if not sign:
        raise argparse.ArgumentTypeError(f"{text!r} must be KEY=VALUE, such as mixup=0.2")
    return key.strip(), value


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("arch", metavar="ARCH", help=flags.ARCH_HELP)
    parser.add_argument("--out", metavar="MODEL", help="default: results/models/ and the names of ARCH and DATA")
    parser.add_argument("--resolution", type=int, metavar="PX", help="default: ARCH's, or the pictures' if smaller")
    parser.add_argument("--init", metavar="MODEL", help="start from this model's weights, or from timm:NAME's")
    parser.add_argument("--teacher", metavar="MODEL", help="distil from this model; timm:NAME is fine-tuned first")
    parser.add_argument("--seed", type=int, metavar="N", help="default 0")
    parser.add_argument("--tensorboard", action="store_true", help="write logs to MODEL/tensorboard")

    recipe = parser.add_argument_group("the recipe")
    recipe.add_argument(
        "--recipe", help="default, efficientnetv2, bag-of-tricks, finetune (with --init) or a YAML file"
    )
    recipe.add_argument("--epochs", type=int, metavar="N")
    recipe.add_argument("--batch-size", type=int, metavar="N")
    recipe.add_argument("--accumulate", type=int, metavar="N", help="batches in one update")
    recipe.add_argument("--learning-rate", type=float, metavar="RATE", help="for 256 pictures an update; it scales")
    recipe.add_argument("--resizing", choices=("fixed", "progressive", "random"))
    recipe.add_argument("--fit", choices=("crop", "pad", "squash"), help="how a picture is made square")
    recipe.add_argument("--min-area", type=flags.share, metavar="SHARE", help="of the smallest random crop; 1 for none")
    recipe.add_argument("--no-flip", dest="flip", action="store_false", default=None)
    recipe.add_argument("--balanced", action="store_true", default=None, help="balanced accuracy and sampling")
    recipe.add_argument("--set", type=_setting, action="append", default=[], metavar="KEY=VALUE", help="any recipe key")
    flags.add_device(parser)
    flags.add_data(parser)


def execute(arguments: argparse.Namespace) -> Output | None:
    names = ("out", "recipe", "resolution", "init", "teacher", "seed", "tensorboard", *flags.DEVICE)
    trained = api.train(
        arguments.arch,
        arguments.data,
        reading=flags.reading(arguments),
        command=launcher() + command(*arguments.argv),
        overrides=dict(arguments.set) | flags.given(arguments, *_RECIPE_FLAGS),
        **flags.given(arguments, *names),
    )
    if is_follower():
        return None
    record, folder = trained.record, trained.folder
    test = "" if record.test_accuracy is None else f", {record.test_accuracy:.1%} test"
    text = (
        f"{folder}: {record.history[-1].validation_accuracy:.1%} validation{test} accuracy"
        f"{' (balanced)' * record.recipe.balanced}, after {duration(record.seconds)} on {record.conditions}. Next:\n"
        f"  {command('evaluate', folder, arguments.data, *record.data.flags)}\n"
        f"  {command('predict', folder, 'PICTURES')}\n"
        f"  {command('export', folder, '--format', 'onnx', '--out', 'model.onnx')}"
    )
    return Output(trained.as_json(), text)
