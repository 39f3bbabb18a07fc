"""What a model has seen, so that its accuracy is never measured on those pictures."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from nas.common.errors import UserError


@dataclass(frozen=True)
class Seen:
    """Digests of pictures, and of the groups that they belong to."""

    trained: np.ndarray
    validated: np.ndarray

    @property
    def everything(self) -> np.ndarray:
        return np.union1d(self.trained, self.validated)

    def __or__(self, other: "Seen") -> "Seen":
        return Seen(np.union1d(self.trained, other.trained), np.union1d(self.validated, other.validated))


NOTHING = Seen(np.empty(0, np.uint64), np.empty(0, np.uint64))


def group_digest(column: str, name: str) -> int:
    return int.from_bytes(hashlib.sha256(f"{column.casefold()}\0{name}".encode()).digest()[:8])


def load_seen(path: Path) -> np.ndarray:
    try:
        return np.load(path, allow_pickle=False)
    except (OSError, ValueError, EOFError):
        raise UserError(
            f"{path} is missing or damaged. It lists the pictures that the model has seen, so restore it from a copy"
        ) from None
