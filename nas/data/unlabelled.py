"""Pictures without labels, which a student learns from through its teacher."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from nas.common.errors import require
from nas.common.files import PathLike
from nas.common.progress import inform_once
from nas.data.catalog import PictureFiles
from nas.data.dataset import Dataset, Examples
from nas.data.pictures.cache import Decoded, decode
from nas.data.pictures.pixels import Shape
from nas.data.sources import archives
from nas.data.sources.listing import list_folder


@dataclass(frozen=True)
class Unlabelled:
    decoded: Decoded
    rows: np.ndarray  # those that can be read, and are not in the labelled data

    @property
    def digests(self) -> np.ndarray:
        return np.asarray(self.decoded.facts["digest"])[self.rows]

    def part(self, positions: slice | np.ndarray) -> "Unlabelled":
        return replace(self, rows=self.rows[positions])

    def added_to(self, labelled: Examples) -> Examples:
        blank = np.full((len(self.rows), *labelled.labels.shape[1:]), labelled.task.no_label, labelled.labels.dtype)
        labels = np.concatenate([labelled.labels, blank])
        return replace(labelled, store=_Joined(labelled, self), rows=np.arange(len(labels)), labels=labels)


def read_unlabelled(path: PathLike, images: Dataset, shape: Shape | None) -> Unlabelled:
    """Copies of the labelled pictures are left out, so that no validation or test picture is trained on."""
    root, options = Path(path).expanduser().resolve(), images.options
    is_archive = root.is_file() and root.name.lower().endswith(archives.SUFFIXES)
    require(root.is_dir() or is_archive, f"--unlabelled {path} is not a folder or an archive of pictures")
    root = archives.unpack(root, options.cache) if is_archive else root
    pictures = PictureFiles(str(root), list_folder(root).pictures)
    require(len(pictures) > 0, f"--unlabelled {path} holds no pictures")
    decoded = decode(pictures, np.arange(len(pictures)), images.pixels, shape, options.cache, options.strict)
    rows = np.flatnonzero(decoded.facts["decoded"] & ~np.isin(decoded.facts["digest"], images.digests))
    inform_once(
        f"Unlabelled: {len(rows)} of {len(pictures)} pictures can be used. "
        "The others cannot be read, or are in the labelled data"
    )
    return Unlabelled(decoded, rows)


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
