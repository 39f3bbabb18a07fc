"""Timings take their fewest rounds. How long to sample is tested in test_timing.py.

As a script, this is the `nas` command with such timings.
"""

from nas.cli import main
from nas.timing import bench
from nas.timing.steps import profiling, step_time


def shorten():
    parts = (bench._STAGE_SAMPLING, profiling._BLOCK_SAMPLING, profiling._NETWORK_SAMPLING)
    for sampling in (step_time.QUICK, step_time.CAREFUL, *parts):
        object.__setattr__(sampling, "seconds", 0)


if __name__ == "__main__":
    shorten()
    raise SystemExit(main())
