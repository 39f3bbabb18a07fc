"""The short training that scores a candidate."""

import math
from dataclasses import dataclass, replace
from itertools import islice, pairwise

import torch

from nas.architecture.value import Architecture
from nas.data.augmentation.augment import Augmentation
from nas.data.batches import Batches
from nas.data.catalog import TEST, TRAIN, VALIDATION
from nas.data.dataset import Dataset
from nas.data.examples import Examples
from nas.data.pictures.pixels import Shape
from nas.device.runtime import Runtime
from nas.device.streams import Stream
from nas.models.build import Classifier, build_model
from nas.runs.conditions import Workload
from nas.runs.data_record import Statistics
from nas.runs.search_record import CurvePoint, Proxy
from nas.training.initialisation import first_pictures
from nas.training.proxies.job import TrainingJob
from nas.training.scoring import DivergedError, Scores, Scoring
from nas.training.step.batch_norm import adopt_batch_norm_statistics
from nas.training.step.memory import SEARCH_SHARE, passes_for
from nas.training.step.optimisation import Optimisation, learning_rate_at
from nas.training.step.training_step import TrainingStep, prepare_model
from nas.transfer.donor import Donor
from nas.transfer.inheritance import inherit
from nas.transfer.probe import features_of, fit_probe, outputs_of

PROBE = "probe"  # among the splits: the training pictures that a probe is fitted to
_PROBED = 800  # how many, or ten of each class if that is more
_EPOCHS_BEFORE_SHIFTING = 10  # in a shorter run, shift augmentation only slows convergence


def proxy_optimisation(batch_size: int, is_pretrained: bool = False) -> Optimisation:
    rate = (0.002 if is_pretrained else 0.008) * math.sqrt(min(batch_size, 256) / 64)
    return Optimisation(learning_rate=rate, relative_rates=is_pretrained)


def shape_of(proxy: Proxy) -> Shape:
    return Shape(proxy.resolution, proxy.fit, proxy.aspect)


@dataclass(frozen=True)
class ProxyData:
    """The pictures that a proxy uses, at its size."""

    classes: int
    splits: dict[str, Examples]  # those that have pictures
    statistics: Statistics = Statistics()

    @classmethod
    def of(cls, data: Dataset, proxy: Proxy, has_donor: bool = False) -> "ProxyData":
        limits = {
            TRAIN: proxy.subset,
            VALIDATION: proxy.subset // 4 if proxy.subset and data.options.validation is None else None,
            TEST: proxy.test_pictures(len(data.splits[TEST])),
        }
        shape, present = shape_of(proxy), [split for split in limits if split != TEST or len(data.unleaked(TEST))]
        splits = {split: data.examples(split, shape, limits[split]) for split in present}
        if has_donor:
            splits[PROBE] = data.examples(TRAIN, shape, min(_PROBED, proxy.subset or _PROBED))
        return cls(len(data.classes), splits, data.statistics)

    @property
    def bytes(self) -> int:
        return sum(len(examples) * examples.shape.bytes for examples in self.splits.values())

    def in_memory(self, most: int | None = None) -> "ProxyData":
        """To be sent whole to another process, with so many pictures of each split."""
        return replace(self, splits={split: each.part(slice(most)).in_memory() for split, each in self.splits.items()})


