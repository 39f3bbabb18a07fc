"""What a user would do instead of `nas fit`: fine-tune MobileNetV3-Small with timm. `ship.py` compares the two.

At 64, 96 and 128 px it fits a ridge classifier to the frozen features, and fine-tunes from that for 15 epochs. It then
fine-tunes once more, at the size with the best validation accuracy, for as many steps as this machine takes in
--seconds. It trains in bf16 if that is faster here. Only the lists of files in each split come from stepnas. `ratio` is
the long run's test accuracy over the best frozen one's. The same command resumes.
"""

import timeit
from functools import cache, partial
from pathlib import Path

import common
import numpy as np
import timm
import torch
from PIL import Image, ImageOps
from timm.models._hub import save_for_hf
from torch.nn import functional as F

from nas.data.dataset import load
from nas.data.discovery import discover
from nas.data.options import DataOptions
from nas.device.allocator import keep_freed_memory

NAME, SIZES, EPOCHS, BATCH, RATE = "mobilenetv3_small_100.lamb_in1k", (64, 96, 128), 15, 32, 5e-4
MEAN, STD = (torch.tensor(each).view(3, 1, 1) for each in ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)))

parser = common.parser(__doc__)
parser.add_argument("data", metavar="DATA", help="a folder with a folder of pictures for each class")
parser.add_argument("--seconds", type=float, default=600)
parser.add_argument("--work", type=Path, required=True, help="finished parts are kept here")
parser.add_argument("--time-only", action="store_true", help="only time the steps, which needs an idle machine")
parser.add_argument("--save", type=Path, metavar="DIR", help="only fine-tune at 128 px, and save that as timm does")
arguments = parser.parse_args()
keep_freed_memory()  # as our own training does
listed = load(discover(arguments.data, DataOptions()), DataOptions())
classes = len(listed.classes)


@cache
def split(name, size):
    files = [listed.catalog.pictures.name(index) for index in listed.splits[name]]
    pictures = [ImageOps.fit(Image.open(file).convert("RGB"), (size, size)) for file in files]
    return torch.from_numpy(np.stack(pictures)).permute(0, 3, 1, 2), torch.tensor(listed.labels[listed.splits[name]])


def normalised(pictures):
    return ((pictures / 255 - MEAN) / STD).contiguous(memory_format=torch.channels_last)


def pretrained():
    return timm.create_model(NAME, pretrained=True, num_classes=classes).to(memory_format=torch.channels_last).eval()


@torch.no_grad()
def accuracies(model, size):
    found = {}
    for name in ("validation", "test"):
        pictures, labels = split(name, size)
        guesses = torch.cat([model.eval()(normalised(batch)).argmax(1) for batch in pictures.split(64)])
        found[name] = (guesses == labels).float().mean().item()
    return found


@torch.no_grad()
def probed(size):
    """The ridge's strength and a temperature are chosen on a fifth of the training pictures."""
    model, (pictures, labels) = pretrained(), split("train", size)
    x = torch.cat([model.forward_head(model.forward_features(normalised(b)), True) for b in pictures.split(64)])
    mean, y, held = x.mean(0), F.one_hot(labels, classes) - 1 / classes, len(x) // 5
    x = x - mean

    def ridge(rows, strength):
        gram = x[rows].T @ x[rows]
        return torch.linalg.solve(gram + strength * gram.diag().mean() * torch.eye(len(gram)), x[rows].T @ y[rows])

    outputs = {strength: x[:held] @ ridge(slice(held, None), strength) for strength in (0.03, 0.1, 0.3, 1, 3, 10)}
    pairs = [(strength, scale) for strength in outputs for scale in np.geomspace(2, 100, 20)]
    strength, scale = min(pairs, key=lambda pair: F.cross_entropy(pair[1] * outputs[pair[0]], labels[:held]))
    model.classifier.weight.copy_(scale * ridge(slice(None), strength).T)
    model.classifier.bias.copy_(-model.classifier.weight @ mean)
    return model


