"""Which channels to remove: those with the least importance for the cost that they save."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from nas.pruning.groups import LEAST_WIDTH, MULTIPLE, Groups


class Cut(NamedTuple):
    group: int
    width: int  # that it leaves


def choose_widths(groups: Groups, importance: Sequence[np.ndarray], shares: Mapping[str, float]) -> list[int]:
    """Widths at which each named cost should be at most that share of the present one, or else the least there are."""
    widths = np.array([len(each) for each in importance])
    # The importance of each group's n most important channels, for every n.
    kept = [np.r_[0, np.cumsum(np.sort(each.astype(float))[::-1])] for each in importance]
    targets = {name: shares[name] * cost for name, cost in groups.rough_costs(shares, widths).items()}
    while cuts := list(_cuts(groups, widths, MULTIPLE)) or list(_cuts(groups, widths, LEAST_WIDTH)):
        options = np.repeat(widths[:, None], 1 + len(cuts), axis=1)  # the first column is left as it is
        for column, cut in enumerate(cuts, 1):
            options[cut.group, column] = cut.width
        costs = [cost / targets[name] for name, cost in groups.rough_costs(shares, options).items()]
        too_high = [cost for cost in costs if cost[0] > 1]
        if not too_high:
            break
        saved = sum(cost[0] - cost[1:] for cost in too_high)
        lost = np.array([kept[cut.group][widths[cut.group]] - kept[cut.group][cut.width] for cut in cuts])
        best = cuts[int(np.argmax(saved / (lost + 1e-30)))]
        widths[best.group] = best.width
    return _without_orphans(groups, widths.tolist())


def _cuts(groups: Groups, widths: np.ndarray, least: int) -> Iterator[Cut]:
    """Any group down to the next multiple, and any residual block altogether."""
    present = {layer.outputs for layer in groups.layers if widths[layer.needs]}
    for group in sorted(present.intersection(groups.prunable)):
        if widths[group] > least:
            yield Cut(group, max(least, (widths[group] - 1) // MULTIPLE * MULTIPLE))
        if group in groups.removable:
            yield Cut(group, 0)


def _without_orphans(groups: Groups, widths: list[int]) -> list[int]:
    """A block that goes takes its squeeze-excite's channels with it."""
    present = {layer.outputs for layer in groups.layers if widths[layer.needs]}
    return [0 if group in groups.prunable and group not in present else width for group, width in enumerate(widths)]
