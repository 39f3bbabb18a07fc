"""How to read a dataset. The command line has a flag for each field."""

from dataclasses import dataclass, fields
from pathlib import Path

from nas.errors import allowed, require, require_positive
from nas.files import PathLike, default_cache

LAYOUTS = ("auto", "folders", "classes", "splits", "labels")


@dataclass(frozen=True, kw_only=True)
class DataOptions:
    layout: str = "auto"
    class_level: int = 1  # which level of nested folders names the class
    labels: PathLike | None = None
    file_column: str | None = None
    label_column: str | None = None
    split_column: str | None = None
    group: str | None = None
    validation: float | None = None  # a share below 1, or a number of pictures
    split_seed: int = 0  # apart from --seed, so that every command holds out the same test pictures
    strict: bool = False
    cache_dir: PathLike | None = None

    def __post_init__(self) -> None:
        require(self.layout in LAYOUTS, f"--layout {self.layout} is unknown. {allowed(self.layout, LAYOUTS)}")
        require_positive(class_level=self.class_level, validation=self.validation)
        require(0 <= self.split_seed < 2**32, "--split-seed must be from 0 to 4294967295")

    def flags(self) -> list[str]:
        """The command-line words that give the same pictures, labels and splits again."""
        given = {f.name: getattr(self, f.name) for f in fields(self) if getattr(self, f.name) != f.default}
        return [
            f"--{name.replace('_', '-')}={value}"
            for name, value in given.items()
            if name not in ("strict", "cache_dir")
        ]

    @property
    def cache(self) -> Path:
        return Path(self.cache_dir).expanduser() if self.cache_dir else default_cache()