@torch.no_grad()
def adopt_statistics(model, pictures):
    """Give batch norm these pictures' statistics, and move its scale and shift so that it computes what it did."""

    def adopt(norm, inputs):
        variance, mean = torch.var_mean(inputs[0], (0, 2, 3))
        scale = norm.weight / (norm.running_var + norm.eps).sqrt()
        norm.bias += scale * (mean - norm.running_mean)
        norm.weight.copy_(scale * (variance + norm.eps).sqrt())
        norm.running_mean, norm.running_var = mean, variance

    hooks = [m.register_forward_pre_hook(adopt) for m in model.modules() if isinstance(m, torch.nn.BatchNorm2d)]
    model(normalised(pictures))
    for hook in hooks:
        hook.remove()


def train(model, size, steps, bf16):
    """AdamW and one cycle, with label smoothing, mirroring and shifts of up to an eighth."""
    (pictures, labels), reach = split("train", size), size // 8
    optimizer = torch.optim.AdamW(model.train().parameters(), RATE, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, RATE, total_steps=steps)
    order = torch.cat([torch.randperm(len(labels)) for _ in range(steps * BATCH // len(labels) + 1)])
    for rows in order.split(BATCH)[:steps]:
        padded, corners = F.pad(pictures[rows], (reach,) * 4, "reflect"), torch.randint(2 * reach + 1, (BATCH, 2))
        batch = torch.stack([p[:, y : y + size, x : x + size] for p, (y, x) in zip(padded, corners, strict=True)])
        batch = torch.where(torch.rand(BATCH, 1, 1, 1) < 0.5, batch.flip(3), batch)
        optimizer.zero_grad()
        with torch.autocast("cpu", enabled=bf16):
            loss = F.cross_entropy(model(normalised(batch)), labels[rows], label_smoothing=0.1)
        loss.backward()
        optimizer.step()
        schedule.step()


def step_seconds(size, bf16):
    """The fastest of several timings, so that a slow spell of the machine does not count against the script."""
    return min(timeit.repeat(partial(train, pretrained(), size, 12, bf16), number=1, repeat=3)) / 12


def time_steps():
    bf16 = step_seconds(SIZES[0], True) < step_seconds(SIZES[0], False)
    seconds = {str(size): step_seconds(size, bf16) for size in SIZES}
    return {"bf16": bf16, "step_seconds": seconds, "conditions": common.conditions()}


def fine_tuned(size, steps):
    torch.manual_seed(0)
    frozen = accuracies(model := probed(size), size)
    adopt_statistics(model, split("train", size)[0][:256])
    train(model, size, steps, timing["bf16"])
    if arguments.save:
        model.pretrained_cfg["input_size"] = (3, size, size)
        save_for_hf(model.to(memory_format=torch.contiguous_format), arguments.save, safe_serialization=True)
    return {"size": size, "steps": steps, "frozen": frozen, "tuned": accuracies(model, size)}


timing = common.remembered(arguments.work / "timing.json", time_steps)
steps = EPOCHS * len(listed.splits["train"]) // BATCH
if arguments.save:
    print(fine_tuned(SIZES[-1], steps))
elif not arguments.time_only:
    work = arguments.work / Path(arguments.data).name
    short = [common.remembered(work / f"{size}.json", partial(fine_tuned, size, steps)) for size in SIZES]
    size = max(short, key=lambda run: run["tuned"]["validation"])["size"]
    steps = round(arguments.seconds / timing["step_seconds"][str(size)])
    long = common.remembered(work / f"long-{steps}.json", partial(fine_tuned, size, steps))
    ratio = long["tuned"]["test"] / max(run["frozen"]["test"] for run in short)
    result = {"ratio": ratio, "model": NAME, "classes": classes, "short": short, "long": long, **timing}
    lines = [f"{run['size']} px, {run['steps']} steps: {run['tuned']['test']:.1%}" for run in (*short, long)]
    common.finish(arguments, result, "\n".join(lines))
