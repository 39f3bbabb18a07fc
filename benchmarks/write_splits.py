"""Copy a dataset into train/, validation/ and test/ folders, so that later changes to splitting cannot move a picture.

With --labelled-share, only that share of each class's training pictures is copied to train/. The others go, without
their labels, to a folder beside OUT whose name ends in -unlabelled. `ratio` is the share of the pictures in train/.
"""

import shutil
from pathlib import Path

import common
import numpy as np

from nas.data.dataset import load
from nas.data.discovery import discover
from nas.data.options import DataOptions
from nas.data.splits import places_in_class

parser = common.parser(__doc__)
parser.add_argument("data", metavar="DATA", help="a folder with a folder of pictures for each class")
parser.add_argument("folder", metavar="OUT", type=Path)
parser.add_argument("--labelled-share", type=float, default=1.0)
arguments = parser.parse_args()
images = load(discover(arguments.data, DataOptions()), DataOptions())


def copy(index, folder):
    source = Path(images.catalog.pictures.name(index))
    folder.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(source, folder / f"{index}{source.suffix}")


counts = {}
for split, indices in images.splits.items():
    labels = images.labels[indices]
    share = arguments.labelled_share if split == "train" else 1.0
    is_kept = places_in_class(labels) < share * np.bincount(labels)[labels]
    for index, label in zip(indices[is_kept], labels[is_kept], strict=True):
        copy(index, arguments.folder / split / images.classes[label])
    for index in indices[~is_kept]:
        copy(index, Path(f"{arguments.folder}-unlabelled"))
    counts[split] = int(is_kept.sum())
common.finish(arguments, {"ratio": counts["train"] / len(images.labels), **counts}, str(counts))
