"""The predict.py that is written beside an ONNX file. It is made of the code that `nas predict` runs."""

from nas.export.definitions import standalone_source
from nas.inference.exported import OnnxModel
from nas.tasks import TASKS

_SCRIPT = '''"""Usage: python predict.py PICTURE...

It needs onnxruntime, numpy and Pillow. TIFF, JPEG 2000 and 16-bit colour PNG also need tifffile and imagecodecs,
and HEIC needs pi-heif.
In a service, import `model` from this file and call it on each picture's path.
"""

from __future__ import annotations

import pathlib
import sys
{code}

model = OnnxModel(str(pathlib.Path(__file__).with_name({file!r})))
classes = model.classes

if __name__ == "__main__":
    answered = False
    for path in sys.argv[1:]:
        try:
            outputs, answered = model(path), True
            print(path, label_for(outputs, classes), sep="\\t")
        except UnreadableError as error:
            print(f"skipped {{path}}: {{error}}", file=sys.stderr)
    if not answered:
        sys.exit(2)
'''


def predict_script(task: str, file: str) -> str:
    return _SCRIPT.format(code=standalone_source([OnnxModel, TASKS[task].label_for]), file=file)
