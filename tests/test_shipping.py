"""Exported files as they are used: preprocessing, int8, predict.py, and never destroying a user's file."""

import json
import runpy
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import timm
import torch
from helpers import CLASSES, SAMPLES, picture, save, with_lived_in_weights
from PIL import Image

from nas import UserError, api, load_space
from nas.export.formats import write_verified
from nas.export.onnx import writer
from nas.export.source import Source
from nas.inference.predictors import seen_in_cache
from nas.models.build import Classifier, build_model, timm_spec
from nas.models.pretrained import transfer_weights
from nas.models.user_module import module_spec

SIZES = [(16, 16), (48, 32), (40, 72), (8, 12)]


@pytest.fixture
def photos(tmp_path):
    smooth = [picture(CLASSES[n % 3], n, 4).resize(size, Image.BICUBIC) for n, size in enumerate(SIZES)]
    return [save(image, tmp_path / "photos" / f"{n}.png") for n, image in enumerate(smooth)]


def fitted(trained, fit, folder):
    shutil.copytree(trained.folder, folder)
    replace(trained.record, preprocessing=replace(trained.record.preprocessing, fit=fit)).save(folder)
    return folder


def probabilities(model, photos):
    return [each.probability for each in api.predict(model, *photos).predictions]


@pytest.mark.parametrize("fit", ["crop", "pad", "squash"])
def test_every_way_of_running_an_export_prepares_pictures_as_predict_does(
    trained, photos, tmp_path, fit, capsys, monkeypatch
):
    model = fitted(trained, fit, tmp_path / "model")
    expected = probabilities(model, photos)
    for preprocess, tolerance in ((False, 1e-4), (True, 0.01)):
        path = api.export(model, out=tmp_path / "a.onnx", preprocess=preprocess).path
        assert probabilities(path, photos) == pytest.approx(expected, abs=tolerance)
        monkeypatch.setattr(sys, "argv", ["predict.py", str(photos[2])])
        outputs = runpy.run_path(str(tmp_path / "predict.py"), run_name="__main__")["model"](str(photos[2]))
        assert torch.tensor(outputs).softmax(0).max().item() == pytest.approx(expected[2], abs=tolerance)
    network = runpy.run_path(str(api.export(model, format="timm", out=tmp_path / "net.py").path))[
        "build_model"
    ]().eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(network))
    found = network(transform(Image.open(photos[1]))[None]).softmax(1).max().item()
    assert found == pytest.approx(expected[1], abs=0.02)


def test_predict_py_needs_no_torch(trained, photos, tmp_path):
    api.export(trained, out=tmp_path / "a.onnx")
    script = "import sys, runpy; sys.modules.update(torch=None, nas=None, tifffile=None, imagecodecs=None)"
    script += "; runpy.run_path(sys.argv.pop(1), run_name='__main__')"
    done = subprocess.run(
        [sys.executable, "-c", script, tmp_path / "predict.py", *photos], capture_output=True, text=True
    )
    printed = [line.split("\t")[:2] for line in done.stdout.splitlines()]
    assert printed == [[each.path, each.label] for each in api.predict(trained, *photos).predictions]


@pytest.mark.parametrize("network", load_space("wide").sample(3), ids=lambda network: network.id)
def test_every_built_in_block_is_written_for_an_old_runtime(tmp_path, network):
    activations = ("gelu", "hardswish", "relu", "silu", "silu")
    stages = [replace(stage, activation=each) for stage, each in zip(network.stages, activations, strict=False)]
    network = replace(network, resolution=24, stages=stages)
    source = Source(network, with_lived_in_weights(build_model(network, 3)), 3, CLASSES)
    assert write_verified(replace(source, opset=13), "onnx", tmp_path / "a.onnx")[1] < 1e-4
    model = onnx.load(tmp_path / "a.onnx")
    onnx.checker.check_model(model, full_check=True)
    assert (model.ir_version, model.opset_import[0].version) == (7, 13)


def test_a_traced_model_gets_the_opset_asked_for_and_a_huge_one_is_refused(nas, monkeypatch):
    model = onnx.load(nas("export", "timm:test_resnet", "--resolution", 32, "--opset", 15)["path"])
    assert (model.ir_version, model.opset_import[0].version) == (8, 15)
    monkeypatch.setattr(writer, "_LARGEST_ONNX", 1000)
    assert "Use --format pt2" in nas.error("export", "efficientnet-b0", "--out", "big.onnx")


