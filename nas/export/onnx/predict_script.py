"""The predict.py that is written beside an ONNX file. It is made of the code that `nas predict` runs."""

from nas.export.definitions import standalone_source
from nas.inference.exported import OnnxModel
from nas.tasks import TASKS

_SCRIPT = '''"""Usage: python predict.py [--min-confidence P] PICTURE...

For each picture it prints the path, the label, the probability, and `unknown` if the picture is unlike the training
ones or else `known`. With --min-confidence, the label is `unsure` for an unknown picture or a lower probability.

It needs onnxruntime, numpy and Pillow. TIFF, JPEG 2000 and 16-bit colour PNG also need tifffile and imagecodecs,
and HEIC needs pi-heif. In a service, import `answer` from this file and call it on each picture's path, or call
`model` for the raw outputs.
"""

from __future__ import annotations

import argparse
import sys
{code}

model = OnnxModel(str(pathlib.Path(__file__).with_name({file!r})))
classes = model.classes


def answer(path, min_confidence=0.0):
    """The label, its probability, and whether the picture is unknown. Either of the last two may be None."""
    outputs, novelty = model.with_novelty(path)
    probability, unknown = probability_for(outputs), None if novelty is None else bool(novelty > 1)
    is_unsure = min_confidence and probability is not None and (unknown or probability < min_confidence)
    return "unsure" if is_unsure else label_for(outputs, classes), probability, unknown


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("pictures", nargs="+")
    parser.add_argument("--min-confidence", type=float, default=0.0)
    arguments, answered = parser.parse_intermixed_args(), False
    if not 0 <= arguments.min_confidence <= 1:
        parser.error("--min-confidence is from 0 to 1, such as 0.9")
    for path in arguments.pictures:
        try:
            label, probability, unknown = answer(path, arguments.min_confidence)
        except UnreadableError as error:
            print(f"skipped {{path}}: {{error}}", file=sys.stderr)
            continue
        flag = {{True: "unknown", False: "known", None: ""}}[unknown]
        print(path, label, "" if probability is None else f"{{probability:.4f}}", flag, sep="\\t")
        answered = True
    if not answered:
        sys.exit(2)
'''


def predict_script(task: str, file: str) -> str:
    code = standalone_source([OnnxModel, TASKS[task].label_for, TASKS[task].probability_for])
    return _SCRIPT.format(code=code, file=file)
