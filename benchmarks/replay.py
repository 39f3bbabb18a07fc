"""Running the product's real worker and samplers against a stand-in for the device."""

from functools import cached_property

import optuna

from nas.costs.counts import count
from nas.costs.reward import Cost, Objective
from nas.runs.conditions import Conditions, Workload
from nas.runs.data_record import DataSummary
from nas.runs.search_record import Budget, Plan, Proxy
from nas.search.storage.study import TrialStore
from nas.search.workers.schedule import Schedule
from nas.search.workers.worker import Worker
from nas.space.parse import space_document
from nas.training.proxies.timeline import Timeline

NO_DEVICE = Conditions(
    device="none", device_name="none", memory_bytes=0, precision="fp32", layout="", mode="eager", threads=None,
    driver=None, versions={}, tuning={},
)  # fmt: skip
NO_DATA = DataSummary(
    source="none", fingerprint="", classes={}, splits={}, sizes={}, picture_size=0, imbalance=1, majority_accuracy=0,
    skipped=[], unlabelled=0, ignored=0, duplicates=[], warnings=[],
)  # fmt: skip


class StandIn:
    """In place of the worker's Evaluator. A subclass gives step_ms(architecture) and train(job)."""

    capacity = 1

    @cached_property
    def timeline(self):
        return Timeline()

    @cached_property
    def jobs(self):
        return []

    def custom_costs(self, architecture):
        return {}

    def measure(self, architecture):
        with self.timeline.during("timing"):
            return self.step_ms(architecture), self.custom_costs(architecture)

    def submit(self, job):
        self.jobs.append(job)

    def take_finished(self, wait):
        jobs = [self.jobs.pop(0) for _ in range(len(self.jobs) if wait else 0)]
        for job in jobs:
            before = self.timeline.totals()["training"]
            with self.timeline.during("training"), job.catching_failure():
                self.train(job)
            job.training_seconds = self.timeline.totals()["training"] - before
        return jobs

    def release_memory(self, after_failure):
        pass


def plan_for(space, evaluator, sampler, seed, classes=1000, objective=None, early_stopping=False):
    """No finalists: a replay ends with the trials."""
    baseline = space.architecture(space.baseline_picks)
    return Plan(
        space=space_document(space),
        data=NO_DATA,
        objective=objective or Objective(),
        target=Workload(resolution=space.resolution, batch_size=64, classes=classes),
        proxy=Proxy(steps=100, resolution=space.resolution, batch_size=64, early_stopping=early_stopping),
        seed=seed,
        sampler=sampler,
        finalists=1,
        finalist_seeds=0,
        finalist_steps=100,
        trained_on=NO_DEVICE,
        timed_on=NO_DEVICE,
        profile_id=None,
        reference_ms=1.0,
        baseline=Cost(evaluator.step_ms(baseline), count(baseline, classes).params),
    )


def replay(plan, evaluator, trials, storage=None):
    storage = storage or optuna.storages.InMemoryStorage()
    search = TrialStore(storage, "search")
    Worker(
        "replay", Schedule(plan, Budget(trials=trials), None), search, TrialStore(storage, "finalists"), evaluator
    ).run()
    return search.trials()
