"""Doing a fit's jobs."""

import math
import shutil
import time
from dataclasses import replace
from typing import Any

from nas.architecture.file import save_architecture
from nas.architecture.value import Architecture
from nas.common.errors import UserError, require
from nas.common.files import write_csv
from nas.common.overwriting import keeping_edits
from nas.common.progress import log
from nas.costs.built_in import BUILT_IN_COSTS, LATENCY
from nas.data.catalog import TRAIN
from nas.device.runtime import unless_out_of_memory
from nas.fitting import teaching, training
from nas.fitting.context import FitContext
from nas.fitting.listing import listed
from nas.fitting.plan.estimates import Estimates
from nas.fitting.runner import Result, can_go_on_without
from nas.models.build import timm_spec
from nas.runs.fits.jobs import Job, Load, Measure, Probe, Search, Teach, Train
from nas.runs.fits.record import SUSPECTS, FitRecord, Suspect
from nas.runs.model_record import CHECKPOINT
from nas.runs.result import SearchResult
from nas.search.config import SearchOptions
from nas.search.launch import run_search
from nas.training.run import Outcome
from nas.training.step.distillation import TeacherTargets
from nas.transfer.suspects import find_suspects

_SUSPECTS_SHOWN = 48  # in the report
_QUANTISING_SHARE = 0.08  # of a training's time, for training its integer form if that needs it


