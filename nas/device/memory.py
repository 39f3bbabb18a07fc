"""The host's memory, as far as this process may use it. Containers and Slurm jobs are limited by a cgroup."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

import psutil

_MEMBERSHIPS = Path("/proc/self/cgroup")
_CGROUPS = Path("/sys/fs/cgroup")
# The folder of the memory controller, its limit, its usage, and the key of the page cache that can be reclaimed.
_V2 = ("", "memory.max", "memory.current", "inactive_file")
_V1 = ("memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file")


def total_bytes() -> int:
    return min([psutil.virtual_memory().total, *(limit for limit, _ in _cgroup_limits())])


def available_bytes() -> int:
    return min([psutil.virtual_memory().available, *(max(0, limit - used) for limit, used in _cgroup_limits())])


def _cgroup_limits() -> Iterator[tuple[int, int]]:
    """The limit and usage of this process's cgroup and of each above it, since any of them may be the tightest."""
    for line in _MEMBERSHIPS.read_text().splitlines() if _MEMBERSHIPS.exists() else ():
        _, controllers, path = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        controller, limit, usage, reclaimable = _V1 if controllers else _V2
        own = PurePosixPath(path.lstrip("/"))
        for group in (own, *own.parents):
            folder = _CGROUPS / controller / group
            with suppress(OSError, ValueError):  # not mounted in this container, or the limit is "max"
                statistics = dict(row.split() for row in (folder / "memory.stat").read_text().splitlines())
                used = int((folder / usage).read_text()) - int(statistics.get(reclaimable, 0))
                yield int((folder / limit).read_text()), used
