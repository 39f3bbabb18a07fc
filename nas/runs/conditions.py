"""What a step time or a latency depends on, besides the network."""

from dataclasses import dataclass

from nas.blocks import choices
from nas.common.files import omitting_defaults
from nas.common.options import parse_fields, parsed
from nas.common.progress import counted
from nas.common.units import whole_number, within

DEFAULT_BATCH_SIZE = 64
read_batch_size = within(whole_number, 2, why=", since batch norm needs two pictures")


@dataclass(frozen=True, kw_only=True)
class Workload:
    resolution: int
    batch_size: int
    classes: int

    def __post_init__(self) -> None:
        parse_fields(self, resolution=choices.resolution, classes=choices.classes)
        vars(self).update(batch_size=parsed("--batch-size", read_batch_size, self.batch_size))


@dataclass(frozen=True, kw_only=True)
class Conditions:
    device: str  # cpu, cuda:N or mps
    device_name: str
    memory_bytes: int
    precision: str
    layout: str
    mode: str  # eager, graph or compile
    threads: int | None  # on a CPU
    driver: str | None
    versions: dict[str, str]
    tuning: dict[str, str]

    @property
    def arithmetic(self) -> str:
        """The effective precision. A GPU record with fp32 and no tf32 key ran with PyTorch's default, TF32."""
        is_unstated = self.precision == "fp32" and self.device.startswith("cuda") and "tf32" not in self.tuning
        return "tf32" if is_unstated else self.precision

    def comparable(self) -> dict[str, object]:
        """Step times may be compared when these agree."""
        return {"device": self.device_name, "precision": self.arithmetic, "mode": self.mode, "threads": self.threads}

    def __str__(self) -> str:
        threads = f", {counted(self.threads, 'thread')}" if self.threads else ""
        return f"{self.device} ({self.device_name}{threads}), {self.precision}, {self.mode}"


@dataclass(frozen=True, kw_only=True)
class Serving:
    """What a latency depends on, besides the network. It is always for one picture."""

    machine: str
    onnxruntime: str | None = None  # the version of the runtime that was timed
    litert: str | None = None
    provider: str
    threads: int
    profile_id: str | None = None  # set when latencies are predicted from a profile
    int8: bool = False
    _serialise = omitting_defaults("onnxruntime", "litert", "int8")

    def __str__(self) -> str:
        threads = counted(self.threads, "thread")
        runtime = f"{self.runtime} {self.litert or self.onnxruntime}{' in int8' if self.int8 else ''}"
        return f"{self.machine}, {runtime}, {self.provider}, {threads}, batch 1"

    @property
    def runtime(self) -> str:
        return "LiteRT" if self.litert else "ONNX Runtime"
