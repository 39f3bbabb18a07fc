"""Search a space for the best network on your pictures. The same command resumes."""

import argparse

from nas import api
from nas.cli import arguments as flags
from nas.cli.output import Output, command
from nas.cli.show import add_exponents, present
from nas.passwords import hide_passwords

SPACE_HELP = "tiny, small, efficientnetv2 or a YAML file (default: by the pictures' size)"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--space", help=SPACE_HELP)
    parser.add_argument("--trials", type=int, metavar="N", help="networks to train (default 20 on a CPU, 100 on a GPU)")
    parser.add_argument("--time", type=flags.seconds, help="for the whole command, such as 90, 10m or 2h")
    parser.add_argument("--out", metavar="RUN", help="default: results/runs/ and the data's name")
    parser.add_argument("--seed", type=int, metavar="N", help="default 0")
    parser.add_argument("--sampler", type=str.lower, help="guided (the default), tpe or random")
    parser.add_argument(
        "--preset", choices=("paper",), help="the paper's space, 1,000 trials of 10 epochs, 2%% held out"
    )

    goal = parser.add_argument_group("what to look for")
    add_exponents(goal)
    goal.add_argument("--max-params", type=flags.amount, metavar="N", help="such as 500k or 2M")
    goal.add_argument("--max-step-ms", type=float, metavar="MS")
    goal.add_argument("--min-accuracy", type=flags.share, metavar="A", help="find the cheapest network above this bar")

    target = parser.add_argument_group("the network as you will train it")
    target.add_argument(
        "--resolution", type=int, metavar="PX", help="default: the space's, or the pictures' if smaller"
    )
    target.add_argument("--batch-size", type=int, metavar="N", help="default 64")
    target.add_argument("--profile", metavar="FILE", help="predict step times for another device; see `nas profile`")

    proxy = parser.add_argument_group("the proxy and the finalists")
    add_proxy(proxy)
    proxy.add_argument("--no-early-stopping", dest="early_stopping", action="store_false", default=None)
    proxy.add_argument("--finalists", type=int, metavar="N", help="retrained beside the baseline (default 3)")
    proxy.add_argument("--finalist-seeds", type=int, metavar="N", help="default 2 on a CPU, 3 on a GPU")
    proxy.add_argument("--finalist-steps", type=int, metavar="N", help="default: 2.5 times the proxy's")

    spread = parser.add_argument_group("more than one worker")
    spread.add_argument("--workers", type=int, metavar="N", help="processes on the CPU; a GPU has one (see --device)")
    spread.add_argument(
        "--pack",
        type=int,
        metavar="K",
        help="networks that train together on a device (default: 1 on a CPU, measured on a GPU)",
    )
    spread.add_argument("--storage", metavar="URL", help="postgresql://...; every node's command joins one study")
    spread.add_argument("--study", metavar="NAME", help="to keep several searches in one database")
    spread.add_argument("--ray", metavar="ADDRESS", help="place the workers with Ray: HOST:PORT, auto or local")
    spread.add_argument(
        "--hang-timeout",
        type=flags.seconds,
        metavar="TIME",
        help="replace a worker silent this long (default 10m)",
    )
    flags.add_device(parser, "auto (the default), cpu, cuda, cuda:N, a list such as cuda:0,cuda:1, or all GPUs")
    flags.add_data(parser)


def add_proxy(group: argparse._ActionsContainer) -> None:
    group.add_argument("--proxy-steps", type=int, metavar="N", help="default: from the data and --time")
    group.add_argument("--proxy-epochs", type=float, metavar="N")
    group.add_argument("--proxy-resolution", type=int, metavar="PX", help="default: at most 64 on a CPU, 128 on a GPU")
    group.add_argument("--subset", type=int, metavar="N", help="training pictures to use (default: at most 50,000)")
    group.add_argument("--balanced", action="store_true", default=None, help="balanced accuracy and sampling")
    group.add_argument(
        "--no-flip", dest="flip", action="store_false", default=None, help="for text, digits and the like"
    )


def execute(arguments: argparse.Namespace) -> Output:
    result = api.search(
        arguments.data,
        reading=flags.reading(arguments),
        options=flags.collect(api.SearchOptions, arguments),
        command=command(*map(hide_passwords, arguments.argv)),
        **flags.given(arguments, "out", "trials", "time", "device", "profile", "preset", "started"),
        **flags.given(arguments, "workers", "pack", "storage", "study", "ray", "hang_timeout"),
    )
    return present(result)