def test_int8_is_scored_as_it_ships(nas, trained, pictures):
    found = nas("export", trained.folder, "--quantize", "int8", "--data", pictures)
    assert (
        found["accuracy_before"] == trained.record.test_accuracy
        and found["bytes_after"] == Path("model.onnx").stat().st_size
    )
    assert nas("evaluate", "model.onnx", pictures)["accuracy"] == found["accuracy_after"] > 0.9
    assert onnx.TensorProto.INT8 in {tensor.data_type for tensor in onnx.load("model.onnx").graph.initializer}
    seen_in_cache(Path("model.onnx").read_bytes()).unlink()
    assert nas("evaluate", "model.onnx", pictures)["pictures"] == trained.record.test.pictures
    metadata = onnxruntime.InferenceSession("model.onnx").get_modelmeta().custom_metadata_map
    assert (metadata["fit"], metadata["resize_filter"], json.loads(metadata["value_range"])) == (
        "crop",
        "bicubic",
        [0, 1],
    )


@pytest.mark.parametrize(
    ("words", "file"),
    [
        (("export", "MODEL"), "model.py"),
        (("export", "MODEL"), "model.safetensors"),
        (("export", "MODEL", "--format", "onnx"), "model.onnx"),
        (("export", "MODEL", "--format", "timm"), "model.timm.safetensors"),
        (("report", "MODEL", "--out", "run.json"), "run.json"),
        (("predict", "MODEL", "PICTURES", "--out", "labels.csv"), "labels.csv"),
        (("scale", "MODEL", "--out", "."), "M.json"),
    ],
)
def test_a_users_file_is_kept_and_our_own_is_replaced(nas, trained, pictures, tmp_path, words, file):
    words = [{"MODEL": trained.folder, "PICTURES": pictures / "red"}.get(word, word) for word in words]
    Path(file).write_text("precious")
    assert "--force" in nas.error(*words)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [(file, "precious")]
    nas(*words, "--force")
    nas(*words)


def test_edited_code_records_and_a_users_predict_py_are_kept(nas, trained):
    nas("export", trained.folder)
    Path("model.py").write_text(Path("model.py").read_text().replace("NAME =", "MY_NAME ="))
    assert "model.py exists" in nas.error("export", trained.folder)
    for file in ("model.json", "weights.safetensors"):
        assert "exists" in nas.error(
            "export", trained.folder, "--format", "safetensors", "--out", trained.folder / file
        )
    assert "exists" in nas.error("profile", "--out", SAMPLES / "architecture-v1.json")
    Path("predict.py").write_text("precious")
    assert "model_predict.py" in nas("export", trained.folder, "--format", "onnx")["files"]
    assert Path("predict.py").read_text() == "precious"


def test_init_refuses_weights_that_compute_something_else(offline_hub, pictures, tmp_path):
    with pytest.raises(UserError, match="compute different things"):
        api.train("efficientnet-b0", pictures, init="timm:tf_efficientnet_b0", resolution=32, out=tmp_path)


def test_init_resizes_a_vision_transformers_position_table():
    spec = timm_spec("timm:test_vit")
    source = build_model(spec, 3)
    model = transfer_weights(build_model(replace(spec, resolution=64), 3), source, "")
    expected = timm.models.vision_transformer.checkpoint_filter_fn(source.network.state_dict(), model.network)
    assert np.allclose(model.network.pos_embed.detach(), expected["pos_embed"])


def test_int8_keeps_each_regression_outputs_range():
    torch.manual_seed(0)
    layers = [torch.nn.Conv2d(3, 8, 4, 4), torch.nn.ReLU(), torch.nn.Flatten(), torch.nn.Linear(32, 2)]
    layers[-1].weight.data[1] *= 1e5
    images = torch.rand(256, 3, 8, 8)
    model = Classifier(torch.nn.Sequential(*layers)).eval()
    source = Source(replace(module_spec(model.network), resolution=8), model, 2, opset=17)
    content, _ = writer._quantized(writer.onnx_model(source), source, images.numpy())[1](0)
    session = onnxruntime.InferenceSession(content)
    expected = model(images).detach().numpy()
    assert (np.abs(session.run(None, {"images": images.numpy()})[0] - expected).max(0) < 0.5 * expected.std(0)).all()
