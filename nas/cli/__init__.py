"""The command line: each module parses, calls nas.api and prints. Torch loads only once a command needs it."""

import argparse
import json
import os
import signal
import sys
import time
from collections.abc import Sequence
from contextlib import redirect_stdout
from typing import Any, NoReturn

import nas
from nas.cli import (
    bench,
    check_proxy,
    compare,
    data,
    describe,
    evaluate,
    export,
    fit,
    predict,
    profile,
    report,
    scale,
    search,
    show,
    train,
)
from nas.cli.arguments import add_arguments, usage
from nas.common import shell
from nas.common.errors import UserError
from nas.common.passwords import hide_passwords
from nas.common.plugins import load_plugin
from nas.common.startup import collect_garbage_less_often

_COMMANDS = (
    fit,
    search,
    show,
    describe,
    scale,
    bench,
    profile,
    data,
    check_proxy,
    train,
    evaluate,
    predict,
    export,
    compare,
    report,
)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        super().error(hide_passwords(message))


class _CommandParser(_Parser):
    """Plain argparse takes no flag between two optional positional arguments, such as `train`'s."""

    _is_parsing = False

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:  # type: ignore[override]
        # The intermixed parser calls back here, which _is_parsing tells apart.
        if self._is_parsing or sum(action.nargs == "?" for action in self._actions) < 2:
            return super().parse_known_args(args, namespace)
        self._is_parsing = True
        try:
            return self.parse_known_intermixed_args(args, namespace)
        finally:
            self._is_parsing = False


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="nas",
        description="Find, train and export a small, fast network for your own pictures. Start with `nas fit`.",
        epilog="To try it: nas fit demo --time 3m",
    )
    parser.add_argument("--version", action="version", version=f"stepnas {nas.__version__}")
    commands = parser.add_subparsers(title="commands", required=True, metavar="COMMAND", parser_class=_CommandParser)
    for module in _COMMANDS:
        name = module.__name__.rpartition(".")[2].replace("_", "-")
        command = commands.add_parser(
            name,
            usage=usage(module.ARGUMENTS),
            help=module.__doc__,
            description=module.__doc__,
            epilog=f"Example: {module.EXAMPLE}",
            allow_abbrev=False,
        )
        add_arguments(command, module.ARGUMENTS)
        command.add_argument("--json", action="store_true", help="print the result as one JSON object")
        command.add_argument(
            "--plugin",
            action="append",
            default=[],
            metavar="FILE",
            help="run a Python file that registers your blocks or costs",
        )
        command.set_defaults(command_module=module)
    return parser


class _Terminated(KeyboardInterrupt):
    pass


def _terminate(*_: object) -> None:
    raise _Terminated


def main(argv: Sequence[str] | None = None) -> int:
    if argv is None:  # not when another program calls main()
        collect_garbage_less_often()
    argv, started = sys.argv[1:] if argv is None else list(argv), time.time()
    arguments = build_parser().parse_args(argv)
    previous = signal.signal(signal.SIGTERM, _terminate)
    try:
        with redirect_stdout(sys.stderr):  # whatever a library prints must not spoil the JSON
            for file in arguments.plugin:
                load_plugin(file)
            declared = arguments.command_module.ARGUMENTS
            given = {name: value for name, value in vars(arguments).items() if name in declared and value is not None}
            # Parsed here, so that a mistake is reported before torch is imported.
            values = {name: declared[name].parse(name, value) for name, value in given.items()}
            recorded = {"command": shell.command(*map(hide_passwords, argv)), "started": started}
            output = arguments.command_module.execute(values | recorded if "config" in declared else values)
    except (UserError, OSError) as error:
        print(f"error: {hide_passwords(str(error))}", file=sys.stderr)
        return 2
    except KeyboardInterrupt as stop:
        print("\nStopped. The same command resumes a fit, a search or a training run.", file=sys.stderr)
        return 143 if isinstance(stop, _Terminated) else 130
    finally:
        signal.signal(signal.SIGTERM, previous)
    if output is not None:
        sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
        text = json.dumps(output.json, indent=1, allow_nan=False) if arguments.json else output.text
        try:
            print(text, flush=True)
        except OSError as error:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python would try again as it exits
            if not isinstance(error, BrokenPipeError):  # a reader such as `head` has simply had enough
                print(f"error: cannot write the output: {error.strerror}", file=sys.stderr)
                return 2
    return 0
