"""Time a space's blocks on this device, so that other machines can search for it."""

import argparse

from nas import api
from nas.cli import arguments as flags
from nas.cli.output import Output
from nas.common.files import to_plain
from nas.common.shell import command

EXAMPLE = "nas profile --space small --resolution 96 --kit kit"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--space",
        default="tiny",
        help="the space: tiny (the default), small, efficientnetv2, wide, a YAML file or a run",
    )
    parser.add_argument(
        "--out", metavar="FILE", default="profile.json", help="the file to write (default: profile.json)"
    )
    parser.add_argument("--batch-size", type=int, metavar="N", help="the batch size of a training step (default 64)")
    parser.add_argument("--resolution", metavar="PX", help="the picture size (default: the space's)")
    parser.add_argument("--classes", type=int, metavar="N", help="the number of classes (default 10)")
    parser.add_argument(
        "--family", action="store_true", help="also time the blocks of M and L, which takes about ten times as long"
    )
    parser.add_argument("--max-resolution", type=int, metavar="PX", help="the largest picture size of that family")
    parser.add_argument(
        "--held-out", type=int, metavar="N", help="how many networks to check the profile on (default 30)"
    )
    parser.add_argument("--donor", metavar="timm:NAME", help="profile the space that a search makes from this donor")
    parser.add_argument(
        "--kit",
        metavar="DIR",
        help="write a folder that measures latency on a machine without torch, and time nothing here",
    )
    flags.add_force(parser)
    flags.add_runtime(parser)
    flags.add_device(parser)


def execute(arguments: argparse.Namespace) -> Output:
    shared = flags.given(arguments, "resolution", "classes", "donor") | flags.given_runtime(arguments)
    chosen = ("--donor", arguments.donor) if arguments.donor else ("--space", arguments.space)
    if arguments.kit:
        shared.pop("runtime", None)
        folder = api.profile_kit(arguments.kit, arguments.space, **shared)
        text = (
            f"Wrote {folder}. Copy it to the target machine, which needs onnxruntime and numpy, and run there:\n"
            "  python measure.py\nThen bring its profile.json back, and search with it:\n"
            f"  {command('search', 'DATA', *chosen, '--profile', 'profile.json', '--max-latency-ms', 'LIMIT')}"
        )
        return Output({"path": str(folder), "script": str(folder / "measure.py")}, text)
    names = ("out", "batch_size", "family", "max_resolution", "held_out", "force", *flags.DEVICE)
    made = api.profile(arguments.space, **flags.given(arguments, *names), **shared)
    tables = ("blocks", "weights", "ends", "networks", "ms")
    facts = {key: value for key, value in to_plain(made).items() if key not in tables}
    ranking = "" if made.spearman is None else f", Spearman {made.spearman:.3f}"
    text = (
        f"Wrote {arguments.out}: {made._headline()}{ranking}, on {made.held_out} networks that it was not fitted to.\n"
        f"Use it anywhere: {command('search', 'DATA', *chosen, '--profile', arguments.out)}"
    )
    device = facts.get("conditions", {}).get("device", "cpu")
    return Output(
        {"path": arguments.out, "device": device, **facts, "error": made.error, "spearman": made.spearman}, text
    )
