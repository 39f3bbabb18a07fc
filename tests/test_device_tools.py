"""Our files in the tools that users take them to: TFLite Micro, Vela, MediaPipe and OpenVINO."""

import random
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from helpers import CLASSES, documented, every_kind_of_network, picture, save
from PIL import Image

from nas import api
from nas.export.litert.graph import network_model
from nas.graphs.footprint import ram_kb
from nas.inference.exported import LiteRTModel, as_floats
from nas.pruning.groups import Groups

pytestmark = pytest.mark.converters


@pytest.fixture(autouse=True)
def without_telemetry(monkeypatch):
    monkeypatch.setenv("CI", "true")  # OpenVINO then sends none
    monkeypatch.setattr("nas.timing.latency.timer.time_models.__defaults__", (0,))


@pytest.fixture
def photos(pictures):
    return [pictures / name / f"{number}.png" for name in CLASSES for number in range(8)]


def labels(model, photos):
    return [each.label for each in api.predict(model, photos).predictions]


def test_tflite_micro_gives_litert_s_outputs_in_the_stated_arena(trained, pictures, photos):
    from tflite_micro.python.tflite_micro import runtime

    export = api.export(trained, out="model.tflite", quantize="int8", data=pictures)
    micro = runtime.Interpreter.from_file("model.tflite", arena_size=round(1000 * export.ram_kb))
    litert, grid = LiteRTModel(export.path.read_bytes()), micro.get_output_details(0)["quantization_parameters"]
    for photo in photos:
        pixels = np.asarray(Image.open(photo))[None]
        micro.set_input((pixels.astype(int) - 128).astype(np.int8), 0)
        micro.invoke()
        expected = litert.run(as_floats(pixels)).outputs / grid["scales"] + grid["zero_points"]
        assert np.abs(micro.get_output(0) - expected).max() < 4  # the two round differently


def test_the_arena_is_never_too_small_nor_much_too_large(capfd):
    from tflite_micro.python.tflite_micro import runtime

    rng = random.Random(0)
    parents = [replace(each, resolution=size) for each in every_kind_of_network(gelu=False) for size in (33, 96)]
    for network in [*parents, *(Groups.of(parent, 10).sample(rng) for parent in parents)]:
        predicted = round(1000 * ram_kb(network, 10))
        interpreter = runtime.Interpreter.from_bytes(network_model(network, 10, int8=True), arena_size=predicted)
        interpreter.invoke()
        interpreter.print_allocations()
        used = int(re.search(r"allocation total (\d+)", capfd.readouterr().err)[1])
        assert used <= predicted <= 1.15 * used


@pytest.mark.parametrize("input", ["int8", "uint8"])
def test_vela_puts_every_operator_on_the_npu(trained, pictures, input):
    api.export(trained, out="model.tflite", input=input, data=pictures)
    words = [sys.executable, "-m", "ethosu.vela", "model.tflite", "--accelerator-config", "ethos-u55-128"]
    summary = subprocess.run(words, capture_output=True, text=True, check=True).stdout
    assert re.search(r"CPU operators = 0 \(0\.0%\)", summary), summary


@pytest.mark.parametrize("is_integer", [False, True])
def test_mediapipe_gives_our_labels(trained, pictures, photos, is_integer):
    api.export(trained, out="phone.tflite", **({"input": "uint8", "data": pictures} if is_integer else {}))
    for photo, label in list(zip(photos, labels(trained, photos), strict=True))[::4]:
        Image.open(photo).save("photo.jpg", quality=95)
        assert documented("android.md", "Try it on your computer first")["label"] == label


@pytest.mark.parametrize("options", [{"preprocess": True}, {"quantize": "int8"}])
def test_openvino_computes_what_onnx_runtime_does(trained, pictures, options):
    import onnxruntime
    import openvino

    path = api.export(trained, out="a.onnx", data=pictures if "quantize" in options else None, **options).path
    theirs = openvino.Core().compile_model(path, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    ours = onnxruntime.InferenceSession(path)
    for number, size in enumerate([(90, 60), (16, 16), (11, 40)]):  # noise, on which antialiasing matters most
        image = picture(CLASSES[number], 0, 90).resize(size if "preprocess" in options else (16, 16), Image.NEAREST)
        pixels = np.asarray(image)[None] if "preprocess" in options else as_floats(np.asarray(image)[None])
        expected = ours.run(None, {ours.get_inputs()[0].name: pixels})[0]
        assert theirs(pixels)[0] == pytest.approx(expected, abs=0.05 * float(np.abs(expected).max()))


def test_the_microcontroller_guide_s_check_runs(trained, pictures):
    api.export(trained, out="model.tflite", quantize="int8", data=pictures)
    shutil.copy(save(picture("red", 0, 40), Path("red.png")), "photo.jpg")
    assert documented("microcontroller.md", "Try it on your computer first")["label"] == "red"
