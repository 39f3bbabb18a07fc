"""How to read a dataset."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

from nas.errors import require, require_positive
from nas.files import PathLike, default_cache
from nas.options import Options, option
from nas.units import boolean, path, share, text, whole_number

LAYOUTS = ("auto", "folders", "classes", "splits", "labels")
_option = partial(option, group="reading the data")


@dataclass(frozen=True, kw_only=True)
class DataOptions(Options):
    layout: str = _option(
        "folders ignores labels files; classes and splits also say what the top folders are",
        choices=LAYOUTS,
        default="auto",
    )
    class_level: int = _option("the level of nested folders that names the class", whole_number, "N", default=1)
    labels: PathLike | None = _option("the labels file, where there are several", path, "FILE", is_path=True)
    file_column: str | None = _option("the labels file's file column", text, "COLUMN")
    label_column: str | None = _option("the labels file's label column", text, "COLUMN")
    split_column: str | None = _option("the labels file's split column", text, "COLUMN")
    group: str | None = _option("keep pictures with one value (patient, lot) in one split", text, "COLUMN")
    validation: float | None = _option("a share or a count to hold out (default 15%)", share, "SIZE")
    # Separate from --seed, so that every command holds out the same test pictures.
    split_seed: int = _option("the seed of the splits (default 0)", whole_number, "N", default=0)
    strict: bool = _option(
        "stop at a damaged file instead of skipping it", boolean, default=False, in_config_file=False
    )
    cache_dir: PathLike | None = _option(
        "for decoded pictures (default: the user's cache folder)", path, "DIR", is_path=True, in_config_file=False
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(class_level=self.class_level, validation=self.validation)
        require(0 <= self.split_seed < 2**32, "--split-seed must be from 0 to 4294967295")

    def flags(self) -> list[str]:
        """The command-line words that give the same pictures, labels and splits again."""
        return [f"{self.flag(name)}={value}" for name, value in self.for_config_file().items()]

    @classmethod
    def from_flags(cls, flags: list[str]) -> "DataOptions":
        names = {cls.flag(name): name for name in cls.declared()}
        return cls.merged({names[flag]: value for flag, _, value in (word.partition("=") for word in flags)})

    @property
    def cache(self) -> Path:
        return Path(self.cache_dir).expanduser() if self.cache_dir else default_cache()
