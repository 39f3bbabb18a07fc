"""Import paths from release 0.1.0, for the functions and classes of the public API whose modules have moved."""

import importlib
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType

# Each old module, and the modules that now hold its names.
MOVED = {
    "nas.api.planning": ["nas.search.config", "nas.search.plan"],
    "nas.architecture.counts": ["nas.costs.counts"],
    "nas.architecture.scaling": ["nas.scaling.rule"],
    "nas.runs.reward": ["nas.costs.reward"],
    "nas.timing": [],
    "nas.timing.bench": ["nas.costs.bench"],
    "nas.timing.profile": ["nas.costs.profile"],
    "nas.timing.timer": ["nas.costs.timer"],
}


class _MovedModules:
    """An import finder and loader. Nothing is loaded until an old path is imported."""

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        return ModuleSpec(name, self, is_package=not MOVED[name]) if name in MOVED else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        for new in MOVED[module.__name__]:
            names = vars(importlib.import_module(new))
            vars(module).update({name: value for name, value in names.items() if not name.startswith("_")})


def install() -> None:
    sys.meta_path.append(_MovedModules())  # type: ignore[arg-type]
