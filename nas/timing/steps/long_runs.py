"""Whether a training run is long enough to repay torch.compile or cuDNN's autotuning.

Both cost time for each network and picture size. A shorter run takes exactly the step that `search` and `bench` time.
"""

from collections.abc import Sequence
from dataclasses import replace

from torch import nn

from nas.architecture.specs import ModelSpec
from nas.common.progress import duration, log
from nas.device.runtime import Runtime, allow_recompiling, unless_out_of_memory
from nas.runs.conditions import Workload
from nas.runs.model_record import Phase
from nas.timing.steps.benchmark_step import BenchmarkStep
from nas.timing.timer import sample
from nas.training.step.memory import TRAINING_SHARE

# On an H100, networks of 20 and 170 convolutions compiled in 29 and 117 s, and their steps became 13 to 14% faster.
_COMPILE_SECONDS, _COMPILE_SECONDS_PER_CONV, _COMPILE_GAIN = 17.0, 0.6, 0.13
# Autotuning took over 5 s for the smaller one. Its gain is assumed, not measured.
_AUTOTUNE_SECONDS_PER_CONV, _AUTOTUNE_GAIN = 0.3, 0.05
_SAFETY = 2.0  # the gain must be this many times the cost
_FEWEST_STEPS = 500


def for_long_run(
    runtime: Runtime, spec: ModelSpec, workload: Workload, phases: Sequence[Phase], epoch_steps: int, may_compile: bool
) -> Runtime:
    full_size_steps = epoch_steps * sum(
        (phase.last_epoch - phase.first_epoch + 1) * (phase.size / workload.resolution) ** 2 for phase in phases
    )
    if runtime.on_gpu and full_size_steps >= _FEWEST_STEPS:
        with unless_out_of_memory():
            step_ms, convolutions = _measure(spec, workload, runtime)
            runtime = with_what_pays(runtime, full_size_steps * step_ms / 1000, convolutions, len(phases), may_compile)
        runtime.release_memory()
    return runtime


def _measure(spec: ModelSpec, workload: Workload, runtime: Runtime) -> tuple[float, int]:
    # Use a different batch size: cuDNN caches its algorithm per shape, and would then not autotune the real one.
    nearby = replace(workload, batch_size=max(3, workload.batch_size - 1))
    benchmark = BenchmarkStep(
        spec,
        nearby,
        replace(runtime, mode="graph") if runtime.mode == "compile" else runtime,
        memory_share=TRAINING_SHARE,
    )
    return sample(benchmark, runtime, 5).ms, sum(isinstance(layer, nn.Conv2d) for layer in benchmark.model.modules())


def with_what_pays(runtime: Runtime, seconds: float, convolutions: int, shapes: int, may_compile: bool) -> Runtime:
    compile_seconds = shapes * (_COMPILE_SECONDS + _COMPILE_SECONDS_PER_CONV * convolutions)
    if may_compile and _COMPILE_GAIN * seconds > _SAFETY * compile_seconds:
        log.info(
            "This run will take about %s, which repays about %s of torch.compile. --mode graph turns that off",
            duration(seconds),
            duration(compile_seconds),
        )
        allow_recompiling()
        runtime = replace(runtime, mode="compile", depthwise=None)
    autotune_seconds = shapes * _AUTOTUNE_SECONDS_PER_CONV * convolutions
    return replace(runtime, autotune=_AUTOTUNE_GAIN * seconds > _SAFETY * autotune_seconds)
