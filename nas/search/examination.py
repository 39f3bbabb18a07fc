"""Taking one claimed trial to its result."""

import time
from collections.abc import Callable
from dataclasses import replace

from nas.architecture.vocabulary import MAX_PARAMS
from nas.device.runtime import is_out_of_memory
from nas.runs.search_record import Plan, Trial
from nas.search import stopping
from nas.search.evaluator import Evaluator
from nas.training.graph import CaptureError
from nas.training.scoring import DivergedError
from nas.training.seeds import derive_seed


def examine(
    trial: Trial,
    plan: Plan,
    evaluator: Evaluator,
    trials: Callable[[], list[Trial]],
    slowest_ms: float,
) -> Trial:
    """What is wrong with the network ends this trial. What is wrong with the device or the program is raised."""
    started = time.perf_counter()
    is_finalist = trial.repeat is not None
    if trial.params > MAX_PARAMS:
        return replace(trial, state="rejected", reason=f"over the limit of {MAX_PARAMS:,} parameters")
    if not is_finalist and (reason := plan.objective.broken_limit(trial.params)):
        return replace(trial, state="rejected", reason=reason)
    architecture = plan.search_space.architecture(trial.picks)
    try:
        trial = replace(trial, step_ms=evaluator.step_ms(architecture))
        if not is_finalist and (reason := plan.objective.broken_limit(trial.params, trial.step_ms)):
            trial = replace(trial, state="rejected", reason=reason)
        elif not is_finalist and trial.cost.step_ms > slowest_ms:
            trial = replace(trial, state="rejected", reason="too slow to train and retrain in the --time that is left")
        else:
            trial = _train(trial, plan, evaluator, trials)
    except (DivergedError, CaptureError) as error:
        trial = replace(trial, state="failed", reason=str(error))
    except (RuntimeError, MemoryError) as error:
        if not is_out_of_memory(error):
            raise
        detail = str(error).splitlines()[0][:160] if "out of memory" in str(error) else "out of memory"
        trial = replace(trial, state="rejected", reason=f"{detail} (a smaller --batch-size or --resolution needs less)")
    evaluator.tidy()
    return replace(trial, seconds=time.perf_counter() - started)


def _train(trial: Trial, plan: Plan, evaluator: Evaluator, trials: Callable[[], list[Trial]]) -> Trial:
    architecture, started = plan.search_space.architecture(trial.picks), time.perf_counter()
    if trial.repeat is None:
        # All proxies share one seed, and so one order of batches: differences between them are the networks' own.
        curve = evaluator.train_proxy(
            architecture,
            derive_seed(plan.seed),
            stopping.rung_steps(plan),
            lambda curve: (
                architecture != plan.baseline_architecture and stopping.should_stop(curve, trial.cost, trials(), plan)
            ),
        )
        stopped, test_accuracy = curve[-1].step < plan.proxy.steps, None
    else:
        curve, test_accuracy = evaluator.train_finalist(architecture, derive_seed(plan.seed, trial.repeat))
        stopped = False
    return replace(
        trial,
        state="pruned" if stopped else "complete",
        accuracy=curve[-1].accuracy,
        test_accuracy=test_accuracy,
        curve=curve,
        training_seconds=time.perf_counter() - started,
    )
