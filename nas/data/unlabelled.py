"""Pictures without labels, which a student learns from through its teacher."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from nas.common.errors import require
from nas.common.files import PathLike
from nas.common.progress import inform_once
from nas.common.units import is_none
from nas.data.catalog import TEST, VALIDATION, PictureFiles, Selection
from nas.data.dataset import Dataset
from nas.data.examples import Examples
from nas.data.pictures.cache import Decoded, decode
from nas.data.pictures.pixels import Shape
from nas.data.relatives.finding import find_relatives
from nas.data.seen import marks_of
from nas.data.sources import archives
from nas.data.sources.listing import list_folder


@dataclass(frozen=True)
class Unlabelled:
    decoded: Decoded
    rows: np.ndarray  # those that can be read, and are neither in the labelled data nor related to its held-out part
    signatures: np.ndarray  # of every picture in `decoded`

    @property
    def digests(self) -> np.ndarray:
        return np.asarray(self.decoded.facts["digest"])[self.rows]

    @property
    def marks(self) -> np.ndarray:
        return marks_of(self.digests, self.signatures[self.rows])

    def part(self, positions: slice | np.ndarray) -> "Unlabelled":
        return replace(self, rows=self.rows[positions])

    def added_to(self, labelled: Examples) -> Examples:
        blank = np.full((len(self.rows), *labelled.labels.shape[1:]), labelled.task.no_label, labelled.labels.dtype)
        labels = np.concatenate([labelled.labels, blank])
        return Examples(_Joined(labelled, self), np.arange(len(labels)), labels, labelled.shape, labelled.task)


def read_unlabelled(path: PathLike, images: Dataset, shape: Shape | None) -> Unlabelled:
    """Nothing is trained on that would give a validation or test picture away."""
    root, options = Path(path).expanduser().resolve(), images.options
    is_archive = root.is_file() and root.name.lower().endswith(archives.SUFFIXES)
    require(root.is_dir() or is_archive, f"--unlabelled {path} is not a folder or an archive of pictures")
    root = archives.unpack(root, options.cache) if is_archive else root
    pictures = PictureFiles(str(root), list_folder(root).pictures)
    require(len(pictures) > 0, f"--unlabelled {path} holds no pictures")
    decoded = decode(pictures, np.arange(len(pictures)), images.pixels, shape, options.cache, options.strict)
    rows = np.flatnonzero(decoded.facts["decoded"] & ~np.isin(decoded.facts["digest"], images.digests))
    is_related, signatures = _relatives_of_held_out(decoded, images)
    rows = rows[~is_related[rows]]
    inform_once(
        f"Unlabelled: {len(rows)} of {len(pictures)} pictures can be used. "
        "The others cannot be read, or are in the labelled data, or are copies of held-out pictures"
    )
    return Unlabelled(decoded, rows, signatures)


def _relatives_of_held_out(decoded: Decoded, images: Dataset) -> tuple[np.ndarray, np.ndarray]:
    """For each unlabelled picture, whether it is related to a held-out one, and its signature."""
    held_out, count = np.r_[images.splits[VALIDATION], images.splits[TEST]], len(decoded.facts)
    facts = np.concatenate([decoded.facts, images.decoded.facts[held_out]])
    parts = [("", decoded.pictures), ("", Selection([("", images.catalog.pictures)], held_out.tolist()))]
    both = replace(
        decoded, facts=facts, pictures=Selection(parts, range(len(facts)), f"{decoded.pictures.origin} held out")
    )
    by_name, one_class = not is_none(images.options.group or ""), np.zeros(len(facts), np.int64)
    sets, signatures = find_relatives(both, np.flatnonzero(facts["decoded"]), one_class, by_name, images.options.cache)
    return np.isin(sets[:count], sets[count:]), signatures[:count]


@dataclass(frozen=True)
class _Joined:
    labelled: Examples
    unlabelled: Unlabelled

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        is_labelled, extra = rows < len(self.labelled), self.unlabelled
        parts = [self.labelled.read(rows[is_labelled])] if is_labelled.any() else []
        if not is_labelled.all():
            parts.append(extra.decoded[extra.rows[rows[~is_labelled] - len(self.labelled)]])
        return np.concatenate(parts)[np.argsort(np.argsort(~is_labelled, kind="stable"))]
