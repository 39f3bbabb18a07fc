"""Options are declared once, as dataclass fields. Their flags, help, config keys and checks all follow from that."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, Self

from nas.common import units
from nas.common.errors import located


def parsed(flag: str, read: Callable[[Any], Any] | None, value: Any) -> Any:
    """The value as `read` gives it, with `flag` before any error. None stands for one that was left out."""
    with located(flag):
        return value if value is None or read is None else read(value)


def parse_fields(frozen: object, **readers: Callable[[Any], Any]) -> None:
    """Parse the named fields of a frozen dataclass in place."""
    for name, read in readers.items():
        with located(f"{name}:"):
            vars(frozen)[name] = read(getattr(frozen, name))


@dataclass(frozen=True)
class Option:
    help: str
    read: Callable[[Any], Any] | None = None  # parses the user's input; None leaves the value as it is
    metavar: str | None = None
    group: str | None = None  # its heading in --help
    choices: Sequence[str] = ()
    flag: str | None = None  # overrides the default, --name-with-dashes. Spaces part several spellings
    positional: int | str = 0  # for an argument without a flag: 1, or argparse's "?" or "+"
    repeats: bool = False  # the flag may be given several times
    python_only: bool = False
    is_path: bool = False  # in a config file, it may be a path relative to that file
    recorded: str | None = None  # where a run's record keeps its final value, such as "proxy.steps"
    in_config_file: bool = True  # whether a run writes it to its config file

    def flag_for(self, name: str) -> str:
        return self.flag or f"--{name.replace('_', '-')}"

    def parse(self, name: str, value: Any) -> Any:
        return parsed(self.flag_for(name), units.one_of(self.choices) if self.choices else self.read, value)


def option(*arguments: Any, default: Any = None, **keywords: Any) -> Any:
    """A dataclass field. The arguments are Option's."""
    return field(default=default, metadata={"option": Option(*arguments, **keywords)})


@dataclass(frozen=True, kw_only=True)
class Options:
    """Values are parsed as the object is made, so Python and config files take what the command line takes."""

    def __post_init__(self) -> None:
        vars(self).update({name: each.parse(name, getattr(self, name)) for name, each in self.declared().items()})

    @classmethod
    def declared(cls, *names: str) -> dict[str, Option]:
        """All the options, or those that are named."""
        every = {each.name: each.metadata["option"] for each in fields(cls)}
        return {name: every[name] for name in names or every}

    @classmethod
    def flag(cls, name: str) -> str:
        return cls.declared()[name].flag_for(name)

    def given(self) -> dict[str, Any]:
        """The values that are not the defaults."""
        return {each.name: value for each in fields(self) if (value := getattr(self, each.name)) != each.default}

    def for_config_file(self) -> dict[str, Any]:
        return {name: value for name, value in self.given().items() if self.declared()[name].in_config_file}

    @classmethod
    def merged(cls, *layers: "Mapping[str, Any] | Options | None") -> Self:
        """Later layers take precedence. Unknown keys and None values are ignored."""
        values: dict[str, Any] = {}
        for layer in layers:
            pairs = layer.given() if isinstance(layer, Options) else layer or {}
            values |= {name: value for name, value in pairs.items() if name in cls.declared() and value is not None}
        return cls(**values)


@dataclass(frozen=True, kw_only=True)
class DeviceOptions(Options):
    device: str | None = option(
        "auto (the default), cpu, cuda, cuda:N, or mps for an Apple GPU", units.text, group="device"
    )
    precision: str | None = option(
        "the number format (default: bf16 where the device has it). tf32 is fp32 with faster convolutions",
        group="device",
        choices=("auto", "fp32", "tf32", "bf16", "fp16"),
    )
    mode: str | None = option(
        "how a step runs: eagerly, as a CUDA graph (the default on a GPU), or through torch.compile",
        group="device",
        choices=("auto", "eager", "graph", "compile"),
    )
