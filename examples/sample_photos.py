"""Writes a small folder of pictures, sorted into a folder for each class, for docs/tutorial.md."""

import sys
from importlib.resources import files
from pathlib import Path

import numpy as np
from PIL import Image

root = Path(sys.argv[1] if len(sys.argv) > 1 else "photos")
if root.exists():
    sys.exit(f"{root} exists already, so nothing is added to it")
demo = np.load(str(files("nas.data.demo") / "fashion-mnist.npz"))
images, labels = (next(demo[key] for key in demo if word in key) for word in ("images", "labels"))
for label, name in {1: "trousers", 7: "sneakers", 8: "bags", 9: "boots"}.items():
    (root / name).mkdir(parents=True, exist_ok=True)
    for number, image in enumerate(images[labels == label][:150]):
        Image.fromarray(image).save(root / name / f"{number}.png")
print(f"Wrote {root}")
