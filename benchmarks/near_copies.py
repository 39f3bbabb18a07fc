"""The near-copy check: how its time grows, and how many planted copies it finds.

The pictures are random crops of a quarter of DATA's photos, at 64 px. One in twenty has a copy, which is re-encoded,
brightened, cropped by up to a tenth, mirrored or turned. `ratio` is the time for --pictures over that for a tenth of
them, from the decoded pictures to the sets of copies and the signatures.
"""

import io
import time
from pathlib import Path

import common
import numpy as np
from PIL import Image, ImageEnhance, ImageOps

from nas.data.pictures.thumbnails import thumbnail_of
from nas.data.relatives.near_copies import near_copies
from nas.data.relatives.signatures import signatures_of

parser = common.parser(__doc__)
parser.add_argument("data", metavar="DATA", type=Path, help="a folder with a folder of JPEG photos for each class")
parser.add_argument("--pictures", type=int, default=100_000)
arguments = parser.parse_args()
files, rng = sorted(arguments.data.glob("*/*.jpg")), np.random.default_rng(0)
photos, classes = (
    [Image.open(f).convert("RGB") for f in files],
    np.unique([f.parent for f in files], return_inverse=True)[1],
)


def jpeg(image):
    image.save(file := io.BytesIO(), "JPEG", quality=70)
    return Image.open(file)


CHANGES = {
    "re-encoded": jpeg,
    "brightened": lambda image: ImageEnhance.Brightness(image).enhance(rng.uniform(0.8, 1.2)),
    "cropped": lambda image: image.crop((*rng.uniform(0, 3.2, 2), *rng.uniform(60.8, 64, 2))),
    "mirrored": ImageOps.mirror,
    "turned": lambda image: image.rotate(90),
}


def crop(photo):
    side = min(photo.size) // 2
    left, top = rng.integers(np.subtract(photo.size, side) + 1)
    return photo.resize((64, 64), box=(left, top, left + side, top + side)).rotate(90 * rng.integers(4))


def check(count):
    planted, sources = count // 21, rng.integers(len(photos), size=count - count // 21)
    pictures = [crop(photos[n]) for n in sources]
    pictures += [list(CHANGES.values())[n % len(CHANGES)](pictures[n]) for n in range(planted)]
    arrays, labels, started = (
        list(map(np.asarray, pictures)),
        classes[np.r_[sources, sources[:planted]]],
        time.process_time(),
    )
    thumbnails = np.stack(list(map(thumbnail_of, arrays)))
    signatures_of(thumbnails, sets := near_copies(thumbnails, labels))
    found = sets[:planted] == sets[-planted:]
    recall = {name: found[n :: len(CHANGES)].mean() for n, name in enumerate(CHANGES)}
    return {"pictures": count, "seconds": time.process_time() - started, "found": recall}


small, large = check(arguments.pictures // 10), check(arguments.pictures)
result = {"ratio": large["seconds"] / small["seconds"], "small": small, "large": large}
common.finish(arguments, result, f"{result['ratio']:.1f} times as long\n{small}\n{large}")
