"""The pictures that a training learns from: the training split, and any unlabelled ones that a teacher labels."""

from dataclasses import dataclass

import numpy as np

from nas.data.catalog import TRAIN
from nas.data.dataset import Dataset
from nas.data.examples import Examples
from nas.data.pictures.pixels import Shape
from nas.data.unlabelled import read_unlabelled


@dataclass(frozen=True)
class TrainingPictures:
    examples: Examples  # the labelled ones come first
    digests: np.ndarray


def training_pictures(
    images: Dataset, shape: Shape, unlabelled: str | None, taught: np.ndarray | None = None
) -> TrainingPictures:
    """If the digests of the pictures that a teacher has seen are given, other unlabelled ones are left out."""
    examples, digests = images.examples(TRAIN, shape), images.digests[images.splits[TRAIN]]
    if not unlabelled:
        return TrainingPictures(examples, digests)
    extra = read_unlabelled(unlabelled, images, examples.shape)
    if taught is not None:
        extra = extra.part(np.isin(extra.digests, taught))
    return TrainingPictures(extra.added_to(examples), np.concatenate([digests, extra.digests]))
