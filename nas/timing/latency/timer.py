"""The time that ONNX Runtime or LiteRT takes for one picture, on this machine."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from nas.architecture.specs import ModelSpec
from nas.architecture.value import Architecture
from nas.blocks.block import Block
from nas.common.errors import allowed, import_extra, require
from nas.common.progress import warn_once
from nas.costs.serving_limits import ServingLimits
from nas.costs.timed import Timed
from nas.device.cpu import cpu_name
from nas.export.litert import graph as litert_graph
from nas.export.litert.converter import converted
from nas.export.onnx import graph as onnx_graph
from nas.export.onnx.writer import onnx_model
from nas.export.source import Source
from nas.graphs.layers import can_write
from nas.models.build import build_model
from nas.runs.conditions import Serving, Workload
from nas.timing.doubt import is_doubtful, latency_counts
from nas.timing.latency import measure
from nas.timing.timer import Timings

_FOR_A_GPU = "For CUDA, uninstall onnxruntime, and install the onnx-gpu extra in place of onnx"
_QUICK_SECONDS, _REFERENCE_SECONDS, _CAREFUL_SECONDS = 0.1, 1.0, 1.5


def provider_named(options: ServingLimits) -> str:
    """`cuda` is CUDAExecutionProvider."""
    name = options.provider or "cpu"
    if options.runtime == "litert":
        require(name.lower() in ("cpu", "xnnpack"), "LiteRT is timed on the CPU. Leave out --provider")
        import_extra("ai_edge_litert", "litert")
        return measure.XNNPACK
    known = import_extra("onnxruntime", "onnx").get_all_providers()
    wanted = name.lower().removesuffix("executionprovider") + "executionprovider"
    found = [provider for provider in known if provider.lower() == wanted]
    require(bool(found), f"--provider {name} is unknown. {allowed(name, known)}")
    return found[0]


def serving_here(options: ServingLimits) -> Serving:
    if (provider := provider_named(options)) != measure.XNNPACK:
        available = import_extra("onnxruntime", "onnx").get_available_providers()
        require(provider in available, f"--provider: this ONNX Runtime has only {', '.join(available)}. {_FOR_A_GPU}")
    return replace(Serving(**measure.describe(provider, options.threads or 1)), machine=cpu_name())


def model_for_timing(spec: ModelSpec | Block, classes: int, provider: str, int8: bool = False) -> bytes:
    """Only our own networks in LiteRT can be had as `int8`."""
    is_litert = provider == measure.XNNPACK
    if isinstance(spec, Block):
        return litert_graph.block_model(spec, int8) if is_litert else onnx_graph.block_model(spec).SerializeToString()
    if isinstance(spec, Architecture) and can_write(spec):
        if is_litert:
            return litert_graph.network_model(spec, classes, int8)
        return onnx_graph.network_model(spec, classes).SerializeToString()
    if isinstance(spec, Architecture):
        warn_once("a network with your own blocks is traced before its latency is timed, which takes seconds")
    source = Source(spec, build_model(spec, classes, zero_gamma=False).eval(), classes)
    return converted(source) if is_litert else onnx_model(source).SerializeToString()


def time_models(models: Sequence[bytes], serving: Serving, seconds: float = _CAREFUL_SECONDS) -> Timings:
    runners = [measure.runner(model, serving.provider, serving.threads) for model in models]
    return Timings(measure.time_in_turns(runners, serving.provider, seconds), tight=False)


@dataclass
class LatencyTimer:
    """A latency is its measured ratio to the reference network's, times `reference_ms`. This cancels drift."""

    serving: Serving
    reference: Architecture
    reference_ms: float | None = None  # measured on first use, if it is not given
    quickest_ms: float = math.inf  # the reference's, in any timing so far
    _run_reference: Callable[[], object] | None = field(default=None, repr=False)

    def __reduce__(self) -> tuple[Any, ...]:
        return LatencyTimer, (self.serving, self.reference, self.reference_ms)

    def __call__(
        self, network: ModelSpec, workload: Workload, seconds: float = _QUICK_SECONDS, file: bytes | None = None
    ) -> Timed:
        """`file` is the network's export, if it has one already."""
        classes = workload.classes
        self._run_reference = self._run_reference or self._runner(self.reference, classes)
        if self.reference_ms is None:
            self.reference_ms = self._time([self._run_reference], _REFERENCE_SECONDS).quiet_ms()
        if getattr(network, "id", None) == self.reference.id:
            return Timed(self.reference_ms, self.reference_ms, self.reference_ms)
        runners = [self._run_reference, self._runner(network, classes, file)]
        ratio = self._time(runners, seconds).relative(1)
        if is_doubtful(ratio, latency_counts(network, classes), latency_counts(self.reference, classes)):
            ratio = self._time(runners, 3 * seconds).relative(1)
        return ratio.times(self.reference_ms).as_timed()

    def _runner(self, network: ModelSpec, classes: int, file: bytes | None = None) -> Callable[[], object]:
        provider = self.serving.provider
        return measure.runner(
            file or model_for_timing(network, classes, provider, self.serving.int8), provider, self.serving.threads
        )

    def _time(self, runners: Sequence[Callable[[], object]], seconds: float) -> Timings:
        timings = Timings(measure.time_in_turns(runners, self.serving.provider, seconds), tight=False)
        self.quickest_ms = min(self.quickest_ms, timings.quiet_ms())
        return timings
