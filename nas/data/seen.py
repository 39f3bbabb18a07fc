"""What a model has seen, so that its accuracy is never measured on those pictures.

It is kept as *marks*: a row for each picture or group, with its digest and then any signature.
"""

import hashlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from nas.common.errors import UserError
from nas.data.relatives.signatures import WORDS


def marks_of(digests: np.ndarray, signatures: np.ndarray | None = None) -> np.ndarray:
    blank = np.zeros((len(digests), WORDS), np.uint64)
    return np.column_stack([digests.astype(np.uint64), blank if signatures is None else signatures])


def united(*parts: np.ndarray) -> np.ndarray:
    """One row for each digest, with its signature if any part has that."""
    marks = np.concatenate(parts)
    marks = marks[np.argsort(~marks[:, 1:].any(axis=1), kind="stable")]
    return marks[np.unique(marks[:, 0], return_index=True)[1]]


NO_MARKS = marks_of(np.empty(0))


@dataclass(frozen=True)
class Seen:
    trained: np.ndarray
    validated: np.ndarray

    @property
    def everything(self) -> np.ndarray:
        return united(self.trained, self.validated)

    def __or__(self, other: "Seen") -> "Seen":
        return Seen(united(self.trained, other.trained), united(self.validated, other.validated))


NOTHING = Seen(NO_MARKS, NO_MARKS)


def group_digest(column: str, name: str) -> int:
    return int.from_bytes(hashlib.sha256(f"{column.casefold()}\0{name}".encode()).digest()[:8])


def load_seen(path: Path) -> np.ndarray:
    try:
        stored = np.load(path, allow_pickle=False)
    except (OSError, ValueError, EOFError):
        raise UserError(
            f"{path} is missing or damaged. It lists the pictures that the model has seen, so restore it from a copy"
        ) from None
    return marks_of(stored) if stored.ndim == 1 else stored  # models before version 4 kept only the digests
