"""The block kinds that are known by name: the built-in ones, and those that the user registers."""

import importlib
import re
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from nas.blocks import choices as read
from nas.blocks.block import Block
from nas.blocks.custom import ModuleKind
from nas.blocks.kind import BlockKind
from nas.blocks.work import Work
from nas.common.errors import UserError, allowed, require
from nas.common.units import letters

if TYPE_CHECKING:
    from torch import nn

# Each is a module of this package that defines KIND.
BUILT_IN = (
    "mbconv",
    "fused_mbconv",
    "uib",
    "basic",
    "conv",
)
_KINDS: dict[str, BlockKind] = {name: importlib.import_module(f"nas.blocks.{name}").KIND for name in BUILT_IN}


def find(name: object) -> BlockKind:
    if isinstance(name, str) and name in _KINDS:
        return _KINDS[name]
    if kind := _spelled_like(name):
        return kind
    raise UserError(
        f"{name!r} is not a block. {allowed(name, _KINDS)}. If it is your own, call nas.register_block() first, "
        "or pass the Python file that does so as --plugin FILE"
    )


def _spelled_like(name: object) -> BlockKind | None:
    wanted = letters(name)
    return next((kind for kind in _KINDS.values() if wanted in map(letters, (kind.name, *kind.aliases))), None)


# The choices that every stage has, each with the function that reads a value as people write it.
STAGE_KEYS: dict[str, Callable[[object], Any]] = {
    "block": lambda name: find(name).name,
    "kernel": read.kernel,
    "expansion": read.expansion,
    "stride": read.stride,
    "channels": read.channels,
    "layers": read.layers,
    "se": read.se,
    "activation": read.activation,
}


def extra_keys() -> list[str]:
    """The choices that only some kinds have."""
    return sorted({key for kind in _KINDS.values() for key in kind.choices})


def work(block: Block) -> Work:
    return _cached_work(find(block.kind), block)


@lru_cache(maxsize=100_000)
def _cached_work(kind: BlockKind, block: Block) -> Work:
    return kind.work(block)


def user_kinds() -> list[BlockKind]:
    return [kind for name, kind in _KINDS.items() if name not in BUILT_IN]


def register(kind: BlockKind) -> None:
    """Registering one of the user's names again replaces it, as when a notebook's cell is run twice."""
    taken = _spelled_like(kind.name)
    require(not taken or (taken.name == kind.name and kind.name not in BUILT_IN), f"the name {kind.name} is taken")
    _KINDS[kind.name] = kind


def register_block(
    name: str,
    module: Callable[[Block], "nn.Module"],
    *,
    short_name: str | None = None,
    choices: Mapping[str, Sequence[Any]] | None = None,
    has_expansion: bool = True,
) -> None:
    """Add a kind of block. `module` is a class or function that takes a nas.Block and gives the whole block's module.

    `choices` adds stage keys of its own, each with its allowed values, of which the first is the default.
    """
    own = {key: tuple(values) for key, values in (choices or {}).items()}
    for word in (name, *own):
        require(bool(re.fullmatch(r"[a-z][a-z0-9_]*", word)), f"{word!r} must be in lower case, such as my_block")
    for key, values in own.items():
        require(
            key not in STAGE_KEYS, f"every stage already has the key {key}, which the block can read from nas.Block"
        )
        is_plain = bool(values) and all(type(value) in (bool, int, float, str) for value in values)
        require(is_plain, f"the choice {key} must list numbers, strings or booleans, so that files can store them")
    require(callable(module), f"the block {name} needs a class or function that takes a nas.Block")
    register(
        ModuleKind(name=name, short_name=short_name or name, choices=own, has_expansion=has_expansion, module=module)
    )
