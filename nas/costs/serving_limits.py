"""The flags that limit what a model costs to serve, which searches and trainings share."""

from dataclasses import dataclass, replace
from functools import partial

from nas.common.options import Options, option
from nas.common.units import count, positive, positive_amount, text
from nas.costs.reward import Objective

serving_option = partial(option, group="the cost of serving the model")


@dataclass(frozen=True, kw_only=True)
class ServingLimits(Options):
    max_latency_ms: float | None = serving_option(
        "the longest that one picture may take", positive, "MS", recorded="objective.max_latency_ms"
    )
    max_macs: float | None = serving_option(
        "the most multiply-accumulates for one picture, such as 20M",
        positive_amount,
        "N",
        recorded="objective.max_macs",
    )
    max_memory_mb: float | None = serving_option(
        "the most memory for the weights and one picture's activations",
        positive,
        "MB",
        recorded="objective.max_memory_mb",
    )
    max_ram_kb: float | None = serving_option(
        "the most for TFLite Micro's arena, with every layer in int8", positive, "KB", recorded="objective.max_ram_kb"
    )
    max_flash_kb: float | None = serving_option(
        "the most for that int8 file", positive, "KB", recorded="objective.max_flash_kb"
    )
    runtime: str | None = serving_option(
        "what latency is timed in (default onnxruntime)", choices=("onnxruntime", "litert")
    )
    provider: str | None = serving_option(
        "the ONNX Runtime execution provider to time with (default cpu)", text, "NAME"
    )
    threads: int | None = serving_option("the threads that the runtime may use (default 1)", count, "N")

    def applied_to(self, objective: Objective) -> Objective:
        return replace(objective, **{name: value for name, value in self.given().items() if hasattr(objective, name)})
