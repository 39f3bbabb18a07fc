"""Training-aware neural architecture search. The workflows are in `nas.api`; the values that they take are here."""

from nas.architecture.file import load_architecture, save_architecture
from nas.architecture.value import Architecture, Regularisation, Stage, Stem
from nas.data.options import DataOptions
from nas.errors import UserError
from nas.space.library import load_space
from nas.space.space import SearchSpace, StageSpace

__version__ = "0.1.0"
__all__ = [
    "Architecture",
    "DataOptions",
    "Regularisation",
    "SearchSpace",
    "Stage",
    "StageSpace",
    "Stem",
    "UserError",
    "load_architecture",
    "load_space",
    "save_architecture",
]