@dataclass
class ProxyTrainer:
    """Holds the data on the device for as many trainings as are asked of it."""

    data: ProxyData
    proxy: Proxy
    runtime: Runtime
    donor: Donor | None = None

    def __post_init__(self) -> None:
        batches = {split: Batches(examples, self.runtime.device) for split, examples in self.data.splits.items()}
        self.train, self.validation, self.test = batches[TRAIN], batches[VALIDATION], batches.get(TEST)

        self.probed = batches.get(PROBE, self.train)

    def size_for(self, network: Architecture) -> int:
        """Where the resolution is a choice, the pictures are kept at the largest."""
        is_own = self.donor is not None or self.proxy.follows_network
        return min(self.proxy.resolution, network.resolution) if is_own else self.proxy.resolution

    def augmentation(self, steps: int, size: int) -> Augmentation:
        is_long = steps * self.proxy.batch_size > _EPOCHS_BEFORE_SHIFTING * len(self.train)
        return Augmentation(size=size, flip=self.proxy.flip, shift=0.0625 if is_long and self.proxy.shift else 0.0)

    def initial_model(self, job: TrainingJob) -> Classifier:
        """With a donor it is cut, refitted and given its linear probe."""
        examples, size, statistics = self.probed.examples, self.size_for(job.architecture), self.data.statistics
        with torch.random.fork_rng([]):  # keeps weight init from changing the augmentation's random numbers
            torch.default_generator.manual_seed(job.seed)
            network = replace(job.architecture, input=replace(job.architecture.input, channels=examples.input.channels))
            model = build_model(network, self.data.classes)
        if self.donor is None:
            return model.for_data(statistics)
        model, job.inherited = inherit(
            model, network, self.donor, first_pictures(examples, self.runtime.device, size), statistics
        )
        features = features_of(prepare_model(model, self.runtime), self.probed, self.runtime, size)  # type: ignore[arg-type]
        fit_probe(model, features, self.probed.labels, examples.task, self.proxy.balanced)
        return model

    def score_probe(self, job: TrainingJob) -> CurvePoint:
        """Its loss is on the validation pictures too, where it tells cuts apart better than their accuracy does."""
        model, task, labels = self.initial_model(job), self.validation.examples.task, self.validation.labels
        outputs = outputs_of(model, features_of(model, self.validation, self.runtime, self.size_for(job.architecture)))
        unit = 1 if model.output_factor is None else model.output_factor
        if not math.isfinite(
            loss := float(task.loss(outputs / unit, labels if labels.ndim == 1 else labels / unit, 0).mean())
        ):
            raise DivergedError("the network's outputs are not finite")
        scores = Scores(self.validation.examples.labels, outputs.cpu().numpy(), task)
        return CurvePoint(0, loss, scores.accuracy(self.proxy.balanced))


class ProxyTraining:
    """One job in progress. Build and use it with its stream current. Only the read_ methods wait for the device."""

    def __init__(self, trainer: ProxyTrainer, job: TrainingJob, stream: Stream) -> None:
        proxy, runtime, size = trainer.proxy, trainer.runtime, trainer.size_for(job.architecture)
        model, task = trainer.initial_model(job), trainer.train.examples.task
        if trainer.donor:
            adopt_batch_norm_statistics(model, first_pictures(trainer.probed.examples, runtime.device, size), runtime)
        self.stream, self.steps_done = stream, 0
        workload = Workload(resolution=size, batch_size=proxy.batch_size, classes=trainer.data.classes)
        self._passes = passes_for(job.architecture, workload, runtime, SEARCH_SHARE)
        optimisation = replace(proxy_optimisation(proxy.batch_size, trainer.donor is not None), accumulate=self._passes)
        augmentation = trainer.augmentation(job.steps, size)
        self.step = TrainingStep(model, runtime, optimisation, augmentation, stream=stream.cuda, task=task)
        self._scoring = Scoring(model, runtime, size, stream.cuda)
        self._proxy, self._steps = proxy, job.steps
        self._batches = trainer.train.shuffled(proxy.batch_size, job.steps, job.seed, proxy.balanced)
        # A curve point's loss is the mean over the second half of the steps since the previous point.
        self._loss_starts = {(start + end) // 2 for start, end in pairwise((0, *job.rungs, job.steps))}

    def train(self, steps: int) -> None:
        for batch in islice(self._batches, steps):
            if self.steps_done in self._loss_starts:
                self.step.forget_loss()
            self.step(*batch, learning_rate_at(self.steps_done, self._steps, self.step.optimisation))
            self.steps_done += 1

    def score(self, batches: Batches) -> None:
        # A GPU would choose its kernels anew for a second shape. On a CPU, larger batches are simply faster.
        keeps_shape = self.step.runtime.on_gpu or self.step.runtime.cuda_graph
        self._scoring.queue(batches, self._proxy.batch_size // self._passes * (1 if keeps_shape else 2))

    def read_accuracy(self) -> float:
        return self._scoring.read().accuracy(self._proxy.balanced)

    def read_curve_point(self) -> CurvePoint:
        if not math.isfinite(loss := self.step.take_mean_loss()):
            raise DivergedError(f"the loss was {loss} by step {self.steps_done}")
        return CurvePoint(self.steps_done, loss, self.read_accuracy())
