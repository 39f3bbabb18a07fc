import gc
import json
import os
import signal
import sys
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import brief
import pytest
import torch

from nas.cli import main
from nas.common.progress import inform_once
from nas.common.startup import collect_garbage_less_often

collect_garbage_less_often()
sys.path.insert(0, str(Path(__file__).parents[1] / "benchmarks"))
if find_spec("hypothesis"):  # `make gpu-check` does without it
    from hypothesis import settings

    settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
    settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    gc.freeze()  # or each collection would scan all that the tests have imported
    if not torch.cuda.is_available():
        for item in items:
            if item.get_closest_marker("gpu"):
                item.add_marker(pytest.mark.skip(reason="needs a CUDA device; run `make gpu-check` on one"))


@pytest.fixture(scope="session", autouse=True)
def isolated(tmp_path_factory):
    """A cache of the tests' own, and one thread each, since they run side by side."""
    os.environ["STEPNAS_CACHE"] = str(tmp_path_factory.mktemp("cache"))
    os.environ["OMP_NUM_THREADS"] = os.environ["MKL_NUM_THREADS"] = "1"
    torch.set_num_threads(1)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it, and so would its children


@pytest.fixture(scope="session", autouse=True)
def brief_timings():
    brief.shorten()


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def nas(capsys):
    """The command line. `nas(...)` gives the JSON, `nas.text` the text, and `nas.error` a refusal."""

    def call(*words):
        capsys.readouterr()
        code = main([str(word) for word in words])
        out, err = capsys.readouterr()
        run.stderr = err
        return SimpleNamespace(code=code, out=out, err=err)

    def text(*words):
        done = call(*words)
        assert done.code == 0, done.err
        return done.out

    def run(*words):
        return json.loads(text(*words, "--json"))

    def error(*words):
        done = call(*words)
        assert (done.code, done.out) == (2, "")
        return done.err

    run.text, run.error = text, error
    return run


@pytest.fixture(scope="session")
def needs():
    """Skip for want of a part, except in CI, which installs them all."""

    def check(is_there, part):
        if not is_there:
            (pytest.fail if os.environ.get("STEPNAS_TEST_ALL_PARTS") else pytest.skip)(f"needs {part}")

    return check


@pytest.fixture(scope="session")
def pictures(tmp_path_factory):
    """Three easily told classes of 30, a folder each."""
    from helpers import write_classes

    return write_classes(tmp_path_factory.mktemp("pictures"), per_class=30)


@pytest.fixture(scope="session")
def finished_run(tmp_path_factory, pictures, isolated, brief_timings):
    from helpers import QUICK, small_space

    from nas import api

    return api.search(pictures, space=small_space(), out=tmp_path_factory.mktemp("run"), trials=4, **QUICK)


@pytest.fixture(scope="session")
def trained(tmp_path_factory, pictures, isolated, brief_timings):
    from helpers import small_network

    from nas import api

    return api.train(
        small_network(), pictures, out=tmp_path_factory.mktemp("model"), epochs=8, learning_rate=0.2, device="cpu"
    )


@pytest.fixture
def offline_hub(monkeypatch):
    """timm gives random weights, the same each time, where it would download them. The list notes each download."""
    import timm

    inform_once.cache_clear()
    create, downloads = timm.create_model, []

    def create_model(name, pretrained=False, **options):
        downloads.extend([name] * pretrained)
        torch.manual_seed(0)
        return create(name, **options)

    monkeypatch.setattr(timm, "create_model", create_model)
    monkeypatch.setattr("nas.models.hub.require_reachable", lambda _: None)
    return downloads


@pytest.fixture
def short_mobilenets(monkeypatch):
    """timm's MobileNetV3 loses its widest stage and most of its head, which makes it far quicker to probe."""
    from timm.models import mobilenetv3

    def create(*words, block_args, **options):
        return whole(*words, block_args=block_args[:-2] + block_args[-1:], **options | {"num_features": 128})

    whole = mobilenetv3._create_mnv3
    monkeypatch.setattr(mobilenetv3, "_create_mnv3", create)
