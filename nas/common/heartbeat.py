"""Long loops call heartbeat() between steps. It tells the supervisor that a worker has not hung, and it is where a
worker pauses while another one times a step."""

from collections.abc import Callable

listeners: list[Callable[[], None]] = []  # empty except in a worker's own process


def heartbeat() -> None:
    for listener in listeners:
        listener()
