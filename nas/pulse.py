"""Signs of life. Long loops give one between steps, which is also where a worker may be paused."""

from collections.abc import Callable

listeners: list[Callable[[], None]] = []  # empty except in a worker's own process


def pulse() -> None:
    for listener in listeners:
        listener()
