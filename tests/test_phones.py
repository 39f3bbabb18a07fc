"""LiteRT, ExecuTorch and Core ML. The files are run by the platforms' own runtimes, with the lines of the docs."""

import json
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
from helpers import CLASSES, QUICK_FLAGS, SMALL_SPACE, calibrated, documented, every_kind_of_network, small_network

from nas import api
from nas.export.formats import write_verified
from nas.export.litert.flatbuffer import schema
from nas.export.source import Source
from nas.models.build import build_model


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
    assert documented("export.md", "LiteRT")["label"] == "red"
    assert zipfile.ZipFile("model.tflite").read("labels.txt").decode().split() == list(CLASSES)
    assert b"site-packages" not in Path("model.tflite").read_bytes()

    found = nas("export", trained.folder, "--format", "litert", "--quantize", "int8", "--data", pictures)
    interpreter = Interpreter("model.tflite")
    ends = [*interpreter.get_input_details(), *interpreter.get_output_details()]
    assert [(end["dtype"], end["shape"].tolist()) for end in ends] == [(np.int8, [1, 16, 16, 3]), (np.int8, [1, 3])]
    assert nas("evaluate", "model.tflite", pictures)["accuracy"] == found["accuracy_after"] > 0.9
    assert documented("export.md", "LiteRT")["label"] == "red"
    timed = nas("bench", "model.tflite", trained.folder, "--max-seconds", 0.01)
    assert timed["serving"]["litert"] and all(result["latency_ms"] > 0 for result in timed["results"])
    assert "cannot run" in nas.error("bench", "model.tflite", "--runtime", "onnxruntime")
    assert "is a trained model" in nas.error("export", "resnet18", "--out", "model.tflite")
    Path("cut.tflite").write_bytes(Path("model.tflite").read_bytes()[:900])
    assert "cannot open" in nas.error("predict", "cut.tflite", "photo.jpg")
    assert "ends in .tflite" in nas.error("export", trained.folder, "--format", "litert", "--out", "a.onnx")


@pytest.mark.parametrize("network", every_kind_of_network(), ids=lambda network: network.name)
def test_every_built_in_block_is_written_without_the_converter(network, monkeypatch):
    monkeypatch.setitem(sys.modules, "litert_torch", None)
    source = Source(network, calibrated(build_model(network, 3)), 3, CLASSES)
    assert write_verified(source, "litert", Path("a.tflite"))[1] < 1e-4


@pytest.mark.converters
def test_another_network_goes_through_the_converter(nas, pictures, offline_hub, monkeypatch):
    monkeypatch.setattr("nas.timing.latency.timer.time_models.__defaults__", (0,))
    model = api.train("timm:test_resnet", pictures, resolution=32, epochs=1, out="model")
    assert nas("export", "model", "--out", "a.tflite")["difference"] < 1e-4
    assert_same_answers("a.tflite", model, pictures, 1e-4)
    found = nas("export", "model", "--out", "a.tflite", "--input", "uint8", "--data", pictures, "--force")
    assert nas("evaluate", "a.tflite", pictures)["accuracy"] == found["accuracy_after"]
    stored = schema().ModelT.InitFromPackedBuf(Path("a.tflite").read_bytes())
    assert not any(buffer.offset for buffer in stored.buffers) and stored.metadata[-1].name == b"TFLITE_METADATA"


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
    assert documented("export.md", "ExecuTorch")["label"] == "red"
    assert [row["kind"] for row in nas("compare", trained.folder, "model.pte")["rows"]] == ["model", "pte"]


@pytest.mark.converters
@pytest.mark.parametrize("network", every_kind_of_network()[:3], ids=lambda network: network.name)
def test_an_executorch_program_is_one_delegate(network):
    from executorch.exir._serialize._program import deserialize_pte_binary

    write_verified(Source(network, calibrated(build_model(network, 3)), 3, CLASSES), "executorch", Path("a.pte"))
    plans = deserialize_pte_binary(Path("a.pte").read_bytes()).program.execution_plan
    (forward,) = (plan for plan in plans if plan.name == "forward")
    assert len(forward.delegates) == 1 and not forward.operators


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
