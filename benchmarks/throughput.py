"""Proxy training against the loop that a PyTorch user would write. `ratio` is our median speed-up.

Both train the same sampled networks on the same pictures, with the same batch size, augmentation, optimizer and
schedule. The plain side builds them from timm's blocks and reads with ImageFolder and a DataLoader at its best worker
count, eagerly, at the same precision. Each training has its own process, since allocator settings are process-wide.
DATA is a folder per class, of square pictures.
"""

import itertools
import json
import os
import statistics
import time
from argparse import SUPPRESS
from dataclasses import replace

import common
import torch

from nas import DataOptions, load_space
from nas.data.augmentation.augment import Augmentation
from nas.data.batches import Batches
from nas.data.dataset import load
from nas.data.discovery import discover
from nas.data.pictures.pixels import Shape
from nas.device.runtime import DTYPES, _choose_precision, choose_runtime
from nas.device.selection import choose_device
from nas.export.source import Source
from nas.export.timm import timm_file
from nas.models.build import IMAGENET_MEAN, IMAGENET_STD, build_model
from nas.training.proxies.proxy import proxy_optimisation
from nas.training.scoring import score
from nas.training.step.optimisation import learning_rate_at
from nas.training.step.training_step import TrainingStep

WARM_STEPS = 6  # trained but not timed, on either side
SHIFT = 1 / 16


def images_per_second(take_step, steps, batch_size, device):
    for number in range(steps):
        if number == WARM_STEPS:
            wait_for(device)
            started = time.perf_counter()
        take_step(number)
    wait_for(device)
    return (steps - WARM_STEPS) * batch_size / (time.perf_counter() - started)


def wait_for(device):
    if device.type == "cuda":
        torch.cuda.synchronize(device)


def ours(arguments, architecture, data):
    runtime, size, steps = choose_runtime(arguments.device, arguments.precision), arguments.resolution, arguments.steps
    train, validation = (
        Batches(data.examples(split, Shape(size)), runtime.device) for split in ("train", "validation")
    )
    settings, model = proxy_optimisation(arguments.batch_size), build_model(architecture, len(data.classes))
    step = TrainingStep(model, runtime, settings, Augmentation(size=size, shift=SHIFT))
    batches = train.shuffled(arguments.batch_size, steps, 0)
    rate = images_per_second(
        lambda n: step(*next(batches), learning_rate_at(n, steps, settings)),
        steps,
        arguments.batch_size,
        runtime.device,
    )
    accuracy = score(model, validation, runtime, 256).accuracy()

    # The loop and the step on one ready batch take turns, so that drift cancels.
    burst, rounds = (20 if runtime.on_gpu else 1), 12
    batches = train.shuffled(arguments.batch_size, burst * rounds + 1, 1)
    ready, shares = next(batches), []
    for _ in range(rounds):
        seconds = []
        for fetch in (lambda: ready, lambda: next(batches)):
            wait_for(runtime.device)
            started = time.perf_counter()
            for _ in range(burst):
                step(*fetch(), 1e-6)
            wait_for(runtime.device)
            seconds.append(time.perf_counter() - started)
        shares.append(seconds[0] / seconds[1])
    return {"images_per_s": rate, "accuracy": accuracy, "share_of_bare": statistics.median(shares)}


