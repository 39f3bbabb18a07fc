"""How to read a dataset."""

import re
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from nas.common.errors import require
from nas.common.files import PathLike, default_cache
from nas.common.options import Options, option
from nas.common.units import ABOVE_ZERO, boolean, count, listed, number, path, share, text, whole_number, within
from nas.tasks import TASKS

LAYOUTS = ("auto", "folders", "classes", "splits", "labels")
_option = partial(option, group="reading the data")


def _channels(value: object) -> str:
    words = ",".join(str(word).strip().lower() for word in listed(value)).replace("gray", "grey")
    words = re.sub(
        r"(\d{1,4})(?:-|\.\.)(\d{1,4})", lambda ends: ",".join(map(str, range(int(ends[1]), int(ends[2]) + 1))), words
    )
    require(
        bool(re.fullmatch(r"all|rgb|grey|[1-9]\d*(,[1-9]\d*)*", words)),
        f"{value!r} is not understood. Bands count from 1, as in 4,3,2 or 1..8. Also allowed: all, rgb, grey",
    )
    return words


@dataclass(frozen=True, kw_only=True)
class DataOptions(Options):
    layout: str = _option(
        "where labels come from: a labels file (labels) or folder names (folders). classes and splits also use folder "
        "names, and say that the top folders are classes, or train/val/test",
        choices=LAYOUTS,
        default="auto",
    )
    task: str | None = _option(
        "one class for each picture, any number of labels, or numbers (default: from the labels)", choices=tuple(TASKS)
    )
    channels: str | None = _option(
        "the bands to use, counted from 1, such as 4,3,2; or all, rgb or grey (default: all but alpha)",
        _channels,
        "BANDS",
    )
    depth: str = _option(
        "whether to keep more than 8 bits (default: if most pictures have them)",
        choices=("auto", "8", "full"),
        default="auto",
    )
    no_data: float | None = _option(
        "a pixel value that stands for a missing one, besides NaN, -9999 and -32768", number, "VALUE"
    )
    class_level: int = _option("the level of nested folders that names the class", count, "N", default=1)
    labels: PathLike | None = _option("the labels file, where there are several", path, "FILE", is_path=True)
    file_column: str | None = _option("the labels file's file column", text, "COLUMN")
    label_column: str | None = _option("the labels file's label column, or several with commas between", text, "COLUMN")
    split_column: str | None = _option("the labels file's split column, or none", text, "COLUMN")
    group: str | None = _option(
        "pictures that share a value in this column, such as a patient, stay in one split (default: if it is clear)",
        text,
        "COLUMN|none",
    )
    validation: float | None = _option(
        "the share or number of pictures to validate on (default 15%)", within(share, ABOVE_ZERO), "SIZE"
    )
    # Separate from --seed, so that every command holds out the same test pictures.
    split_seed: int = _option("the seed of the splits (default 0)", within(whole_number, 0, 2**32 - 1), "N", default=0)
    strict: bool = _option(
        "stop at a damaged file instead of skipping it", boolean, default=False, in_config_file=False
    )
    cache_dir: PathLike | None = _option(
        "where to keep decoded pictures (default: the user's cache folder)",
        path,
        "DIR",
        is_path=True,
        in_config_file=False,
    )

    def flags(self) -> list[str]:
        """The command-line words that give the same pictures, labels and splits again."""
        return [f"{self.flag(name)}={value}" for name, value in self.for_config_file().items()]

    @classmethod
    def from_flags(cls, flags: list[str]) -> "DataOptions":
        names = {cls.flag(name): name for name in cls.declared()}
        return cls.merged({names[flag]: value for flag, _, value in (word.partition("=") for word in flags)})

    @property
    def bands(self) -> list[int]:
        return [int(band) for band in (self.channels or "").split(",") if band.isdecimal()]

    @property
    def cache(self) -> Path:
        return Path(self.cache_dir).expanduser() if self.cache_dir else default_cache()
