"""Show what a dataset holds: classes, splits, sizes, damaged files and duplicates."""

from collections.abc import Sequence

from nas import api
from nas.cli import arguments as flags
from nas.cli.output import Output, paragraphs, table
from nas.common.files import to_plain
from nas.common.progress import counted
from nas.search.config import SearchOptions

EXAMPLE = "nas data photos/"

_LINES = 30


ARGUMENTS = SearchOptions.declared("resolution", "fit") | flags.DATA


def execute(values: flags.Values) -> Output:
    found = api.inspect_data(**values)
    classes = list(found.classes.items())
    sizes = ", ".join(f"{name} {width}x{height}" for name, (width, height) in found.sizes.items())
    crossing = [entry for entry in found.duplicates if len(entry.classes) > 1 or len(entry.splits) > 1]
    text = paragraphs(
        found.headline,
        table(("class", "pictures"), classes[:_LINES]) + _and_more(classes),
        f"Task: {found.task}\nPixels: {found.pixels}\nSizes, as width x height: {sizes}\n"
        f"A model that ignores the pictures would score {found.majority_accuracy:.1%}\n"
        f"{counted(len(found.duplicates), 'picture appears', 'pictures appear')} more than once; "
        f"{counted(found.near_copies or 0, 'is a near-copy', 'are near-copies')} of another; "
        f"{counted(found.ignored, 'hidden, system or other file')} ignored",
        _listed("Skipped", [f"{entry.path}: {entry.reason}" for entry in found.skipped]),
        _listed(
            "Duplicates across classes or splits",
            [f"{' = '.join(entry.paths)} ({', '.join(entry.classes + entry.splits)})" for entry in crossing],
        ),
        _listed("Warnings", found.warnings),
    )
    return Output(to_plain(found), text)


def _listed(title: str, lines: Sequence[str]) -> str | None:
    return f"{title}:" + "".join(f"\n  {line}" for line in lines[:_LINES]) + _and_more(lines) if lines else None


def _and_more(items: Sequence[object]) -> str:
    return f"\n  and {len(items) - _LINES:,} more, which --json lists" if len(items) > _LINES else ""