def plain(arguments, architecture, data):
    from torch.utils.data import DataLoader, Subset
    from torchvision import datasets, transforms

    device, size, steps = choose_device(arguments.device), arguments.resolution, arguments.steps
    on_gpu = device.type == "cuda"
    precision = _choose_precision(device, arguments.precision)  # not choose_runtime(), which also tunes the allocator
    torch.backends.cudnn.benchmark = True
    finish = [transforms.ToTensor(), transforms.Normalize(IMAGENET_MEAN, IMAGENET_STD)]
    shift = [
        transforms.RandomCrop(size, round(SHIFT * size), padding_mode="reflect"),
        transforms.RandomHorizontalFlip(),
    ]

    def loader(split, augmentation, **options):
        folder = datasets.ImageFolder(
            arguments.data, transforms.Compose([transforms.Resize(size), *augmentation, *finish])
        )
        place = {os.path.realpath(path): index for index, (path, _) in enumerate(folder.samples)}
        chosen = [place[os.path.realpath(data.catalog.pictures.name(index))] for index in data.splits[split]]
        return DataLoader(Subset(folder, chosen), arguments.batch_size, pin_memory=on_gpu, **options)

    module = {"__name__": "exported"}
    exec(timm_file(Source(architecture, build_model(architecture, len(data.classes)), len(data.classes))), module)
    model, settings = module["build_model"]().to(device), proxy_optimisation(arguments.batch_size)
    for block in model.modules():  # zero-γ, as on our side
        if getattr(block, "has_skip", False):
            torch.nn.init.zeros_([m for m in block.modules() if isinstance(m, torch.nn.BatchNorm2d)][-1].weight)
    groups = [
        {"params": [p for p in model.parameters() if p.ndim > 1], "weight_decay": settings.weight_decay},
        {"params": [p for p in model.parameters() if p.ndim <= 1], "weight_decay": 0},
    ]
    optimizer, scaler = torch.optim.AdamW(groups), torch.amp.GradScaler(enabled=precision == "fp16")
    workers, classes = arguments.workers, len(data.classes)
    smoothing = settings.label_smoothing * classes / (classes - 1)
    train = loader("train", shift, shuffle=True, drop_last=True, num_workers=workers, persistent_workers=workers > 0)
    batches = itertools.chain.from_iterable(itertools.repeat(train))

    def take_step(number):
        images, labels = (tensor.to(device, non_blocking=True) for tensor in next(batches))
        for group in optimizer.param_groups:
            group["lr"] = learning_rate_at(number, steps, settings)
        with torch.autocast(device.type, DTYPES[precision], precision in ("bf16", "fp16")):
            loss = torch.nn.functional.cross_entropy(model(images), labels, label_smoothing=smoothing)
        optimizer.zero_grad()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()

    rate = images_per_second(take_step, steps, arguments.batch_size, device)
    if arguments.probe:
        return {"images_per_s": rate}
    with torch.no_grad():
        right = [model.eval()(x.to(device)).argmax(1).cpu() == y for x, y in loader("validation", [])]
    return {"images_per_s": rate, "accuracy": torch.cat(right).float().mean().item()}


def one_training(arguments):
    options = DataOptions()
    data = load(discover(arguments.data, options), options, Shape(arguments.resolution))
    space = replace(load_space(arguments.space), resolution=arguments.resolution)
    torch.manual_seed(arguments.network)
    train = ours if arguments.side == "ours" else plain
    print(json.dumps(train(arguments, space.sample(arguments.network + 1)[-1], data)))


def compare(arguments):
    shared = [__file__, arguments.data]
    for name in ("space", "resolution", "batch_size", "steps", "device", "precision"):
        shared += [f"--{name.replace('_', '-')}", getattr(arguments, name)]

    def train(side, network, *more):
        return common.run_for_json(*shared, "--side", side, "--network", network, *more)

    cores = os.cpu_count()
    counts = sorted({0, 1, 2} if cores <= 2 else {cores // 4, cores // 2, cores - 1})
    probe_steps = min(arguments.steps, 200 if choose_device(arguments.device).type == "cuda" else 26)
    probes = {n: train("plain", 0, "--workers", n, "--steps", probe_steps, "--probe")["images_per_s"] for n in counts}
    workers = max(probes, key=probes.get)
    runs = []
    for network in range(arguments.networks):
        order = ("ours", "plain") if network % 2 else ("plain", "ours")
        runs.append({side: train(side, network, "--workers", workers) for side in order})
        common.note(runs[-1])

    def summary(side, key, average=statistics.median):
        return average(run[side][key] for run in runs)

    result = {
        "ratio": statistics.median(run["ours"]["images_per_s"] / run["plain"]["images_per_s"] for run in runs),
        "share_of_bare_step": summary("ours", "share_of_bare"),
        **{
            side: {
                "images_per_s": summary(side, "images_per_s"),
                "accuracy": summary(side, "accuracy", statistics.fmean),
            }
            for side in ("ours", "plain")
        },
        "plain_images_per_s_by_workers": probes,
        "settings": {
            name: getattr(arguments, name) for name in ("space", "resolution", "batch_size", "steps", "precision")
        },
        "runs": runs,
        "conditions": common.conditions(arguments.device),
    }
    lines = [
        f"{side}: {result[side]['images_per_s']:,.0f} images/s, {result[side]['accuracy']:.1%}"
        for side in ("ours", "plain")
    ]
    lines.append(f"ratio {result['ratio']:.2f}; our loop runs at {result['share_of_bare_step']:.0%} of the bare step")
    common.finish(arguments, result, "\n".join(lines))


if __name__ == "__main__":
    parser = common.parser(__doc__)
    parser.add_argument("data", metavar="DATA")
    parser.add_argument("--space", default="small")
    parser.add_argument("--networks", type=int, default=5)
    parser.add_argument("--resolution", type=int, default=64)
    parser.add_argument("--batch-size", type=int, default=64)
    parser.add_argument("--steps", type=int, default=120)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--precision", default="auto", help="on both sides")
    for hidden, kind in (("--side", str), ("--network", int), ("--workers", int)):
        parser.add_argument(hidden, type=kind, help=SUPPRESS)
    parser.add_argument("--probe", action="store_true", help=SUPPRESS)
    parsed = parser.parse_args()
    (one_training if parsed.side else compare)(parsed)
