"""The default search beside the one that a PyTorch user would write. `ratio` is trials a second, ours over plain.

The plain search is Optuna's TPE with its default pruner, over an eager PyTorch loop. It has the same space, pictures,
steps, batch size, precision, optimizer and reward. It keeps its pictures on the device, uses channels_last and a fused
optimizer, and takes S from its own training steps. Our time is the whole search's, with its start-up, finalists and
report. The plain search is charged for its trials alone. `training_share` is the part of our time that was training.
"""

import math
import statistics
import tempfile
import time

import common
import optuna
import torch

from nas import DataOptions, api
from nas.costs.counts import count
from nas.costs.reward import Cost
from nas.data.dataset import load
from nas.data.discovery import discover
from nas.data.pictures.pixels import Shape
from nas.device.runtime import DTYPES
from nas.device.selection import choose_device
from nas.models.build import build_model
from nas.search.samplers.choosing import suggest
from nas.search.workers.stopping import rung_steps
from nas.training.proxies.proxy import ProxyData, proxy_optimisation
from nas.training.step.optimisation import learning_rate_at


class PlainSearch:
    def __init__(self, data, plan):
        self.plan, self.device = plan, torch.device(plan.trained_on.device)
        self.dtype = DTYPES[plan.trained_on.precision]
        images = load(discover(data, DataOptions()), DataOptions(), Shape(plan.proxy.resolution))
        splits = ProxyData.of(images, plan.proxy).splits
        self.train, self.validation = (
            [torch.from_numpy(array).to(self.device) for array in (splits[name].read(slice(None)), splits[name].labels)]
            for name in ("train", "validation")
        )

    def logits(self, model, pixels):
        with torch.autocast(self.device.type, self.dtype, enabled=self.dtype != torch.float32):
            return model(pixels.permute(0, 3, 1, 2).float() / 255).float()

    @torch.no_grad()
    def accuracy(self, model):
        batches = zip(*(tensor.split(self.plan.proxy.batch_size) for tensor in self.validation), strict=True)
        right = sum((self.logits(model.eval(), pixels).argmax(1) == labels).sum() for pixels, labels in batches)
        model.train()
        return right.item() / len(self.validation[1])

    def objective(self, trial):
        plan, proxy, (pixels, labels) = self.plan, self.plan.proxy, self.train
        network, settings = (
            plan.search_space.architecture(suggest(trial, plan.search_space)),
            proxy_optimisation(proxy.batch_size),
        )
        model = build_model(network, plan.target.classes).to(self.device, memory_format=torch.channels_last)
        optimizer = torch.optim.AdamW(model.parameters(), weight_decay=settings.weight_decay, fused=True)
        scaler, step_ms = torch.amp.GradScaler(self.device.type, enabled=self.dtype == torch.float16), []
        for step in range(proxy.steps):
            started, chosen = time.perf_counter(), torch.randint(len(labels), (proxy.batch_size,), device=self.device)
            batch, flipped = pixels[chosen], torch.rand(proxy.batch_size, 1, 1, 1, device=self.device) < 0.5
            logits = self.logits(model, torch.where(flipped, batch.flip(2), batch))
            loss = torch.nn.functional.cross_entropy(logits, labels[chosen], label_smoothing=settings.label_smoothing)
            optimizer.param_groups[0]["lr"] = learning_rate_at(step, proxy.steps, settings)
            optimizer.zero_grad()
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
            step_ms.append(1000 * (time.perf_counter() - started))
            if step + 1 in (*rung_steps(plan), proxy.steps):
                cost = Cost(statistics.median(step_ms), count(network, plan.target.classes).params)
                trial.report(reward := plan.objective.reward(self.accuracy(model), cost, plan.baseline), step + 1)
                if step + 1 < proxy.steps and trial.should_prune():
                    raise optuna.TrialPruned
        return reward

    def run(self, trials, seconds):
        study = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=self.plan.seed))
        study.enqueue_trial(self.plan.search_space.baseline_picks)  # as in our search
        started = time.perf_counter()
        study.optimize(self.objective, trials, seconds)
        return {"trials": len(study.trials), "seconds": time.perf_counter() - started}


parser = common.parser(__doc__)
parser.add_argument("data", metavar="DATA")
parser.add_argument("--trials", type=int, help="for each side (default: 64 on a GPU, 8 on a CPU)")
parser.add_argument("--plain-seconds", type=float, default=180, help="the plain search starts no trial after this long")
parser.add_argument("--space")
parser.add_argument("--proxy-steps", type=int)
parser.add_argument("--pack", type=int)
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--device", default="auto")
arguments = parser.parse_args()

trials = arguments.trials or (64 if choose_device(arguments.device).type == "cuda" else 8)
settings = {name: getattr(arguments, name) for name in ("space", "proxy_steps", "pack", "seed", "device")}
api.inspect_data(arguments.data)  # unpacks an archive, which neither side should pay for
with tempfile.TemporaryDirectory() as folder:
    search = api.search(arguments.data, out=folder, trials=trials, **settings)
record = search.record
sides = {"ours": {"trials": search.counted, "seconds": record.seconds}}
if arguments.plain_seconds:
    sides["plain"] = PlainSearch(arguments.data, record.plan).run(trials, arguments.plain_seconds)
rates = {name: side["trials"] / side["seconds"] for name, side in sides.items()}
result = {
    "ratio": rates["ours"] / rates["plain"] if "plain" in rates else None,
    "training_share": search.seconds["training"] / record.seconds,
    "trials_per_second": rates["ours"],
    **sides,
    "seconds": search.seconds,
    **{key: search.as_json()[key] for key in ("space", "proxy", "conditions")},
}
lines = [f"{name}: {side['trials']} trials in {side['seconds']:.0f} s" for name, side in sides.items()]
lines.append(f"ratio {result['ratio'] or math.nan:.2f}; training took {result['training_share']:.0%} of our time")
common.finish(arguments, result, "\n".join(lines))
