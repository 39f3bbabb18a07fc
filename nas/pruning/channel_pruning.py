"""Channel pruning during a training, until the network's measured costs are within their limits."""

import json
from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from nas.architecture.value import Architecture
from nas.common.errors import require
from nas.models.build import Classifier
from nas.pruning.choosing import choose_widths
from nas.pruning.groups import Groups
from nas.pruning.importance import Importance
from nas.pruning.limits import Limits, costs_of, is_within
from nas.pruning.surgery import Surgery

# Shares of the training. Before the first the importances settle, and after the last the network recovers.
FIRST_CUT, LAST_CUT = 0.1, 0.6
_STEPS_BETWEEN_CUTS = 10
_MOST_BETWEEN_CUTS = 0.04  # of the training, so that a short one still prunes a little at a time
_MEASURED_AGAIN_AT = 0.75  # of the last measured cost. A formula drifts as the network changes
_AIM = 0.97  # of a limit, for the noise of timing


class ChannelPruning:
    """Call after_step() after each training step, and finish() before the training ends."""

    def __init__(
        self, model: Classifier, parent: Architecture, classes: int, optimizer: torch.optim.Optimizer, limits: Limits
    ) -> None:
        self._groups, self._limits = Groups.of(parent, classes), limits
        self._surgery, self._device = Surgery(model, self._groups, optimizer), model.mean.device
        self._importance = Importance(self._groups.widths, self._surgery.writers(), self._device)
        self.architecture = parent
        self._measure()
        self._first_costs = self.costs
        self._steps_since_cut, self._last_cut = 0, 0.0
        self.is_finished = False
        if is_within(self.costs, limits):
            self._close()

    def after_step(self, progress: float) -> None:
        """`progress` is the share of the training that is done."""
        self._importance.update()
        self._steps_since_cut += 1
        is_due = self._steps_since_cut >= _STEPS_BETWEEN_CUTS or progress - self._last_cut >= _MOST_BETWEEN_CUTS
        if progress >= LAST_CUT:
            self.finish()
        elif progress > FIRST_CUT and is_due:
            self._cut_to(self._scheduled_costs(progress))
            self._steps_since_cut, self._last_cut = 0, progress
            if any(cost < _MEASURED_AGAIN_AT * self.costs[name] for name, cost in self._predicted().items()):
                self._measure()

    def finish(self) -> None:
        """Cut whatever is still too much, at once."""
        self._measure()
        while not is_within(self.costs, self._limits):
            before = self.architecture
            self._cut_to(self._scheduled_costs(LAST_CUT))
            require(self.architecture != before, f"pruning cannot bring {before.name} within its limits. Raise them")
            self._measure()
        self._close()

    def _close(self) -> None:
        self._surgery.close()
        self.is_finished = True

    def _scheduled_costs(self, progress: float) -> dict[str, float]:
        """They fall fast while there is much to spare, and then slowly (Zhu and Gupta, arXiv 1710.01878)."""
        still_to_go = ((LAST_CUT - progress) / (LAST_CUT - FIRST_CUT)) ** 3
        aims = {name: _AIM * limit.most for name, limit in self._limits.items()}
        return {name: aim + still_to_go * max(0.0, self._first_costs[name] - aim) for name, aim in aims.items()}

    def _measure(self) -> None:
        self.costs = costs_of(self.architecture, self._limits)
        self._rough_when_measured = self._rough_costs()

    def _rough_costs(self) -> dict[str, float]:
        return self._groups.rough_costs(self._limits, np.array(self._surgery.widths))

    def _predicted(self) -> dict[str, float]:
        return {
            name: self.costs[name] * rough / self._rough_when_measured[name]
            for name, rough in self._rough_costs().items()
        }

    def _cut_to(self, targets: Mapping[str, float]) -> None:
        shares = {name: targets[name] / cost for name, cost in self._predicted().items()}
        if min(shares.values()) < 1:
            importance = self._importance.by_group()
            self._keep_best(importance, choose_widths(self._groups, importance, shares))

    def _keep_best(self, importance: Sequence[np.ndarray], widths: Sequence[int]) -> None:
        kept = [np.sort(np.argsort(-own, kind="stable")[:width]) for own, width in zip(importance, widths, strict=True)]
        self._surgery.keep([torch.from_numpy(channels).to(self._device) for channels in kept])
        self.architecture = self._groups.architecture(widths)
        self._importance = Importance(widths, self._surgery.writers(), self._device)
        values = np.concatenate([own[channels] for own, channels in zip(importance, kept, strict=True)])
        self._importance.values.copy_(torch.from_numpy(values))

    def state(self) -> tuple[Tensor, str]:
        """For a checkpoint: the importances, and the rest as text."""
        notes = {
            "widths": self._surgery.widths,
            "first_costs": self._first_costs,
            "costs": self.costs,
            "cut": [self._steps_since_cut, self._last_cut],
            "is_finished": self.is_finished,
        }
        return self._importance.values, json.dumps(notes)

    def restore(self, importance: Tensor, text: str) -> None:
        """It gives the network the checkpoint's shapes. The caller then loads the weights."""
        notes = json.loads(text)
        self._keep_best([np.zeros(width, np.float32) for width in self._surgery.widths], notes["widths"])
        self._importance.values.copy_(importance)
        self._first_costs, (self._steps_since_cut, self._last_cut) = notes["first_costs"], notes["cut"]
        if notes["is_finished"]:
            self.costs = notes["costs"]
            self._close()
        else:
            self._measure()
