"""A fit for a microcontroller, and its recommended model in the tools that users take it to. It needs `test-tools`.

DATA has train/, validation/ and test/ folders. Each agreement is the share of the test pictures that get the label of
`nas predict`: with the int8 file for an integer tool, and with the model's folder otherwise. `ratio` is the predicted
arena over the one that TFLite Micro uses. The same command resumes.
"""

import os
import re
import subprocess
import sys
import timeit
from pathlib import Path

import common
import numpy as np
import torch
from PIL import Image, ImageOps

from nas import api

os.environ["CI"] = "true"  # OpenVINO then sends no telemetry
ALLOCATIONS = (
    "import sys; from tflite_micro.python.tflite_micro import runtime;"
    "runtime.Interpreter.from_file(sys.argv[1], arena_size=int(sys.argv[2])).print_allocations()"
)

parser = common.parser(__doc__)
parser.add_argument("data", metavar="DATA", type=Path)
parser.add_argument("--max-ram-kb", type=float, default=256)
parser.add_argument("--max-flash-kb", type=float, default=512)
parser.add_argument("--time", default="5m")
parser.add_argument("--work", type=Path, required=True, help="the fit and the files are kept here")
arguments = parser.parse_args()

limits = {"max_ram_kb": arguments.max_ram_kb, "max_flash_kb": arguments.max_flash_kb}
fit = api.fit(arguments.data, time=arguments.time, out=arguments.work / "fit", **limits)
model, files = api.load_model(fit), sorted((arguments.data / "test").glob("*/*"))
photos = [Image.open(file).convert("RGB") for file in files]
resized = [np.array(ImageOps.fit(photo, model.input.shape[:0:-1])) for photo in photos]
classes, arena = model.record.classes, round(1000 * arguments.max_ram_kb)


def exported(name, **options):
    return api.export(model, out=arguments.work / name, force=True, **options).path


def agreement(labels, reference):
    return float(np.mean(np.equal(labels, [each.label for each in api.predict(reference, files).predictions])))


def output_of(*words):
    done = subprocess.run([sys.executable, *map(str, words)], capture_output=True, text=True, check=True)
    return done.stdout + done.stderr


def in_tflite_micro(path):
    from tflite_micro.python.tflite_micro import runtime

    interpreter, labels = runtime.Interpreter.from_file(str(path), arena_size=arena), []
    for pixels in resized:
        interpreter.set_input((pixels.astype(int) - 128).astype(np.int8)[None], 0)
        interpreter.invoke()
        labels.append(classes[interpreter.get_output(0).argmax()])
    used = int(re.search(r"allocation total (\d+)", output_of("-c", ALLOCATIONS, path, arena))[1])
    return {"agreement": agreement(labels, path), "arena_kb": used / 1000}


def in_vela(path):
    words = ("--accelerator-config", "ethos-u55-128", "--output-dir", arguments.work / "vela")
    summary = output_of("-m", "ethosu.vela", path, *words)
    return {place: int(re.search(rf"{place} operators = (\d+)", summary)[1]) for place in ("CPU", "NPU")}


def in_mediapipe(path, reference):
    import mediapipe as mp

    with mp.tasks.vision.ImageClassifier.create_from_model_path(str(path)) as classifier:

        def label(pixels):
            result = classifier.classify(mp.Image(mp.ImageFormat.SRGB, pixels))
            return result.classifications[0].categories[0].category_name

        ways = {"resized by the caller": resized, "resized by MediaPipe": map(np.array, photos)}
        return {way: agreement(list(map(label, pictures)), reference) for way, pictures in ways.items()}


def in_openvino(path):
    import openvino

    compiled = openvino.Core().compile_model(path, "CPU")
    return agreement([classes[compiled(np.array(photo)[None])[0].argmax()] for photo in photos], model)


def executorch_over_litert(program, file):
    """Both are in float, on one thread. The quickest of many turns counts."""
    from ai_edge_litert.interpreter import Interpreter
    from executorch.extension.pybindings.portable_lib import _unsafe_reset_threadpool
    from executorch.runtime import Runtime

    _unsafe_reset_threadpool(1)
    loaded, picture = Runtime.get().load_program(program), torch.rand(1, *model.input.shape)
    forward, interpreter = loaded.load_method("forward"), Interpreter(str(file), num_threads=1)
    interpreter.allocate_tensors()
    calls = (lambda: forward.execute([picture]), interpreter.invoke)
    seconds = np.min([[timeit.timeit(call, number=20) for call in calls] for _ in range(50)], axis=0)
    return float(seconds[0] / seconds[1])


integers, exact, chosen = exported("int8.tflite"), exported("float.tflite", quantize="none"), fit.recommended
keys = ("name", "resolution", "accuracy", "test_accuracy", "latency_ms", "costs")
result = {
    "recommended": {key: getattr(chosen, key) for key in keys} | {"file_kb": integers.stat().st_size / 1000},
    "float_test_accuracy": model.record.test_accuracy,
    "seconds": fit.record.seconds,
    "tflite_micro": in_tflite_micro(integers),
    "vela": in_vela(integers),
    "mediapipe_uint8": in_mediapipe(exported("uint8.tflite", input="uint8"), integers),
    "mediapipe_float": in_mediapipe(exact, model),
    "openvino": in_openvino(exported("model.onnx", preprocess=True)),
    "executorch_over_litert": executorch_over_litert(exported("model.pte"), exact),
}
result = {"ratio": chosen.costs["ram_kb"] / result["tflite_micro"]["arena_kb"], **result}
text = "\n".join(f"{key}: {value}" for key, value in result.items())
common.finish(arguments, result | {"conditions": common.conditions()}, text)
