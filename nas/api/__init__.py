"""The public workflows. Each command is a thin call into one of these.

Names load on first use, so that looking at a run or an architecture never waits for torch.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from nas.api.checking import check_proxy as check_proxy
    from nas.api.datasets import inspect_data as inspect_data
    from nas.api.exporting import export as export
    from nas.api.inspecting import describe as describe
    from nas.api.inspecting import judge as judge
    from nas.api.inspecting import show as show
    from nas.api.models import evaluate as evaluate
    from nas.api.models import load_model as load_model
    from nas.api.models import predict as predict
    from nas.api.planning import SearchOptions as SearchOptions
    from nas.api.reporting import report as report
    from nas.api.resolving import resolve as resolve
    from nas.api.scaling import scale as scale
    from nas.api.searching import search as search
    from nas.api.timing import bench as bench
    from nas.api.timing import profile as profile
    from nas.api.training import train as train

_HOMES = {
    "inspect_data": "datasets",
    "evaluate": "models",
    "load_model": "models",
    "predict": "models",
    "train": "training",
    "check_proxy": "checking",
    "judge": "inspecting",
    "report": "reporting",
    "export": "exporting",
    "describe": "inspecting",
    "show": "inspecting",
    "SearchOptions": "planning",
    "resolve": "resolving",
    "scale": "scaling",
    "search": "searching",
    "bench": "timing",
    "profile": "timing",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
