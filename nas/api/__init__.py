"""The public workflows. Each command is a thin call into one of these.

Names load on first use, so that looking at a run or an architecture never waits for torch.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from nas.api.comparing import compare as compare
    from nas.api.datasets import inspect_data as inspect_data
    from nas.api.exporting import export as export
    from nas.api.fitting import fit as fit
    from nas.api.inspecting import describe as describe
    from nas.api.inspecting import show as show
    from nas.api.models import evaluate as evaluate
    from nas.api.models import load_model as load_model
    from nas.api.models import predict as predict
    from nas.api.profiling import fit_kit as fit_kit
    from nas.api.profiling import profile as profile
    from nas.api.profiling import profile_kit as profile_kit
    from nas.api.reporting import report as report
    from nas.api.resolving import build_model as build_model
    from nas.api.resolving import resolve as resolve
    from nas.api.scaling import scale as scale
    from nas.api.searching import check_proxy as check_proxy
    from nas.api.searching import search as search
    from nas.api.timing import bench as bench
    from nas.api.training import train as train
    from nas.fitting.config import FitOptions as FitOptions
    from nas.runs.verdict import judge as judge
    from nas.search.config import SearchOptions as SearchOptions
    from nas.training.config import TrainOptions as TrainOptions
    from nas.training.proxies.job import TrainingJob as TrainingJob

_MODULES = {
    "inspect_data": "nas.api.datasets",
    "evaluate": "nas.api.models",
    "load_model": "nas.api.models",
    "predict": "nas.api.models",
    "train": "nas.api.training",
    "check_proxy": "nas.api.searching",
    "judge": "nas.api.inspecting",
    "report": "nas.api.reporting",
    "export": "nas.api.exporting",
    "describe": "nas.api.inspecting",
    "show": "nas.api.inspecting",
    "build_model": "nas.api.resolving",
    "resolve": "nas.api.resolving",
    "scale": "nas.api.scaling",
    "search": "nas.api.searching",
    "bench": "nas.api.timing",
    "profile": "nas.api.profiling",
    "profile_kit": "nas.api.profiling",
    "compare": "nas.api.comparing",
    "fit": "nas.api.fitting",
    "fit_kit": "nas.api.profiling",
    "FitOptions": "nas.fitting.config",
    "SearchOptions": "nas.search.config",
    "TrainOptions": "nas.training.config",
    "TrainingJob": "nas.training.proxies.job",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_MODULES[name]), name)
