"""A stand-in for the device, so that the real worker, samplers and stopping rule can run hundreds of trials."""

from dataclasses import replace

import numpy as np
from replay import plan_for, replay

from nas import load_space
from nas.architecture.counts import count
from nas.runs.reward import Objective
from nas.runs.search_record import Checkpoint

__all__ = ["FakeDevice", "fake_plan", "replay"]


class FakeDevice:
    """Accuracy rises with size and with 5x5 kernels, and the training loss foretells it."""

    def __init__(self, noise=0.0):
        self.noise, self.trained = noise, []

    def step_ms(self, architecture):
        return 5 + count(architecture, 10).macs / 4e5 + 2 * len(architecture.blocks())

    def accuracy(self, architecture):
        wide_kernels = np.mean([stage.kernel == 5 for stage in architecture.stages])
        return 0.88 - 2 / count(architecture, 10).params ** 0.25 + 0.05 * wide_kernels

    def train_proxy(self, architecture, seed, pauses, should_stop):
        self.trained.append(architecture.id)
        final = (
            self.accuracy(architecture) + self.noise * np.random.default_rng([seed, int(architecture.id, 16)]).normal()
        )
        curve = []
        for step in (*pauses, 100):
            curve.append(Checkpoint(step, 2 - final - step / 100, final * (0.5 + step / 200)))
            if step < 100 and should_stop(curve):
                break
        return curve

    def train_finalist(self, architecture, seed):
        accuracy = (
            self.accuracy(architecture) + self.noise * np.random.default_rng([seed, int(architecture.id, 16)]).normal()
        )
        accuracy = 1 - 0.6 * (1 - accuracy)
        return [Checkpoint(100, 1.0, accuracy)], accuracy

    def tidy(self):
        pass


def fake_plan(sampler="guided", seed=0, early_stopping=False, space=None, finalist_seeds=0, **objective):
    plan = plan_for(
        space or load_space("tiny"), FakeDevice(), sampler, seed, 10, Objective(**objective), early_stopping
    )
    return replace(plan, finalist_seeds=finalist_seeds, finalists=3)
