"""The predict.py that is written beside an ONNX file. It prepares a picture as training did, and needs no torch."""

from textwrap import indent

from nas.data.pictures.pixels import LARGEST_VALUE, USUAL_NO_DATA
from nas.export.source import Source
from nas.tasks import TASKS

_SCRIPT = '''"""Usage: python predict.py PICTURE...  It needs onnxruntime, numpy and Pillow{needs}."""
import json, pathlib, sys
import numpy as np, onnxruntime
from PIL import Image, ImageOps

session = onnxruntime.InferenceSession(str(pathlib.Path(__file__).with_name({file!r})))
classes = json.loads(session.get_modelmeta().custom_metadata_map["classes"])
for path in sys.argv[1:]:
{body}
'''
_OPEN_PHOTO = """picture = ImageOps.exif_transpose(Image.open(path))
if picture.mode.startswith(("I", "F")):  # it has more than 8 bits, which Pillow would clip
    values = np.nan_to_num(np.float32(picture))
    factor = 255 if picture.mode == "F" and values.max() <= 1 else 1
    factor = 1 / 257 if picture.mode.startswith("I;16") or values.max() > 255 else factor
    picture = Image.fromarray(np.uint8((values * factor).round().clip(0, 255)))
picture = picture.convert("RGBA")
picture = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture).convert({mode!r})"""
_OPEN_BANDS = """if path.lower().endswith((".tif", ".tiff")):
    import tifffile
    with tifffile.TiffFile(path) as file:
        series = [each.asarray() for each in file.series if each.shape == file.series[0].shape]
        values, no_data = np.dstack(series), file.pages[0].tags.valueof("GDAL_NODATA", "nan")
elif path.lower().endswith(".npy"):
    values, no_data = np.load(path), "nan"
else:
    values, no_data = {read}, "nan"
values = np.atleast_3d(values)
if (values.dtype == np.uint8) == {is_deep}:
    sys.exit(f"{{path}} holds {{values.dtype}}, so its values are not on the scale that the model was trained on")
values = (values if values.shape[2] in ({channels}, {channels} + 1) else values.transpose(1, 2, 0))[..., {bands}]"""
_FILL = """values = np.float32(values)
missing = ~(abs(values) < {largest}) | np.isin(values, np.float32([float(no_data), *{marks}]))
values = np.ma.array(values, mask=missing)
values = np.float32(np.where(missing, values.mean((0, 1)).filled(0), values))"""
_FIT = {
    "crop": "picture = ImageOps.fit(picture, ({w}, {h}), Image.BICUBIC)",
    "squash": "picture = picture.resize(({w}, {h}), Image.BICUBIC)",
    "pad": """w, h = (max(1, round(side * min({w} / picture.width, {h} / picture.height))) for side in picture.size)
left, top = ({w} - w) // 2, ({h} - h) // 2
picture = picture.resize((w, h), Image.BICUBIC).crop((-left, -top, {w} - left, {h} - top))  # pads with 0""",
}
_FIT_BANDS = """bands = []
for picture in map(Image.fromarray, values.transpose(2, 0, 1).copy()):
{fit}
    bands.append(picture)
values = np.dstack(bands)"""
_RUN = 'outputs = session.run(None, {{"images": np.float32({values}).transpose(2, 0, 1)[None]{scale}}})[0][0]'
_RUN_PREPROCESSED = 'outputs = session.run(None, {{"pictures": {values}[None]}})[0][0]'


def predict_script(source: Source, file: str) -> str:
    pixels, resizes = source.pixel_format, not source.onnx.preprocess
    fit = _FIT[source.fit].format(w=source.spec.input.width, h=source.spec.input.height)
    if is_photo := pixels.is_viewable and not pixels.bands:
        steps = [_OPEN_PHOTO.format(mode="RGB" if pixels.channels == 3 else "L"), *[fit] * resizes]
    else:
        # Pillow keeps only 8 bits of a PNG with several channels.
        is_beyond_pillow = pixels.full_depth and pixels.channels > 1
        read = '__import__("imagecodecs").imread(path)' if is_beyond_pillow else "np.asarray(Image.open(path))"
        marks = [*USUAL_NO_DATA, *([] if pixels.no_data is None else [pixels.no_data])]
        steps = [
            _OPEN_BANDS.format(
                read=read,
                is_deep=pixels.full_depth,
                channels=pixels.channels,
                bands=list(pixels.bands or range(pixels.channels)),
            )
        ]
        steps += [_FILL.format(largest=LARGEST_VALUE, marks=marks)] * pixels.full_depth
        steps += [_FIT_BANDS.format(fit=indent(fit, "    "))] * resizes
    values, scale = "np.atleast_3d(picture)" if is_photo else "values", "" if pixels.full_depth else " / 255"
    steps.append((_RUN if resizes else _RUN_PREPROCESSED).format(values=values, scale=scale))
    steps.append(f'print(path, {TASKS[source.task].answer_in_python()}, sep="\\t")')
    needs = "" if is_photo else ", and tifffile for TIFFs"
    return _SCRIPT.format(file=file, needs=needs, body=indent("\n".join(steps), "    "))
