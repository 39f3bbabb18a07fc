"""A stand-in for the device, so that the real worker, samplers and stopping rule can run hundreds of trials."""

from dataclasses import replace

import numpy as np
from replay import StandIn, plan_for, replay

from nas import load_space
from nas.costs.counts import count
from nas.costs.reward import Objective
from nas.runs.search_record import CurvePoint

__all__ = ["FakeDevice", "fake_plan", "replay"]


class FakeDevice(StandIn):
    """Accuracy rises with size and with 5x5 kernels, and the training loss foretells it."""

    def __init__(self, noise=0.0, capacity=1):
        self.noise, self.capacity, self.trained = noise, capacity, []

    def step_ms(self, architecture):
        return 5 + count(architecture, 10).macs / 4e5 + 2 * len(architecture.blocks())

    def accuracy(self, architecture):
        wide_kernels = np.mean([stage.kernel == 5 for stage in architecture.stages])
        return 0.88 - 2 / count(architecture, 10).params ** 0.25 + 0.05 * wide_kernels

    def noisy_accuracy(self, architecture, seed):
        return (
            self.accuracy(architecture) + self.noise * np.random.default_rng([seed, int(architecture.id, 16)]).normal()
        )

    def train(self, job):
        if job.is_finalist:
            job.test_accuracy = self.train_finalist(job.architecture, job.seed)
            job.curve = [CurvePoint(job.steps, 1.0, job.test_accuracy)]
        else:
            job.curve = self.train_proxy(job.architecture, job.seed, job.rungs, job.should_stop)

    def train_proxy(self, architecture, seed, rungs, should_stop):
        self.trained.append(architecture.id)
        final, curve = self.noisy_accuracy(architecture, seed), []
        for step in (*rungs, 100):
            curve.append(CurvePoint(step, 2 - final - step / 100, final * (0.5 + step / 200)))
            if step < 100 and should_stop(curve):
                break
        return curve

    def train_finalist(self, architecture, seed):
        return 1 - 0.6 * (1 - self.noisy_accuracy(architecture, seed))


def fake_plan(sampler="guided", seed=0, early_stopping=False, space=None, finalist_seeds=0, **objective):
    plan = plan_for(
        space or load_space("tiny"), FakeDevice(), sampler, seed, 10, Objective(**objective), early_stopping
    )
    return replace(plan, finalist_seeds=finalist_seeds, finalists=3)
