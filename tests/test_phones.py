"""LiteRT, ExecuTorch and Core ML. The files are run by the platforms' own runtimes, with the lines of the docs."""

import json
import re
import shutil
import subprocess
import sys
import zipfile
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from helpers import CLASSES, QUICK_FLAGS, SMALL_SPACE, small_network, with_lived_in_weights

from nas import Stage, Stem, api
from nas.export.litert import graph, writer
from nas.export.source import Source
from nas.models.build import build_model


def documented(title, **names):
    """Runs the first Python block under this heading."""
    section = (Path(__file__).parents[1] / "docs/export.md").read_text().partition(f"## {title}\n")[2]
    exec(re.search(r"```python\n(.*?)```", section, re.S)[1], names)
    return names


def assert_same_answers(file, trained, pictures, tolerance):
    ours, theirs = (api.predict(model, pictures).predictions for model in (trained, file))
    assert [each.label for each in theirs] == [each.label for each in ours]
    assert [each.probability for each in theirs] == pytest.approx([each.probability for each in ours], abs=tolerance)


def test_a_litert_file_serves_as_float_and_as_int8(nas, trained, pictures, monkeypatch):
    from ai_edge_litert.interpreter import Interpreter

    monkeypatch.setattr("nas.timing.latency.timer.time_models.__defaults__", (0,))
    shutil.copy(pictures / "red/0.png", "photo.jpg")
    assert nas("export", trained.folder, "--out", "model.tflite")["difference"] < 1e-4
    assert_same_answers("model.tflite", trained, pictures, 1e-4)
    assert documented("LiteRT")["label"] == "red"
    assert zipfile.ZipFile("model.tflite").read("labels.txt").decode().split() == list(CLASSES)
    assert b"site-packages" not in Path("model.tflite").read_bytes()

    found = nas("export", trained.folder, "--format", "litert", "--quantize", "int8", "--data", pictures)
    interpreter = Interpreter("model.tflite")
    ends = [*interpreter.get_input_details(), *interpreter.get_output_details()]
    assert [(end["dtype"], end["shape"].tolist()) for end in ends] == [(np.int8, [1, 16, 16, 3]), (np.int8, [1, 3])]
    assert nas("evaluate", "model.tflite", pictures)["accuracy"] == found["accuracy_after"] > 0.9
    assert documented("LiteRT")["label"] == "red"
    timed = nas("bench", "model.tflite", trained.folder, "--max-seconds", 0.01)
    assert timed["serving"]["litert"] and all(result["latency_ms"] > 0 for result in timed["results"])
    assert "cannot run" in nas.error("bench", "model.tflite", "--runtime", "onnxruntime")
    assert "is a trained model" in nas.error("export", "resnet18", "--out", "model.tflite")
    Path("cut.tflite").write_bytes(Path("model.tflite").read_bytes()[:900])
    assert "cannot open" in nas.error("predict", "cut.tflite", "photo.jpg")
    assert "ends in .tflite" in nas.error("export", trained.folder, "--format", "litert", "--out", "a.onnx")


def test_the_graph_that_is_timed_has_the_converters_operators(trained):
    from ai_edge_litert.tools import flatbuffer_utils as tools

    def operators(content):
        model = tools.read_model_from_bytearray(content)
        main = model.subgraphs[0]
        return Counter(
            (tools.opcode_to_name(model, each.opcodeIndex), np.prod(main.tensors[each.outputs[0]].shape))
            for each in main.operators
        )

    stages = [Stage("mbconv", 5, 2, 2, 16, 1, 0.25, "hardswish", gate="hardsigmoid"), Stage("basic", 3, 1, 2, 8, 1)]
    network = replace(trained.record.spec, stem=Stem(8, 1), stages=stages, hidden=8)
    source = Source(network, with_lived_in_weights(build_model(network, 3)), 3)
    assert operators(graph.network_model(network, 3)) == operators(writer.litert_model(source))


def test_a_search_and_a_kit_take_their_latency_from_litert(nas, pictures, monkeypatch):
    monkeypatch.setattr("nas.timing.latency.timer._REFERENCE_SECONDS", 0)
    Path("space.yaml").write_text(SMALL_SPACE)
    words = ("search", pictures, "--space", "space.yaml", "--trials", 1, *QUICK_FLAGS, "--out", "run")
    found = nas(*words, "--runtime", "litert")
    assert found["serving"]["litert"] and found["best"]["latency_ms"] > 0
    assert "are for" in nas.error(*words, "--runtime", "onnxruntime")
    nas("profile", "--space", "space.yaml", "--runtime", "litert", "--kit", "kit")
    script = "import sys, runpy; sys.modules.update(torch=None, onnxruntime=None)"
    script += "; runpy.run_path('kit/measure.py', run_name='__main__')"
    subprocess.run([sys.executable, "-c", script, "--passes", "1"], check=True)
    assert "LiteRT" in nas.text("bench", "run", "--profile", "kit/profile.json")


@pytest.mark.converters
def test_an_executorch_program_serves(nas, trained, pictures):
    shutil.copy(pictures / "red/0.png", "photo.jpg")
    for _ in range(2):  # it replaces its own file
        assert nas("export", trained.folder, "--out", "model.pte")["difference"] < 1e-4
    assert_same_answers("model.pte", trained, pictures, 1e-4)
    assert nas("evaluate", "model.pte", pictures)["accuracy"] == trained.record.test_accuracy
    assert documented("ExecuTorch")["label"] == "red"
    assert [row["kind"] for row in nas("compare", trained.folder, "model.pte")["rows"]] == ["model", "pte"]


@pytest.mark.converters
def test_a_core_ml_package_takes_an_image_and_gives_a_label(nas, trained):
    import coremltools

    for _ in range(2):
        assert ("was not run" in nas.text("export", trained.folder, "--format", "coreml")) == (sys.platform != "darwin")
    package = coremltools.models.MLModel("model.mlpackage", skip_model_load=True)
    interface = package.get_spec().description
    assert interface.input[0].type.imageType.width == 16 and interface.predictedFeatureName == "label"
    assert {output.name for output in interface.output} == {"label", "label_probs"}
    assert json.loads(package.user_defined_metadata["classes"]) == list(CLASSES)
    Path("mine.mlpackage").mkdir()
    assert "is a folder" in nas.error("export", trained.folder, "--out", "mine.mlpackage", "--force")


@pytest.mark.converters
@pytest.mark.parametrize("suffix", [".tflite", ".pte", ".mlpackage"])
def test_deep_oblong_pictures_with_numeric_targets_convert(suffix):
    values = np.random.default_rng(0).uniform(400, 4000, 40)
    data = np.broadcast_to(values[:, None, None, None], (40, 16, 32, 5)).astype(np.uint16), 1000 + values
    model = api.train(small_network(), data, task="regression", epochs=2, out="model")
    path = api.export(model, out=f"a{suffix}").path
    assert suffix == ".mlpackage" or api.evaluate(path, data).accuracy == pytest.approx(
        model.record.test_accuracy, abs=1e-3
    )
