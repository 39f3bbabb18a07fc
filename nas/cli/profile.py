"""Time a space's blocks on this device, so that other machines can search for it."""

import argparse

from nas import api
from nas.cli import arguments as flags
from nas.cli.output import Output, command
from nas.files import to_plain


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--space", default="tiny", help="tiny (the default), small, efficientnetv2, wide or a YAML file"
    )
    parser.add_argument("--out", metavar="FILE", default="profile.json", help="default: profile.json")
    parser.add_argument("--batch-size", type=int, metavar="N", help="default 64")
    parser.add_argument("--resolution", type=int, metavar="PX", help="default: the space's")
    parser.add_argument("--classes", type=int, metavar="N", help="default 10")
    parser.add_argument("--family", action="store_true", help="also cover scaled sizes; about ten times the blocks")
    parser.add_argument("--max-resolution", type=int, metavar="PX", help="of the family")
    parser.add_argument("--held-out", type=int, metavar="N", help="networks to check the profile on (default 30)")
    flags.add_device(parser)


def execute(arguments: argparse.Namespace) -> Output:
    names = ("out", "batch_size", "resolution", "classes", "family", "max_resolution", "held_out", *flags.DEVICE)
    made = api.profile(arguments.space, **flags.given(arguments, *names))
    facts = {key: value for key, value in to_plain(made).items() if key not in ("blocks", "weights", "ends")}
    ranking = "" if made.spearman is None else f", Spearman {made.spearman:.3f}"
    text = (
        f"Wrote {arguments.out}: {len(made.blocks)} blocks of {made.space} on {made.conditions}\n"
        f"On {made.held_out} networks that it was not fitted to: mean error {made.error:.1%}{ranking}\n"
        f"Use it anywhere: {command('search', 'DATA', '--space', arguments.space, '--profile', arguments.out)}"
    )
    return Output({"path": arguments.out, "device": made.conditions.device, **facts}, text)
