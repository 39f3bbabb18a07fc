"""A fit's worker that trains nothing: it moves a simulated clock, by times that stray from the planner's formulas."""

import random
from dataclasses import replace
from functools import cache, partial

import numpy as np
import timm

from nas.architecture.input import InputSpec
from nas.architecture.specs import TimmModel
from nas.common.errors import UserError
from nas.costs.built_in import COUNTED_COSTS
from nas.costs.counts import count, work_of_network
from nas.costs.formulas import rough_cost
from nas.costs.reward import Objective
from nas.fitting.config import DEFAULT_DONORS
from nas.fitting.plan.estimates import Estimates, TeacherSpeed
from nas.fitting.progress import FitProgress
from nas.fitting.runner import Result, run_jobs
from nas.pruning.choosing import choose_widths
from nas.pruning.groups import Groups
from nas.runs.data_record import DataSummary
from nas.runs.fits.jobs import Load, Measure, Probe, Teach, Train
from nas.runs.fits.record import DEFAULT_TEACHER, FitRecord, FittedModel, Teaching
from nas.timing.network_timer import REFERENCE
from nas.transfer.from_timm import from_timm

CLASSES, BATCH = 5, 32
_TEACHER = TimmModel(name=DEFAULT_TEACHER, timm_name=DEFAULT_TEACHER[5:], resolution=112)


@cache
def donor_network(name):
    return from_timm(timm.create_model(name.removeprefix("timm:")).eval(), name)[0]


@cache
def true_ms(name, network):
    """On a machine of the usual speed. Each network is up to 20% off the formula."""
    return random.Random(network.id).uniform(0.8, 1.2) * rough_cost(name, work_of_network(network, CLASSES)) / 1e6


