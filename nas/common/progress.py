"""Notes and progress bars. Both go to stderr, and bars only to a terminal."""

import functools
import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, SupportsIndex

from tqdm import tqdm

log = logging.getLogger("nas")


class _AboveBars(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "warning: " if record.levelno >= logging.WARNING else ""
        tqdm.write(prefix + record.getMessage(), file=sys.stderr)


# Quiet it with logging.getLogger("nas").setLevel(logging.WARNING).
log.addHandler(_AboveBars())
log.setLevel(log.level or logging.INFO)
log.propagate = False


@functools.cache
def warn_once(text: str) -> None:
    log.warning("%s", text)


@functools.cache
def inform_once(text: str) -> None:
    log.info("%s", text)


@contextmanager
def without_repeated_messages() -> Iterator[None]:
    """For a command whose steps each check the same data."""
    given: set[str] = set()

    def is_new(record: logging.LogRecord) -> bool:
        was_given = record.getMessage() in given
        given.add(record.getMessage())
        return not was_given

    log.addFilter(is_new)
    try:
        yield
    finally:
        log.removeFilter(is_new)


def bar(description: str, total: int, unit: str, initial: int = 0) -> "tqdm[Any]":
    hidden = None if log.isEnabledFor(logging.INFO) else True
    return tqdm(desc=description, total=total, unit=f" {unit}", initial=initial, leave=False, delay=1, disable=hidden)


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{max(seconds, 0):.0f} s"
    if seconds < 570:
        return f"{seconds / 60:.1f} min"
    if seconds < 5400:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:.1f} h"


def count(number: float) -> str:
    """21458488 as `21.46 M`."""
    for size, suffix in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if number >= size:
            return f"{number / size:.4g} {suffix}"
    return f"{number:.0f}"


def counted(number: SupportsIndex, singular: str, plural: str | None = None) -> str:
    """`1 picture`, or `1,200 pictures`."""
    return f"{number:,} {singular if number == 1 else plural or singular + 's'}"
