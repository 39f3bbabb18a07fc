"""Rebuild the demo data from Fashion-MNIST's IDX files (Debian's package dataset-fashion-mnist)."""

import argparse
import gzip
from pathlib import Path

import numpy as np

CLASSES = ("t-shirt", "trouser", "pullover", "dress", "coat", "sandal", "shirt", "sneaker", "bag", "ankle boot")
PER_CLASS = 600

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", type=Path, nargs="?", default=Path("/usr/share/datasets/fashion-mnist"))
folder = parser.parse_args().folder
images = np.frombuffer(gzip.decompress((folder / "train-images-idx3-ubyte.gz").read_bytes()), np.uint8, offset=16)
labels = np.frombuffer(gzip.decompress((folder / "train-labels-idx1-ubyte.gz").read_bytes()), np.uint8, offset=8)
chosen = np.sort(np.concatenate([np.flatnonzero(labels == label)[:PER_CLASS] for label in range(len(CLASSES))]))
out = Path(__file__).parents[1] / "nas" / "data" / "demo" / "fashion-mnist.npz"
np.savez_compressed(out, images=images.reshape(-1, 28, 28)[chosen], labels=labels[chosen], classes=CLASSES)
