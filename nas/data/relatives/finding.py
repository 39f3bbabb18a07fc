"""A dataset's sets of relatives and its signatures, worked out once and kept in the cache."""

import hashlib
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from nas.common.files import replacing
from nas.data.pictures.cache import Decoded
from nas.data.pictures.cache_folders import cache_folder
from nas.data.relatives.clips import clips
from nas.data.relatives.near_copies import near_copies
from nas.data.relatives.sets import joined
from nas.data.relatives.signatures import WORDS, signatures_of


class Relatives(NamedTuple):
    sets: np.ndarray  # for each picture, the number of its set
    signatures: np.ndarray


def find_relatives(
    decoded: Decoded, readable: np.ndarray, classes: np.ndarray, by_name: bool, cache: Path
) -> Relatives:
    """Each different picture is compared once, in the order of its digest, so that paths and seeds play no part."""
    facts = np.asarray(decoded.facts)
    readable = readable[np.lexsort((readable, classes[readable]))]
    digests, first, same = np.unique(facts["digest"][readable], return_index=True, return_inverse=True)
    rows = readable[first]
    names = [decoded.pictures.name(row) if by_name else "" for row in rows.tolist()]
    stamp = hashlib.sha256(digests.tobytes() + classes[rows].tobytes() + ascii(names).encode()).hexdigest()
    with cache_folder(cache, f"relatives {decoded.pictures.origin}", stamp) as folder:
        table = _stored(file := folder / "relatives.npy", len(rows))
        if table is None:
            thumbnails = facts["thumbnail"][rows]
            sets = joined(near_copies(thumbnails, classes[rows]), clips(names, thumbnails, classes[rows]))
            table = np.column_stack([sets.astype(np.uint64), signatures_of(thumbnails, sets)])
            with replacing(file) as draft:
                np.save(draft, table)
    found = Relatives(np.full(len(facts), 2 * len(facts)), np.zeros((len(facts), WORDS), np.uint64))
    found.sets[readable], found.signatures[readable] = table[same, 0], table[same, 1:]
    return found


def _stored(file: Path, rows: int) -> np.ndarray | None:
    """None if it is missing or damaged."""
    with suppress(OSError, ValueError, EOFError):
        table = np.load(file)
        return table if table.shape == (rows, 1 + WORDS) else None
    return None
