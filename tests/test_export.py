import json
import re
import runpy
import subprocess
import sys
import zipfile
from dataclasses import replace
from pathlib import Path

import onnx
import onnxruntime
import pytest
import torch
from helpers import CLASSES, small_network, with_lived_in_weights
from hypothesis import given, settings
from strategies import architectures

import nas as package
from nas import Stage, UserError, api, cli, load_space
from nas.export import formats
from nas.export.formats import FORMATS, write_verified
from nas.export.source import Source
from nas.models.build import IMAGENET_MEAN, IMAGENET_STD, Classifier, build_model


def load_back(format, path):
    """As a user would, without our code."""
    if format == "onnx":
        session = onnxruntime.InferenceSession(path)
        return lambda images: torch.from_numpy(session.run(["logits"], {"images": images.numpy()})[0])
    if format == "pt2":
        return torch.export.load(path).module()
    build = runpy.run_path(str(path))["build_model"]
    if format == "timm":
        return Classifier(build(), IMAGENET_MEAN, IMAGENET_STD).eval()
    return build(3, weights=path.with_suffix(".safetensors"))


def assert_export_matches(architecture, format, folder):
    source = Source(architecture, with_lived_in_weights(build_model(architecture, 3)), 3, CLASSES)
    path = folder / f"model{formats.FORMATS[format].suffix}"
    write_verified(source, format, path)
    reloaded = load_back(format, path)
    for batch_size in (1, 5):
        images = torch.rand(batch_size, 3, architecture.resolution, architecture.resolution)
        torch.testing.assert_close(reloaded(images), source.model(images), atol=1e-4, rtol=1e-5)


CONVERTED = ("litert", "coreml", "executorch")


@pytest.mark.parametrize("format", ["python", "timm"])
@settings(max_examples=15)
@given(architecture=architectures())
def test_code_exports_match_their_source(tmp_path_factory, format, architecture):
    assert_export_matches(architecture, format, tmp_path_factory.mktemp("export"))


@pytest.mark.parametrize("format", ["onnx", "pt2"])
@pytest.mark.parametrize("architecture", load_space("tiny").sample(3), ids=lambda network: network.id)
def test_graph_exports_match_their_source(tmp_path, format, architecture):
    assert_export_matches(architecture, format, tmp_path)


@pytest.mark.parametrize(
    "format", [pytest.param(name, marks=[pytest.mark.converters] * (name in CONVERTED)) for name in formats.FORMATS]
)
def test_a_models_exports_hold_no_path_of_this_machine(nas, trained, tmp_path, format):
    done = nas("export", trained.folder, "--format", format)
    assert done["trained"] and sorted(path.name for path in tmp_path.iterdir()) == sorted(done["files"])
    for file in done["files"]:
        content = b"".join(each.read_bytes() for each in (Path(file), *Path(file).rglob("*")) if each.is_file())
        if format == "pt2":
            with zipfile.ZipFile(file) as archive:
                content += b"".join(map(archive.read, archive.namelist()))
        for place in (tmp_path, trained.folder, Path(package.__file__).parent, Path(torch.__file__).parent):
            assert str(place).encode() not in content


def test_onnx_says_what_it_takes(nas, trained):
    model = onnx.load(nas("export", trained.folder, "--out", "a.onnx")["path"])
    metadata = {entry.key: entry.value for entry in model.metadata_props}
    assert (json.loads(metadata["classes"]), json.loads(metadata["input_size"])) == (list(CLASSES), [3, 16, 16])
    assert model.graph.input[0].type.tensor_type.shape.dim[0].dim_param == "batch"


def test_python_and_timm_exports_run_without_nas(trained, tmp_path):
    api.export(trained, format="python", out=tmp_path / "plain.py")
    api.export(trained, format="timm", out=tmp_path / "backbone.py")
    script = f"""
import sys
sys.modules["nas"] = None
import plain, torch
print(list(plain.build_model(7)(torch.rand(2, 3, 16, 16)).shape), plain.CLASSES)
import backbone, timm
features = timm.create_model("stepnas_{trained.record.spec.id}", pretrained=True, features_only=True)
print([list(level.shape) for level in features(torch.rand(2, 3, 16, 16))], features.feature_info.reduction())
print(timm.create_model("stepnas_{trained.record.spec.id}", pretrained=True, num_classes=5).classifier.out_features)
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout.splitlines() == [f"[2, 7] {list(CLASSES)}", "[[2, 8, 8, 8], [2, 16, 4, 4]] [2, 4]", "5"], (
        done.stderr
    )


@pytest.mark.parametrize("format", ["python", "timm"])
def test_names_stay_text_in_generated_code(tmp_path, format):
    name = "\"\"\"\nraise SystemExit({0})\n''' \\"
    network = replace(small_network(), name=name)
    write_verified(Source(network, build_model(network, 2).eval(), 2, [name, "b"]), format, tmp_path / "m.py")
    assert runpy.run_path(str(tmp_path / "m.py"))["NAME"] == name


@pytest.mark.parametrize(
    ("arch", "format"), [("resnet18-d", "python"), ("resnet18-d", "timm"), ("timm:test_resnet", "timm")]
)
def test_stock_networks(nas, arch, format):
    assert nas("export", arch, "--format", format, "--classes", 4, "--resolution", 32)["difference"] <= 1e-4


def test_a_trial_can_be_exported(nas, finished_run):
    nas("export", f"{finished_run.folder}:1")
    model = runpy.run_path("model.py")["build_model"](3)
    assert sum(weight.numel() for weight in model.parameters()) == finished_run.record.trials[1].params


def test_what_cannot_be_exported_is_explained_and_overwrites_nothing(tmp_path, monkeypatch):
    out = tmp_path / "mine.py"
    out.write_text("precious")
    with pytest.raises(UserError, match="timm cannot express"):
        api.export(
            replace(small_network(), stages=(Stage("fused", 3, 1, 1, 8, 1, se=0.25),)),
            format="timm",
            out=out,
            force=True,
        )
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(UserError, match=r"pip install '.\[onnx\]'"):
        api.export(small_network(), format="onnx", out=out, force=True)
    faithful = formats.python_source
    monkeypatch.setattr(formats, "python_source", lambda source: faithful(source).replace("y = x + y", "y = x"))
    with pytest.raises(UserError, match="differs from its source"):
        api.export(small_network(), out=out, force=True)
    assert list(tmp_path.iterdir()) == [out] and out.read_text() == "precious"


def test_the_help_names_every_format():
    assert set(FORMATS) <= set(re.findall(r"\w+", cli.export.ARGUMENTS["format"].help))
