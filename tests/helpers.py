import re
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import psutil
import torch
from PIL import Image

from nas import Architecture, SearchSpace, Stage, StageSpace, Stem
from nas.runs.search_record import SearchRecord

SAMPLES = Path(__file__).parent / "samples"
CLASSES = ("blue", "green", "red")
QUICK = {"proxy_steps": 10, "finalists": 1, "finalist_seeds": 2, "finalist_steps": 15, "batch_size": 8, "device": "cpu"}
QUICK |= {"precision": "fp32"}  # for networks this small, preparing bf16 kernels takes longer than they save
QUICK_FLAGS = [word for name, value in QUICK.items() for word in (f"--{name.replace('_', '-')}", str(value))]
SMALL_SPACE = """\
name: little
resolution: 16
stem: {channels: 8, stride: 2}
defaults: {kernel: 3, expansion: [1, 4]}
stages:
  - {channels: 8, stride: 2, layers: 1}
  - {channels: 16, stride: 2, layers: 1..2}
head: 16
"""


def small_space(**first_stage):
    stages = [
        StageSpace(**{"channels": 8, "stride": 2, "layers": 1, "kernel": 3, "expansion": [1, 4], **first_stage}),
        StageSpace(channels=16, stride=2, layers="1..2", kernel=3, expansion=[1, 4]),
    ]
    return SearchSpace(name="little", resolution=16, stem=Stem(8, 2), stages=stages, head=16)


def small_network(resolution=16):
    stages = (Stage("fused_mbconv", 3, 1, 1, 8, 1), Stage("mbconv", 3, 4, 2, 16, 2))
    return Architecture(resolution=resolution, stem=Stem(8, 2), stages=stages, head=32)


def every_kind_of_network(gelu=True):
    """Between them, they have every built-in block, activation, gate and kind of stem."""
    kinds = {
        "relu": (Stem(8, 2, activation="relu"), Stage("uib", 3, 2, 2, 16, 2, None, "relu")),
        "relu6": (Stem(8, 2, activation="relu6"), Stage("mbconv", 5, 4, 2, 16, 2, None, "relu6")),
        "hardswish": (Stem(8, 2), Stage("mbconv", 3, 4, 2, 16, 2, 0.25, "hardswish", gate="hardsigmoid")),
        "silu": (Stem(8, 1), Stage("fused_mbconv", 3, 2, 2, 16, 2, 0.25)),
        "resnet": (Stem(16, 2, "resnet"), Stage("basic", 3, 1, 2, 24, 2, None, "relu")),
    }
    if gelu:  # TFLite Micro has none
        kinds["gelu"] = (Stem(8, 2), Stage("conv", 3, 1, 2, 16, 1, None, "gelu"))
    networks = [
        Architecture(name=name, resolution=22, stem=stem, stages=(stage,), head=32, hidden=16 * (name == "hardswish"))
        for name, (stem, stage) in kinds.items()
    ]
    return [*networks, replace(networks[1], name="tensorflow", resolution=24, padding="same", batch_norm_epsilon=0.01)]


def documented(page, title, **names):
    """Runs the first Python block under this heading."""
    section = (Path(__file__).parents[1] / "docs" / page).read_text().partition(f"## {title}\n")[2]
    exec(re.search(r"```python\n(.*?)```", section, re.S)[1], names)
    return names


def picture(name, number, size=16):
    """Noise, tinted by its class."""
    channel = {"red": 0, "green": 1, "blue": 2}[name]
    pixels = np.random.default_rng([channel, number]).integers(0, 120, (size, size, 3), dtype=np.uint8)
    pixels[..., channel] += 120
    return Image.fromarray(pixels)


def save(image, path, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path, **options)
    return path


def write_classes(root, per_class=8, classes=CLASSES, start=0, size=16):
    for name in classes:
        for number in range(start, start + per_class):
            save(picture(name, number, size), root / name / f"{number}.png")
    return root


def with_lived_in_weights(model):
    """Fresh batch norms are the identity, or zero, and would hide most mistakes."""
    torch.manual_seed(0)
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            for tensor, low, high in (
                (module.weight, 0.5, 1.2),
                (module.bias, -0.3, 0.3),
                (module.running_mean, -0.3, 0.3),
                (module.running_var, 0.6, 1.6),
            ):
                torch.nn.init.uniform_(tensor, low, high)
    return model.eval()


def calibrated(model):
    """With batch-norm statistics of real activations. Otherwise the input fades out, and every mistake with it."""
    for module in with_lived_in_weights(model).modules():
        module.momentum = 1.0
    with torch.no_grad():
        model.train()(torch.randn(16, 3, 40, 40))
    return model.eval()


def start_nas(*words, **options):
    command = [sys.executable, str(Path(__file__).with_name("brief.py")), *map(str, words)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options)


def wait_until(condition, process, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert process.poll() is None, process.communicate()
        assert time.monotonic() < deadline
        time.sleep(0.1)  # most conditions read a whole run, so checking more often would slow the process down


def counted(record):
    return [trial for trial in record.trials if trial.state in ("complete", "pruned")]


def is_under_way(run, trials=1):
    """Whether `trials` are done and another is running."""
    record = SearchRecord.load(run) if SearchRecord.is_in(run) else None
    return record and len(counted(record)) >= trials and any(trial.state == "running" for trial in record.trials)


def search_words(pictures, run, trials, *more):
    space = run.parent / "space.yaml"
    space.write_text(SMALL_SPACE)
    return ["search", pictures, "--space", space, "--out", run, "--trials", trials, *QUICK_FLAGS, *more]


def assert_exact(record, trials):
    """The budget is met, nothing was trained twice, and each finalist has each seed once."""
    assert record.finished and len({trial.id for trial in counted(record)}) == len(counted(record)) == trials
    jobs = sorted((trial.id, trial.repeat) for trial in record.retrainings if trial.state == "complete")
    assert jobs == sorted((id, seed) for id in record.finalist_ids for seed in range(record.plan.finalist_seeds))
    assert all(trial.state != "running" for trial in record.trials + record.retrainings)


def assert_gone(processes):
    assert all(process.status() == psutil.STATUS_ZOMBIE for process in psutil.wait_procs(processes, 20)[1])
