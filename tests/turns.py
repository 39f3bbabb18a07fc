"""A task for test_workers.py. It is kept apart so that the processes that run it need not import torch."""

import time

from nas.common.heartbeat import heartbeat
from nas.executors import device_lock


def take_turns(key, folder, name):
    """Work and time by turns. A file marks each, and whoever times notes any other mark that it sees."""
    device_lock.join(key)
    (folder / f"ready-{name}").touch()
    while len(list(folder.glob("ready-*"))) < 3:
        heartbeat()
    clashes = []
    for _ in range(8):
        for _ in range(5):
            (mark := folder / f"mark-{name}").touch()
            time.sleep(0.005)
            mark.unlink()
            heartbeat()
        with device_lock.exclusive():
            mark.touch()
            for _ in range(5):
                clashes += [path.name for path in folder.glob("mark-*") if path != mark]
                time.sleep(0.003)
                heartbeat()
            mark.unlink()
    (folder / f"done-{name}").touch()
    while len(list(folder.glob("done-*"))) < 3:
        heartbeat()
    return clashes
