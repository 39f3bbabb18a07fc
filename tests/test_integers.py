"""All-integer files: how they are made, what they need on a microcontroller, and the limits on that."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from helpers import CLASSES, QUICK_FLAGS, SMALL_SPACE, calibrated, every_kind_of_network, small_network

from nas import Stage, UserError, api
from nas.export.graph_module import GraphModule
from nas.export.litert.flatbuffer import parsed, schema
from nas.export.litert.writer import integer_file
from nas.export.onnx.quantized import quantized_model
from nas.export.quantizing import training
from nas.export.quantizing.equalising import equalised
from nas.export.quantizing.quantizer import Quantizer, graph_of, relative_error
from nas.export.quantizing.simulation import Simulation
from nas.export.source import Source
from nas.graphs.footprint import flash_kb, long_names_kb
from nas.graphs.quantized import Scheme
from nas.inference.exported import LiteRTModel
from nas.models.build import build_model

NETWORKS = pytest.mark.parametrize("network", every_kind_of_network(), ids=lambda network: network.name)


def source_of(network, names=CLASSES):
    torch.manual_seed(0)
    return Source(network, calibrated(build_model(network, len(names))), len(names), names)


def images_for(network, count=96):
    """Smooth, so that they differ after pooling."""
    coarse = torch.rand(count, 3, 3, 3, generator=torch.Generator().manual_seed(0))
    return (255 * torch.nn.functional.interpolate(coarse, network.input.shape[1:], mode="bilinear")).round() / 255


@pytest.fixture(autouse=True)
def brief(monkeypatch):
    monkeypatch.setattr("nas.timing.latency.timer.time_models.__defaults__", (0,))
    monkeypatch.setattr(training, "_STEPS", 20)


@NETWORKS
@torch.no_grad()
def test_equalising_leaves_the_outputs_as_they_were(network):
    source, images = source_of(network), images_for(network, 8)
    graph, rng = graph_of(source), np.random.default_rng(0)
    changed = equalised(graph, [rng.uniform(0.1, 1, sides.channels).astype(np.float32) for sides in graph.tensors])
    is_changed = any(not np.allclose(changed.operators[n].weight, graph.operators[n].weight) for n in graph.layers)
    assert is_changed or network.name == "gelu"  # which lets no factor through
    torch.testing.assert_close(GraphModule(changed)(images), source.model(images), atol=1e-4, rtol=1e-4)


@NETWORKS
def test_every_tensor_is_an_integer_and_each_runtime_computes_what_was_simulated(network):
    source, images = source_of(network), images_for(network)
    quantized = Quantizer(source, images.numpy()).all_integer(seconds=0)
    content = integer_file(source, quantized)
    types = schema().TensorType
    assert {tensor.type for tensor in parsed(content).subgraphs[0].tensors} == {types.INT8, types.INT32}
    assert not any(buffer.offset for buffer in schema().ModelT.InitFromPackedBuf(content).buffers)
    assert 0.5 < len(content) / 1000 / flash_kb(network, 3) <= 1

    with torch.no_grad():
        exact, simulated = source.model(images).numpy(), Simulation(quantized)(images).numpy()
    allowed = 1.5 * relative_error(simulated, exact)
    assert allowed < 0.5 and relative_error(LiteRTModel(content).run(images.numpy()).outputs, exact) < allowed
    unoptimised = onnxruntime.SessionOptions()  # the fused kernels can overflow with LiteRT's weights
    unoptimised.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(quantized_model(quantized, 13).SerializeToString(), unoptimised)
    assert relative_error(session.run(None, {"images": images.numpy()})[0], exact) < allowed


def test_training_brings_coarse_integers_nearer_to_the_float_model(monkeypatch):
    monkeypatch.setattr(training, "_STEPS", 150)
    source = source_of(network := every_kind_of_network()[2])
    images = images_for(network, 256)
    quantizer, expected = Quantizer(source, images.numpy(), Scheme(most_weight=3)), source.model(images).detach()
    before, after = (Simulation(quantizer.all_integer(seconds))(images).detach() for seconds in (0, np.inf))
    assert relative_error(after.numpy(), expected.numpy()) < 0.9 * relative_error(before.numpy(), expected.numpy())


def test_long_names_of_classes_count_towards_the_flash():
    names = [f"{number} {'長い名前' * 20}" for number in range(50)]
    source = source_of(small_network(), names)
    content = integer_file(source, Quantizer(source, images_for(source.spec).numpy()).all_integer(seconds=0))
    assert flash_kb(source.spec, 50) < len(content) / 1000 <= flash_kb(source.spec, 50) + long_names_kb(names)


def test_layers_stay_in_float_only_as_a_named_last_resort(nas, trained, pictures, monkeypatch):
    words = ("export", trained.folder, "--out", "a.tflite", "--quantize", "int8", "--data", pictures)
    assert nas(*words)["float_layers"] == []
    monkeypatch.setattr("nas.export.int8._TOLERANCE", 0)
    found = nas(*words)
    assert found["float_layers"][0] == "stem" and "stay in float" in nas.stderr and found["ram_kb"] is None
    assert nas("evaluate", "a.tflite", pictures)["accuracy"] == found["accuracy_after"]
    assert nas(*words, "--max-flash-kb", 500)["float_layers"] == []


def test_a_file_that_loses_too_much_needs_force(trained, pictures, monkeypatch):
    monkeypatch.setattr("nas.export.int8._ACCEPTABLE_LOSS", -1)
    with pytest.raises(UserError, match="is not written"):
        api.export(trained, out="a.tflite", quantize="int8", data=pictures)
    assert not Path("a.tflite").exists()
    assert api.export(trained, out="a.tflite", quantize="int8", data=pictures, force=True).path.exists()


def test_an_onnx_file_for_tensorrt_has_zero_points_of_zero(nas, trained, pictures):
    found = nas("export", trained.folder, "--quantize", "int8", "--data", pictures, "--provider", "tensorrt")
    graph = onnx.load(found["path"]).graph
    constants = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
    zeros = [constants[node.input[2]] for node in graph.node if node.op_type.endswith("uantizeLinear")]
    assert zeros and all(zero.dtype == np.int8 and not zero.any() for zero in zeros)
    assert found["accuracy_after"] > 0.9


def test_a_training_is_pruned_to_the_ram_and_the_flash_and_exported_within_them(nas, pictures):
    network = replace(small_network(32), stages=(Stage("mbconv", 3, 6, 1, 32, 2, None, "relu"),), head=128)
    limits = {"max_ram_kb": 50, "max_flash_kb": 30}
    model = api.train(network, pictures, epochs=8, learning_rate=0.2, out="model", **limits)
    assert model.record.params < api.describe(network, classes=3).params
    assert "--data" in nas.error("export", "model", "--out", "a.tflite")
    found = nas("export", "model", "--out", "a.tflite", "--data", pictures, "--force")
    assert found["ram_kb"] <= 50 and Path("a.tflite").stat().st_size <= 30_000 and found["float_layers"] == []
    assert "kB of RAM" in nas.error("export", "model", "--out", "b.tflite", "--data", pictures, "--max-ram-kb", 5)
    assert nas("export", "model", "--out", "float.tflite", "--quantize", "none")["ram_kb"] is None


def test_a_search_keeps_to_the_ram_and_shows_both_figures(nas, pictures):
    Path("space.yaml").write_text(SMALL_SPACE)
    words = ("search", pictures, "--space", "space.yaml", "--trials", 3, *QUICK_FLAGS, "--out", "run")
    text = nas.text(*words, "--max-ram-kb", 9)
    finished = [trial for trial in api.show("run").trials if trial.state == "complete"]
    assert finished and all(trial.custom_costs["ram_kb"] <= 9 for trial in finished)
    assert "ram" in text.lower() and "flash" in text.lower()