def new_record(budget, pictures=2500, donors=DEFAULT_DONORS, **limits):
    splits = {"train": pictures, "validation": pictures // 5, "test": pictures // 5}
    facts = {
        "sizes": {},
        "imbalance": 1,
        "skipped": [],
        "unlabelled": 0,
        "ignored": 0,
        "duplicates": [],
        "warnings": [],
    }
    classes = dict.fromkeys("abcde", pictures // CLASSES)
    data = DataSummary(
        source="", fingerprint="", classes=classes, splits=splits, picture_size=160, majority_accuracy=0.2, **facts
    )
    return FitRecord(
        budget_seconds=budget,
        donor=next(iter(donors), None),
        donors=list(donors),
        references=[],
        wanted_teacher=DEFAULT_TEACHER if donors else None,
        objective=Objective(w=-0.007, v=-0.005, **limits),
        data=data,
        validation_pictures=min(2000, splits["validation"]),
    )


class SimulatedFit:
    def __init__(self, record, slowness=1.0, offline=False):
        self.slowness, self.offline, self.now, self.jobs = slowness, offline, 0.0, []
        self.pictures, self.held_out = record.data.splits["train"], 2 * record.validation_pictures
        self.made = {}  # what the models' folders would hold
        self.stop_after = None  # so many jobs
        self.start(record)

    def start(self, record):
        """As a new process would, which knows only what is in the folder."""
        self.networks, self.teacher = {model.name: self.made[model.name] for model in record.models}, None
        self.measured = {"step_ms": {}, "latency_ms": {}}
        self._measure("step_ms", reference := replace(REFERENCE, resolution=32))
        self._reference_ms = self.measured["step_ms"][reference]
        for model in record.students:
            self._measure("latency_ms", self.made[model.name])
            self.networks |= {model.donor: self.made[model.name]} if model.kind == "probe" else {}
        self.progress = FitProgress(None, record, self.now, lambda: self.now)
        self.now += self.slowness * (3 + self.pictures / 1000)  # to start, and to read the pictures

    def run(self):
        self.done = run_jobs(self.progress, self)
        self.progress.update(finished=True)
        return self.progress.record

    def estimates(self):
        return Estimates(
            pictures=self.pictures,
            unlabelled=0,
            held_out=self.held_out,
            classes=CLASSES,
            batch_size=BATCH,
            picture_size=160,
            input_at=InputSpec.rgb,
            resolutions=[32, 48, 64, 96, 128, 160],
            on_gpu=False,
            front_cost="latency_ms",
            reference_step_ms=self._reference_ms,
            known={name: partial(counted, classes=CLASSES) for name, counted in COUNTED_COSTS.items()},
            measured=self.measured,
            networks=self.networks,
            teacher=self.teacher,
        )

    def timing(self, record):
        return {}

    def do(self, job, record, seconds_left):
        if len(self.jobs) == self.stop_after:
            self.stop_after = None
            raise KeyboardInterrupt
        self.jobs.append(job)
        self.now += self.slowness * (1 if isinstance(job, Load | Probe) else 0)
        match job:
            case Load(step="teach"):
                if self.offline:
                    raise UserError("it cannot be fetched")
                self.now += 2 * self.slowness
                self.teacher = TeacherSpeed(_TEACHER, 14, 0.02 * self.slowness)
            case Load():
                self.networks[job.name] = donor_network(job.name)
            case Measure():
                self.now += 6 * self._measure("step_ms", job.network) / 1000
                self._measure("latency_ms", job.network)
            case Probe():
                self.now += self._forward_seconds(job.network, job.pictures + self.held_out)
                return Result(self._model(job, "probe", job.network, job.donor))
            case Teach():
                return self._teach(job)
            case Train():
                return self._train(job, record, min(job.seconds, seconds_left))
        return Result()

    def _measure(self, name, network):
        return self.measured[name].setdefault(network, self.slowness * true_ms(name, network))

    def _forward_seconds(self, network, pictures):
        return 0.3 * self.slowness * true_ms("step_ms", network) / 1000 * pictures / BATCH

    def _teach(self, job):
        changes = {"teaching": Teaching(job.name, job.pictures, 0)}
        if job.network is None:
            return Result(changes=changes)
        self.now += self.slowness * (8 + 0.021 * (job.pictures + self.held_out) * (job.network.resolution / 112) ** 2)
        self.networks[job.name] = self.made[job.name] = job.network
        facts = {"resolution": job.network.resolution, "params": 22_000_000, "macs": 10**9, "step_ms": 2000}
        return Result(_fitted(job.name, "probe", 0.96, is_teacher=True, **facts), changes)

    def _train(self, job, record, seconds):
        """It follows the clock, but cannot skip what comes before and after its steps."""
        step, network = self._measure("step_ms", job.network) / 1000, job.network
        scored = min(self.pictures, 2048) + min(self.pictures, 1024) + 1.5 * self.held_out
        least = 2 * self.slowness + 12 * step + 0.8 * self._forward_seconds(network, scored)
        self.now += max(least, min(seconds, least + job.most_epochs * self.pictures / BATCH * step))
        groups, share = Groups.of(job.network, CLASSES), 1.0
        while broken := [name for name, most in job.limits.items() if self._cost(name, network) > most]:
            share *= 0.97 * min(job.limits[name] / self._cost(name, network) for name in broken)
            widths = choose_widths(groups, [np.ones(width) for width in groups.widths], {broken[0]: share})
            network = groups.architecture(widths)
            assert share > 1e-4, "the planner asked for limits that cannot be reached"
        self._measure("step_ms", network)
        start = record.find(job.start)
        return Result(self._model(job, job.kind, network, start.donor if start else job.start))

    def _cost(self, name, network):
        return (
            COUNTED_COSTS[name](network, CLASSES) if name in COUNTED_COSTS else self.slowness * true_ms(name, network)
        )

    def _model(self, job, kind, network, donor):
        """Accuracy rises with the network's cost, up to a point."""
        self.networks[job.name] = self.made[job.name] = network
        counts, latency = count(network, CLASSES), self._measure("latency_ms", network)
        errors = 0.12 * min(1, latency / self.slowness) ** -0.4 * (1 if kind == "probe" else 0.75)
        costs = {"latency_ms": latency, "macs": counts.macs}
        facts = {"resolution": network.resolution, "step_ms": self._cost("step_ms", network), "latency_ms": latency}
        teacher = getattr(job, "teacher", None)
        return _fitted(
            job.name, kind, 1 - errors, donor=donor, costs=costs, teacher=teacher, **facts, **counts._asdict()
        )


def _fitted(name, kind, accuracy, **facts):
    others = {"folder": name, "test_accuracy": None, "inherited": None, "seconds": 1, "resampled": [accuracy] * 2}
    return FittedModel(name=name, kind=kind, accuracy=accuracy, **others, **facts)
