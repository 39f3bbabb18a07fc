"""The command line: each module parses, calls nas.api and prints. Torch loads only once a command needs it."""

import argparse
import json
import signal
import sys
import time
from collections.abc import Sequence
from contextlib import redirect_stdout
from typing import NoReturn

import nas
from nas.cli import (
    bench,
    check_proxy,
    data,
    describe,
    evaluate,
    export,
    predict,
    profile,
    report,
    scale,
    search,
    show,
    train,
)
from nas.errors import UserError
from nas.passwords import hide_passwords

_COMMANDS = (search, show, describe, scale, bench, profile, data, check_proxy, train, evaluate, predict, export, report)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        super().error(hide_passwords(message))


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="nas",
        description="Find the network that trains fastest and smallest for its accuracy, on your images and your GPU.",
        epilog="To try it: nas search demo",
    )
    parser.add_argument("--version", action="version", version=f"stepnas {nas.__version__}")
    commands = parser.add_subparsers(title="commands", required=True, metavar="COMMAND")
    for module in _COMMANDS:
        name = module.__name__.rpartition(".")[2].replace("_", "-")
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__, allow_abbrev=False)
        module.add_arguments(command)
        command.add_argument("--json", action="store_true", help="print one JSON object")
        command.set_defaults(execute=module.execute)
    return parser


class _Terminated(KeyboardInterrupt):
    pass


def _terminate(*_: object) -> None:
    raise _Terminated


def main(argv: Sequence[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else list(argv)
    arguments = build_parser().parse_args(argv, argparse.Namespace(argv=argv, started=time.time()))
    previous = signal.signal(signal.SIGTERM, _terminate)
    try:
        with redirect_stdout(sys.stderr):  # whatever a library prints must not spoil the JSON
            output = arguments.execute(arguments)
    except (UserError, OSError) as error:
        print(f"error: {hide_passwords(str(error))}", file=sys.stderr)
        return 2
    except KeyboardInterrupt as stop:
        print("\nStopped. The same command resumes a search or a training run.", file=sys.stderr)
        return 143 if isinstance(stop, _Terminated) else 130
    finally:
        signal.signal(signal.SIGTERM, previous)
    if output is not None:
        encoding = sys.stdout.encoding or "utf-8"
        text = json.dumps(output.json, indent=1, allow_nan=False) if arguments.json else output.text
        print(text.encode(encoding, "backslashreplace").decode(encoding))
    return 0
