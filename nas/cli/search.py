"""Search a space for the best network on your pictures. The same command resumes."""

import argparse

from nas import api
from nas.cli import arguments as flags
from nas.cli.output import Output
from nas.cli.show import present
from nas.common.config import read_config
from nas.common.passwords import hide_passwords, restart_without_password
from nas.common.shell import command
from nas.data.options import DataOptions
from nas.search.config import SearchOptions

EXAMPLE = "nas search photos/ --time 1h --max-latency-ms 2 --out run"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_options(parser, SearchOptions)
    flags.add_data(parser, configurable=True)


def execute(arguments: argparse.Namespace) -> Output:
    options = flags.given_options(arguments, SearchOptions, DataOptions)
    if arguments.storage and (read_config(arguments.config, (SearchOptions, DataOptions), ["data"]) | options).get(
        "ray"
    ):
        restart_without_password(arguments.storage)
    typed = command(*map(hide_passwords, arguments.argv))
    return present(
        api.search(arguments.data, config=arguments.config, command=typed, started=arguments.started, **options)
    )
