"""How many strange pictures a fit's recommended model flags as unknown, and how many of its own test pictures.

OTHERS has a folder for each kind of strange picture; --skip names those that belong to the model's classes after all.
`ratio` is the share of OTHERS that is flagged. `at_5_percent` is that share at the threshold which flags exactly 5% of
the test pictures, for the novelty and for the top probability.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import common
import numpy as np
from PIL import Image

from nas import api
from nas.api.models import predictor
from nas.data.pictures.decoding import open_picture
from nas.data.pictures.pixels import convert

parser = common.parser(__doc__)
parser.add_argument("fit", metavar="FIT")
parser.add_argument("test", metavar="TEST", type=Path)
parser.add_argument("others", metavar="OTHERS", type=Path)
parser.add_argument("--skip", nargs="*", default=["lotus", "sunflower", "water_lilly"])
arguments = parser.parse_args()

model = api.load_model(arguments.fit)
opened = predictor(model)
own = sorted(arguments.test.glob("*/*"))
others = [file for file in sorted(arguments.others.glob("*/*")) if file.parent.name not in arguments.skip]


def strangeness(files):
    """The novelty, and minus the top probability."""
    found = opened.results_for(lambda file: convert(open_picture(str(file)), opened.shape.pixels), files)
    return np.array([(each.novelty, -opened.task.probability_for(each.outputs)) for _, each in found])


with tempfile.TemporaryDirectory() as folder:
    noise = np.random.default_rng(0).integers(256, size=(160, 160, 3), dtype=np.uint8)
    frames = {"black": Image.new("RGB", (160, 160)), "white": Image.new("RGB", (160, 160), "white")}
    for name, image in (frames | {"noise": Image.fromarray(noise)}).items():
        image.save(Path(folder, f"{name}.png"))
    checked = [*sorted(Path(folder).glob("*.png")), *own, *others[::5]]
    expected = model.predict(checked).predictions
    script = [sys.executable, model.folder / "predict.py", *checked]
    printed = subprocess.run(script, capture_output=True, text=True, check=True).stdout.splitlines()
served = [(line.split("\t")[1], line.endswith("\tunknown")) for line in printed]
usual, strange = strangeness(own), strangeness(others)
novelty, probability = (strange > np.quantile(usual, 0.95, axis=0)).mean(0).tolist()
result = {
    "ratio": float(np.mean(strange[:, 0] > 1)),
    "test_flagged": float(np.mean(usual[:, 0] > 1)),
    "at_5_percent": {"novelty": novelty, "probability": probability},
    "frames": {Path(each.path).stem: each.unknown for each in expected[:3]},
    "script_agrees": float(np.mean([a == (b.label, b.unknown) for a, b in zip(served, expected, strict=True)])),
    "model": model.folder.name,
    "others": len(others),
}
common.finish(arguments, result, "\n".join(f"{key}: {value}" for key, value in result.items()))
