"""The predict.py that is written beside an ONNX file. It prepares a picture as training did, and needs no torch."""

from nas.export.source import Source

_SCRIPT = '''"""Usage: python predict.py PICTURE...  It needs onnxruntime, numpy and Pillow."""
import json, pathlib, sys
import numpy as np, onnxruntime
from PIL import Image, ImageOps

session = onnxruntime.InferenceSession(str(pathlib.Path(__file__).with_name({file!r})))
classes = json.loads(session.get_modelmeta().custom_metadata_map["classes"])
for path in sys.argv[1:]:
{body}
'''
_OPEN = """picture = ImageOps.exif_transpose(Image.open(path)).convert("RGBA")
picture = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture).convert("RGB")"""
_FIT = {
    "crop": "picture = ImageOps.fit(picture, ({w}, {h}), Image.BICUBIC)",
    "squash": "picture = picture.resize(({w}, {h}), Image.BICUBIC)",
    "pad": """w, h = (max(1, round(side * min({w} / picture.width, {h} / picture.height))) for side in picture.size)
left, top = ({w} - w) // 2, ({h} - h) // 2
picture = picture.resize((w, h), Image.BICUBIC).crop((-left, -top, {w} - left, {h} - top))  # pads with 0""",
}
_RUN = 'outputs = session.run(None, {"images": np.float32(picture).transpose(2, 0, 1)[None] / 255})[0][0]'
_RUN_PREPROCESSED = 'outputs = session.run(None, {"pictures": np.asarray(picture)[None]})[0][0]'
_PRINT = 'print(path, classes[outputs.argmax()], sep="\\t")'


def predict_script(source: Source, file: str) -> str:
    fit = _FIT[source.fit].format(w=source.spec.input.width, h=source.spec.input.height)
    steps = [_OPEN, *([_RUN_PREPROCESSED] if source.onnx.preprocess else [fit, _RUN]), _PRINT]
    return _SCRIPT.format(file=file, body="\n".join(f"    {line}" for line in "\n".join(steps).splitlines()))
