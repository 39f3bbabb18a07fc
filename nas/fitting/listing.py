"""Turning a finished training into a row of the fit's table: exporting it, timing it and describing it."""

from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from nas.architecture.specs import ModelSpec, is_pretrained
from nas.architecture.value import Architecture
from nas.common.errors import UserError
from nas.common.progress import log
from nas.costs.built_in import LATENCY, MACS, STEP
from nas.costs.formulas import FORWARD_SHARE
from nas.costs.timed import intervals_of
from nas.data.batches import Batches
from nas.data.catalog import TEST
from nas.device.runtime import exact_runtime
from nas.export.formats import write_verified
from nas.export.source import source_of
from nas.fitting.baseline.comparing import against_baseline
from nas.fitting.baseline.earlier_fit import earlier_folder
from nas.fitting.context import FitContext
from nas.fitting.integers import file_scores, scored_as_integers
from nas.inference.exported import LiteRTModel
from nas.runs.fits.baseline import BASELINE, AgainstBaseline
from nas.runs.fits.jobs import Kind
from nas.runs.fits.record import LITERT_FILE, ONNX_FILE, FitRecord, FittedModel, LeftOut
from nas.timing.traced_counts import count_macs, count_spec
from nas.training.run import Outcome
from nas.training.scoring import Scores, score
from nas.training.step.training_step import prepare_model
from nas.training.trained import ModelFolder

_QUICK_OPSET = 17  # TorchScript's exporter writes it, which takes a fifth of the time that tracing a teacher does


def has_onnx() -> bool:
    return bool(find_spec("onnx") and find_spec("onnxruntime"))


def listed(
    fit: FitContext,
    record: FitRecord,
    name: str,
    kind: Kind,
    outcome: Outcome,
    teacher: str | None = None,
    is_teacher: bool = False,
    seconds_for_int8: float = 0.0,
) -> FittedModel:
    own, folder, network = outcome.record, fit.folder_for(name), outcome.record.spec
    file = _export(ModelFolder(folder, own), is_teacher)
    validation, test = outcome.validation, outcome.test
    accuracy, test_accuracy = own.validation_accuracy, own.test_accuracy
    if fit.measurements.is_int8 and not is_teacher:
        validation, test = scored_as_integers(fit, record, ModelFolder(folder, own), seconds_for_int8)
        accuracy, test_accuracy = validation.accuracy(record.balanced), test.accuracy(record.balanced) if test else None
    latency_ms = _latency_ms(fit, outcome, file, is_teacher)
    step_ms, is_predicted = _step_ms(fit, record, outcome, kind, is_teacher)
    macs = count_macs(network, len(own.classes)) if is_teacher else count_spec(network, len(own.classes)).macs
    origin = own.inheritance if own.inheritance and is_pretrained(own.inheritance.donor) else None
    return FittedModel(
        name=name,
        kind=kind,
        folder=folder.relative_to(fit.folder).as_posix(),
        resolution=network.resolution,
        accuracy=accuracy,
        test_accuracy=test_accuracy,
        params=own.params,
        inherited=origin.share if origin else None,
        donor=origin.donor if origin else None,
        licence=origin.licence if origin else None,
        teacher=teacher,
        is_teacher=is_teacher,
        step_ms=step_ms,
        latency_ms=latency_ms,
        costs=_costs(fit, network, macs, latency_ms),
        intervals=intervals_of({STEP: step_ms, LATENCY: latency_ms}),
        predicted=[STEP] if is_predicted else [],
        seconds=own.seconds,
        macs=macs,
        ignored=[own.classes[label] for label in validation.ignored()],
        resampled=validation.resampled(own.recipe.balanced),
        left_out=_left_out(fit, outcome) if kind == "probe" else None,
        against_baseline=None if kind == "baseline" else _against_baseline(fit, record, test),
    )


def _costs(fit: FitContext, network: ModelSpec, macs: int, latency_ms: float | None) -> dict[str, float]:
    """Of a network that is not ours, only the MACs and the latency on this machine can be known."""
    if isinstance(network, Architecture):
        return fit.measurements.costs(network)
    return {MACS: macs, LATENCY: latency_ms} if latency_ms and not fit.target else {MACS: macs}


def _against_baseline(fit: FitContext, record: FitRecord, test: Scores | None) -> AgainstBaseline | None:
    if record.baseline is None or test is None:
        return None
    folder = earlier_folder(fit.folder, record.baseline.name) if record.is_update else fit.folder_for(BASELINE)
    baseline = ModelFolder.open(folder)
    if fit.baseline_logits is None:
        examples = fit.images.examples(TEST, baseline.shape, record.most_held_out)
        if (folder / LITERT_FILE).exists():  # that is the model that was shipped
            fit.baseline_logits = file_scores(LiteRTModel((folder / LITERT_FILE).read_bytes()), examples).logits
        else:
            exact = exact_runtime(str(fit.runtime.device))
            module, pictures = prepare_model(baseline.module(), exact), Batches(examples, exact.device, resident=False)
            fit.baseline_logits = score(module, pictures, exact, baseline.record.recipe.batch_size).logits
    return against_baseline(test, fit.images.classes, fit.baseline_logits, baseline.record.classes, record.balanced)


def _export(model: ModelFolder, is_teacher: bool) -> Path | None:
    if not has_onnx():
        return None
    source = source_of(model)
    try:
        write_verified(replace(source, opset=_QUICK_OPSET) if is_teacher else source, "onnx", model.folder / ONNX_FILE)
    except UserError as error:
        log.warning("%s has no ONNX file: %s", model.folder.name, error)
        return None
    return model.folder / ONNX_FILE


def _latency_ms(fit: FitContext, outcome: Outcome, file: Path | None, is_teacher: bool) -> float | None:
    network, serving = outcome.record.spec, fit.measurements.timer.serving
    if not isinstance(network, Architecture) and file and serving and serving.onnxruntime:
        return fit.measurements.latency_ms(network, file.read_bytes())  # which saves tracing it again
    return None if is_teacher else fit.measurements.latency_ms(network)  # converting a teacher takes minutes


def _step_ms(fit: FitContext, record: FitRecord, outcome: Outcome, kind: Kind, is_teacher: bool) -> tuple[float, bool]:
    """With whether it is predicted. On a CPU, timing the step of a model that is never trained costs too much."""
    network, measurements = outcome.record.spec, fit.measurements
    if is_teacher and (speed := fit.teacher_speed):
        seconds = speed.seconds * network.input.values / speed.network.input.values
        return 1000 * seconds * measurements.workload.batch_size / FORWARD_SHARE, True
    is_needed = kind != "probe" or fit.runtime.on_gpu or STEP in record.objective.limits
    if is_needed or network in measurements.measured[STEP]:
        return measurements.step_ms(network), False
    return 1000 * fit.estimates().step_seconds(network), True


def _left_out(fit: FitContext, outcome: Outcome) -> LeftOut | None:
    """None if pictures have relatives, since leaving one out then leaves its relatives in."""
    images, probe, validation = fit.images, outcome.probe, outcome.validation
    training = images.splits["train"]
    if probe is None or images.catalog.groups or len(np.unique(images.copies[training])) < 0.9 * len(training):
        return None
    labels, logits = (
        np.concatenate([getattr(each, part) for each in (probe.left_out, validation)]) for part in ("labels", "logits")
    )
    pooled = Scores(labels, logits, validation.task)
    return LeftOut(len(labels), pooled.accuracy(outcome.record.recipe.balanced), pooled.loss())
