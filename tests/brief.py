"""Timings take their fewest rounds. How long to sample is tested in test_timing.py.

As a script, this is the `nas` command with such timings.
"""

from nas.cli import main
from nas.costs import profiling, step_time


def shorten():
    for sampling in (step_time.QUICK, step_time.CAREFUL, profiling._BLOCK_SAMPLING, profiling._NETWORK_SAMPLING):
        object.__setattr__(sampling, "seconds", 0)


if __name__ == "__main__":
    shorten()
    raise SystemExit(main())