class FitWorker:
    def __init__(self, fit: FitContext, record: FitRecord) -> None:
        self._fit, self._timing_before = fit, record.timing_seconds
        fit.catch_up_with(record)

    def estimates(self) -> Estimates:
        return self._fit.estimates()

    def timing(self, record: FitRecord) -> dict[str, Any]:
        """It also sets the limit that --speedup stands for, since that follows the baseline's latency."""
        measurements, networks = self._fit.measurements, self._fit.networks
        timer, factors = measurements.timer, measurements.correct_times()
        models = [measurements.with_latest_times(model, networks[model.name], factors) for model in record.models]
        objective, own = record.objective, replace(record, models=models).own_model
        if own and record.speedup:
            objective = replace(objective, max_latency_ms=own.costs[LATENCY] / record.speedup)
        return {
            "models": models,
            "objective": objective,
            "reference_ms": timer.reference_ms,
            "reference_step_ms": timer.reference_step_ms,
            "timing_seconds": self._timing_before + timer.seconds,
        }

    def do(self, job: Job, record: FitRecord, seconds_left: float) -> Result:
        try:
            with unless_out_of_memory("a batch of it does not fit in memory"):
                return self._do(job, record, seconds_left)
        except UserError as error:
            if (
                isinstance(job, Probe | Teach | Train)
                and can_go_on_without(job, record, error)
                and not record.find(job.name)
            ):
                shutil.rmtree(self._fit.folder_for(job.name), ignore_errors=True)
            raise
        finally:
            self._fit.runtime.release_memory()

    def _do(self, job: Job, record: FitRecord, seconds_left: float) -> Result:
        match job:
            case Load():
                self._load(job)
            case Measure():
                self._fit.measurements.step_ms(job.network)
                if isinstance(job.network, Architecture):
                    self._fit.measurements.costs(job.network)
            case Probe(step="baseline"):
                return self._score_own_model(job, record)
            case Probe():
                outcome = training.fit_probe(self._fit, record, job.name, job.network, job.donor, job.pictures)
                return self._probed(record, job.name, outcome, is_teacher=False)
            case Teach():
                return self._teach(job, record)
            case Search():
                return self._search(job, record)
            case Train():
                return self._train(job, record, time.perf_counter() + min(job.seconds, seconds_left))
        return Result()

    def _load(self, job: Load) -> None:
        fit = self._fit
        if job.step == "teach":
            fit.teacher_speed = teaching.time_teacher(fit, job.name)
            return
        try:
            donor = fit.donor(job.name)
            assert donor is not None
            fit.networks[job.name] = donor.architecture
        except UserError:
            if job.step != "reference":
                raise
            fit.networks[job.name] = timm_spec(job.name)  # it cannot be rebuilt from our blocks, so timm runs it

    def _score_own_model(self, job: Probe, record: FitRecord) -> Result:
        outcome = training.fit_probe(self._fit, record, job.name, job.network, job.donor, job.pictures)
        model = listed(self._fit, record, job.name, "baseline", outcome)
        require(
            record.beats_chance(model),
            f"{job.donor} scores {model.accuracy:.1%} on {record.validation_pictures} held-out pictures, which is not "
            f"clearly better than guessing ({record.chance:.1%}). If it should do better, check the order of its "
            "classes, its size and its normalisation",
        )
        self._fit.networks[job.name] = outcome.record.spec
        return Result(model)

    def _probed(self, record: FitRecord, name: str, outcome: Outcome, is_teacher: bool) -> Result:
        """The best probe so far ranks the suspect labels, and keeps its features in case it comes to teach."""
        fit, probe = self._fit, outcome.probe
        model = listed(fit, record, name, "probe", outcome, is_teacher=is_teacher)
        fit.networks[name] = outcome.record.spec
        is_best = record.best_of([model, *(other for other in record.models if other.kind == "probe")]) is model
        if probe is None or not (is_best or is_teacher):
            return Result(model)
        pictures, classifier = fit.images.splits[TRAIN][probe.rows], fit.open(model).module(calibrated=False)
        fit.targets = {name: TeacherTargets.of(classifier, fit.images.digests[pictures], probe.features.cpu())}
        suspects = find_suspects(fit.images, pictures, probe.left_out.logits)
        if not (suspects and (is_best or record.best_of([model, *record.students]) is model)):
            return Result(model)
        with keeping_edits(fit.folder / SUSPECTS):
            write_csv(fit.folder / SUSPECTS, Suspect._fields[:-1], (each[:-1] for each in suspects))
        return Result(model, {"suspects": [s for s in suspects[:_SUSPECTS_SHOWN] if s.predicted != s.label]})

    def _teach(self, job: Teach, record: FitRecord) -> Result:
        result, model = Result(), record.find(job.name)
        if job.network:
            log.info(
                "%s looks at %d pictures, at %d px",
                job.network.name,
                job.pictures + job.unlabelled,
                job.network.resolution,
            )
            outcome = training.fit_probe(self._fit, record, job.name, job.network, job.network.name, job.pictures)
            result = self._probed(record, job.name, outcome, is_teacher=True)
            teaching.store_held_out_features(self._fit, record, job.name, outcome)
            model = result.model
        assert model is not None
        taught = teaching.store_targets(self._fit, record, model, job.pictures, job.unlabelled)
        return replace(result, changes={**result.changes, "teaching": taught})

    def _search(self, job: Search, record: FitRecord) -> Result:
        """Pruning meets the limits afterwards, so the search is not held to them."""
        fit, folder = self._fit, self._fit.folder / job.name
        own = {"time": job.seconds, "donor": record.donor or "none", "balanced": record.balanced}
        limits = [*(cost.limit for cost in BUILT_IN_COSTS.values()), "cost_limits"]
        given = {name: value for name, value in fit.options.given().items() if name not in (*limits, "min_accuracy")}
        options = SearchOptions.merged(given, own)
        folder.mkdir(exist_ok=True)
        search = run_search(fit.images, fit.images.options, options, folder, "", time.time())
        winner = SearchResult(folder, search, search.plan.objective).winner
        fit.measurements.costs(self.estimates().at(winner, winner.resolution))
        return Result(changes={"searched_parent": winner})

    def _train(self, job: Train, record: FitRecord, deadline: float) -> Result:
        fit = self._fit
        targets = teaching.targets_of(fit, record, job.teacher) if job.teacher else None
        for_int8 = _QUANTISING_SHARE * (deadline - time.perf_counter()) if fit.measurements.is_int8 else 0.0
        outcome = training.train(fit, record, job, targets, deadline - for_int8)
        network = outcome.record.spec
        if math.isinf(fit.measurements.step_ms(network)):
            raise UserError("a batch of it does not fit in memory")
        model = listed(fit, record, job.name, job.kind, outcome, teacher=job.teacher, seconds_for_int8=for_int8)
        (fit.folder_for(job.name) / CHECKPOINT).unlink(missing_ok=True)
        same = (other for other in record.models if fit.networks[other.name] == network)
        if as_good := next((other for other in same if other.accuracy >= model.accuracy), None):
            log.info("%s is not kept: its %.1f%% adds nothing to %s", job.name, 100 * model.accuracy, as_good.name)
            shutil.rmtree(fit.folder_for(job.name))
            return Result()
        fit.networks[job.name] = network
        if job.step in ("size", "update") and job.kind == "searched" and isinstance(network, Architecture):
            save_architecture(replace(network, donor=model.donor), fit.folder / "family" / f"{job.name}.json")
        return Result(model)
