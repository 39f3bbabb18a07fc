"""Training-aware neural architecture search. The workflows are in `nas.api`; the values that they take are here."""

from nas.architecture.file import load_architecture, save_architecture
from nas.architecture.input import InputSpec
from nas.architecture.value import Architecture, Regularisation, Stage, Stem
from nas.blocks.block import Block
from nas.blocks.registry import register_block
from nas.common.errors import UserError
from nas.data.options import DataOptions
from nas.runs.conditions import Workload
from nas.space.library import load_space
from nas.space.space import SearchSpace, StageSpace
from nas.timing.custom import register_cost

__version__ = "0.4.0"
__all__ = [
    "Architecture",
    "Block",
    "DataOptions",
    "InputSpec",
    "Regularisation",
    "SearchSpace",
    "Stage",
    "StageSpace",
    "Stem",
    "UserError",
    "Workload",
    "load_architecture",
    "load_space",
    "register_block",
    "register_cost",
    "save_architecture",
]
