"""Settings for a process that belongs to stepnas alone: the command, or a worker."""

import gc


def collect_garbage_less_often() -> None:
    """Importing torch makes about a million long-lived objects. Scanning them takes a fifth of start-up."""
    gc.set_threshold(50_000)
