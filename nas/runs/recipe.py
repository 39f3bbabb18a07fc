"""Every setting of a training run. A recipe file gives some, and the rest are settled from the data and the network."""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field

Share = Annotated[float, Field(ge=0, lt=1)]
Strength = Annotated[float, Field(ge=0, le=30)]
Count = Annotated[int, Field(ge=1, le=1_000_000)]


@dataclass(frozen=True, kw_only=True)
class Recipe:
    __pydantic_config__ = {"extra": "forbid", "allow_inf_nan": False}  # noqa: RUF012

    epochs: Count
    batch_size: Annotated[int, Field(ge=2)]
    accumulate: Count  # batches in one update

    optimizer: Literal["adamw", "muon", "sgd", "rmsprop"]
    learning_rate: Annotated[float, Field(gt=0, le=1e30)]  # under linear scaling, for 256 pictures an update
    linear_scaling: bool
    momentum: Share
    weight_decay: Annotated[float, Field(ge=0)]
    no_bias_decay: bool
    warmup_epochs: Annotated[float, Field(ge=0)]
    schedule: Literal["cosine", "step", "staircase", "trapezoid", "constant"]
    zero_gamma: bool
    mixed_precision: bool
    label_smoothing: Annotated[float, Field(ge=0, le=0.5)]
    ema: Share  # the highest decay; 0 turns it off
    temperature: Annotated[float, Field(gt=0)]  # of distillation
    balanced: bool

    fit: Literal["crop", "pad", "squash"]
    flip: bool
    shift: Annotated[float, Field(ge=0, le=0.5)]
    min_area: Annotated[float, Field(gt=0, le=1)]
    jitter: Annotated[float, Field(ge=0, le=0.9)]
    cutout: Share
    randaugment: Strength
    mixup: Strength
    cutmix: Strength
    dropout: Share
    stochastic_depth: Share

    resizing: Literal["fixed", "progressive", "random"]
    adaptive: bool  # regularisation follows the size
    stages: Annotated[int, Field(ge=1, le=64)]
    resize_every: Count  # epochs, under random resizing
    start_size: Annotated[int, Field(ge=8, le=4096)]
    end_size: Annotated[int, Field(ge=8, le=4096)]
    feature_matching: Annotated[float, Field(ge=0)] = 0.0  # its weight in the loss, when there is a teacher
    min_steps: Annotated[int, Field(ge=0)] = 0  # the epochs are raised until the run has this many updates
    plain_epochs: Count = 10  # the `auto` regularisers are off in a run of up to this many epochs
    precise_bn: bool = False  # batch norm's statistics are measured anew at the end, on pictures without augmentation
    relative_rates: bool = False  # each layer's rate is in proportion to the size of its initial weights
    frozen_stride: Annotated[int, Field(ge=0)] = 0  # the stem and the stages down to this stride are not trained
    cache_teacher: bool = False  # the teacher sees each picture once, without augmentation
    max_seconds: Annotated[float, Field(ge=0)] | None = None  # epochs are cut short, and the schedule with them
