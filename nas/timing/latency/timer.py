"""The time that ONNX Runtime takes for one picture, on this machine."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any

import numpy as np

from nas.architecture.specs import ModelSpec
from nas.architecture.value import Architecture
from nas.common.errors import allowed, import_extra, require, require_positive
from nas.common.progress import warn_once
from nas.device.runtime import cpu_name
from nas.export.graphs import onnx_model
from nas.export.onnx_writer import can_write, network_model
from nas.export.source import Source
from nas.models.build import build_model
from nas.runs.conditions import Serving, Workload
from nas.timing.timer import Timings

_QUICK_SECONDS, _REFERENCE_SECONDS, _CAREFUL_SECONDS = 0.1, 1.0, 1.5


def timing_code() -> ModuleType:
    import_extra("onnxruntime", "onnx")
    return import_extra("nas.timing.latency.measure", "onnx")


def provider_named(name: str | None) -> str:
    """`cuda` is CUDAExecutionProvider."""
    known = import_extra("onnxruntime", "onnx").get_all_providers()
    wanted = (name or "cpu").lower().removesuffix("executionprovider") + "executionprovider"
    found = [provider for provider in known if provider.lower() == wanted]
    require(bool(found), f"--provider {name} is unknown. {allowed(name, known)}")
    return found[0]


def serving_here(provider: str | None = None, threads: int | None = None) -> Serving:
    require_positive(threads=threads)
    provider, available = provider_named(provider), import_extra("onnxruntime", "onnx").get_available_providers()
    require(provider in available, f"--provider: this ONNX Runtime has only {', '.join(available)}")
    return Serving(**timing_code().describe(provider, threads or 1) | {"machine": cpu_name()})


def model_for_timing(spec: ModelSpec, classes: int) -> bytes:
    if isinstance(spec, Architecture) and can_write(spec):
        return network_model(spec, classes).SerializeToString()
    if isinstance(spec, Architecture):
        warn_once("a network with your own blocks is traced by torch before its latency is timed, which takes seconds")
    return onnx_model(Source(spec, build_model(spec, classes, zero_gamma=False).eval(), classes)).SerializeToString()


def time_models(models: Sequence[bytes], serving: Serving, seconds: float = _CAREFUL_SECONDS) -> Timings:
    code = timing_code()
    runners = [code.runner(model, serving.provider, serving.threads) for model in models]
    return Timings(code.time_in_turns(runners, seconds), tight=False)


@dataclass
class LatencyTimer:
    """A latency is its measured ratio to the reference network's, times `reference_ms`. This cancels drift."""

    serving: Serving
    reference: Architecture
    reference_ms: float | None = None  # measured on first use, if it is not given
    _run_reference: Callable[[], object] | None = field(default=None, repr=False)

    def __reduce__(self) -> tuple[Any, ...]:
        return LatencyTimer, (self.serving, self.reference, self.reference_ms)

    def __call__(self, network: ModelSpec, workload: Workload, seconds: float = _QUICK_SECONDS) -> float:
        code = timing_code()

        def runner(network: ModelSpec) -> Callable[[], object]:
            return code.runner(model_for_timing(network, workload.classes), self.serving.provider, self.serving.threads)

        self._run_reference = self._run_reference or runner(self.reference)
        if self.reference_ms is None:  # other work on the machine only adds time, so its quick rounds are the true ones
            self.reference_ms = float(np.quantile(code.time_in_turns([self._run_reference], _REFERENCE_SECONDS), 0.1))
        if getattr(network, "id", None) == self.reference.id:
            return self.reference_ms
        ms = code.time_in_turns([self._run_reference, runner(network)], seconds)
        return Timings(ms, tight=False).relative(1).value * self.reference_ms
