"""Whether a measured time is believable, given the network's counts."""

from dataclasses import replace

import numpy as np

from nas.architecture.specs import ModelSpec
from nas.architecture.value import Architecture
from nas.costs.counts import work_of_network
from nas.runs.conditions import Workload
from nas.statistics.intervals import Interval

_SLACK = 1.25  # for what the counts leave out, such as a width that suits the processor's vectors
_WIDEST_INTERVAL = 0.15  # on either side


def latency_counts(spec: ModelSpec, classes: int) -> np.ndarray | None:
    """The amounts of work that one picture's time is made of. They are known only for our own networks."""
    if not isinstance(spec, Architecture):
        return None
    work = work_of_network(spec, classes)
    return np.array([work.macs, work.activations, work.layers, work.params])


def step_counts(spec: ModelSpec, workload: Workload) -> np.ndarray | None:
    """The same for a training step, in which the first two grow with the batch."""
    if not isinstance(spec, Architecture):
        return None
    work = work_of_network(replace(spec, resolution=workload.resolution), workload.classes)
    return np.array([work.macs * workload.batch_size, work.activations * workload.batch_size, work.layers, work.params])


def is_doubtful(ratio: Interval, counts: np.ndarray | None, reference_counts: np.ndarray | None) -> bool:
    """Whether a network's time, as a ratio to the reference's, should be measured again.

    On any device a time is a sum of the counts with weights that are not negative. So whatever those are, the ratio of
    two times lies between the smallest and the largest ratio of their counts.
    """
    if ratio.relative_error > _WIDEST_INTERVAL:
        return True
    if counts is None or reference_counts is None:
        return False
    ratios = counts / reference_counts
    return not ratios.min() / _SLACK <= ratio.value <= ratios.max() * _SLACK
