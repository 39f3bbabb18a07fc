"""Set runs, models and exported files side by side: accuracy, size, step time and latency."""

import argparse

from nas import api
from nas.cli import arguments as flags
from nas.cli.output import Output, paragraphs, table
from nas.common.files import to_plain
from nas.common.progress import count
from nas.data.options import DataOptions

EXAMPLE = "nas compare model other-model --data photos/"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("subjects", metavar="A", nargs="+", help="runs, model folders or exported .onnx files")
    parser.add_argument("--data", help="the pictures to score the models on (default: those of the first model)")
    parser.add_argument("--max-seconds", metavar="S", help="how long to spend on each kind of timing (default 3)")
    flags.add_device(parser, "device")
    flags.add_options(parser, DataOptions)


def execute(arguments: argparse.Namespace) -> Output:
    options = flags.given(arguments, "data", "device", "max_seconds") | flags.given_options(arguments, DataOptions)
    found = api.compare(*arguments.subjects, **options)
    rows = [
        (
            row.name,
            None if row.accuracy is None else f"{row.accuracy:.1%}",
            None
            if row.difference is None
            else f"{row.difference:+.1%} ({row.difference_low:+.1%} to {row.difference_high:+.1%})",
            count(row.params),
            row.step_ms and f"{row.step_ms:.1f}",
            row.latency_ms and f"{row.latency_ms:.3f}",
            row.measured_on,
        )
        for row in found.rows
    ]
    header = ("", "accuracy", "difference (95% interval)", "params", "step ms", "latency ms", "accuracy is on")
    timed = {"Step times": found.conditions, "Latencies": found.serving}
    notes = "\n".join(f"{what} were measured now, on {where}." for what, where in timed.items() if where)
    return Output(to_plain(found), paragraphs(table(header, rows, (0, -1)), notes))
