"""The options of a training run."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from nas.common import units
from nas.common.errors import require
from nas.common.files import PathLike
from nas.common.options import DeviceOptions, option
from nas.common.units import boolean, number, path, positive, positive_amount, share, whole_number
from nas.costs.reward import Objective
from nas.costs.serving_limits import ServingLimits, serving_option

_recipe = partial(option, group="the recipe")


def _or_auto(read: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda value: "auto" if str(value).strip().lower() == "auto" else read(value)


@dataclass(frozen=True, kw_only=True)
class TrainOptions(ServingLimits, DeviceOptions):
    """From `epochs` on, these are the recipe keys that have flags of their own."""

    out: PathLike | None = option(
        "the folder to write (default: under results/models/)", path, "MODEL", is_path=True, in_config_file=False
    )
    resolution: int | None = option(
        "the short side, or height x width as in 64x256 (default: ARCH's, or the pictures' if smaller)",
        units.resolution,
        "PX",
    )
    init: Any = option("start from this model's weights, or from timm:NAME's", None, "MODEL", is_path=True)
    drop_classes: bool = option(
        "let the model forget those of --init's classes that DATA lacks", boolean, default=False
    )
    donor: Any = option(
        "cut or grow this pretrained model's weights to fit ARCH (default: the donor of ARCH's search)",
        metavar="timm:NAME|FILE|MODEL|none",
        is_path=True,
    )
    teacher: Any = option(
        "also learn from this model's outputs. A timm:NAME is fine-tuned first", None, "MODEL", is_path=True
    )
    unlabelled: PathLike | None = option(
        "a folder or archive of more pictures, which the teacher labels", path, "PATH", is_path=True
    )
    max_params: float | None = serving_option(
        "the most parameters, such as 500k. Any of these limits prunes the network as it trains", positive_amount, "N"
    )
    max_step_ms: float | None = serving_option("the longest that a training step may take", positive, "MS")
    profile: PathLike | None = serving_option(
        "predict latency for the machine that this profile was made on; see `nas profile`", path, "FILE", is_path=True
    )
    seed: int = option("the random seed (default 0)", units.within(whole_number, 0, 2**63 - 1), "N", default=0)
    tensorboard: bool = option("write logs to MODEL/tensorboard", boolean, default=False)
    recipe: PathLike | None = _recipe(
        "the training settings: default, efficientnetv2, bag-of-tricks, finetune, prune or a YAML file",
        path,
        is_path=True,
        in_config_file=False,
    )

    epochs: int | None = _recipe("how many passes to make over the training pictures", _or_auto(whole_number), "N")
    batch_size: int | None = _recipe("how many pictures are in a batch", _or_auto(whole_number), "N")
    accumulate: int | None = _recipe("how many batches make one update", whole_number, "N")
    learning_rate: float | None = _recipe(
        "the peak rate for 256 pictures an update; it is scaled to the real number", _or_auto(number), "RATE"
    )
    resizing: str | None = _recipe(
        "how the picture size changes during training", choices=("auto", "fixed", "progressive", "random")
    )
    fit: str | None = _recipe(
        "how a picture of another shape is brought to the resolution (default: crop, or squash if that loses much)",
        choices=("crop", "pad", "squash"),
    )
    min_area: float | None = _recipe(
        "the smallest share of a picture that a random crop keeps; 1 for no crops", _or_auto(share), "SHARE"
    )
    flip: bool | None = _recipe("mirror pictures in training (default: if that keeps their labels)", units.switch)
    balanced: bool | None = _recipe(
        "weigh all classes equally, in training and in accuracy (default: if they are imbalanced)", units.switch
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.unlabelled is None or self.teacher is not None, "--unlabelled needs a --teacher to label them")
        for name in ("profile", "runtime", "provider", "threads"):
            is_used = getattr(self, name) is None or self.max_latency_ms is not None
            require(is_used, f"{self.flag(name)} says how latency is found, so it needs --max-latency-ms")

    @property
    def limits(self) -> dict[str, float]:
        """By the cost's name."""
        return self.applied_to(Objective()).limits
