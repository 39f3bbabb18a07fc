"""The commands that a user is likely to want next. The terminal and the reports show the same ones."""

from pathlib import Path

from nas.common.shell import command
from nas.runs.data_record import DataSummary
from nas.runs.result import SearchResult


def _data(data: DataSummary) -> list[object]:
    """Data that was passed from Python has no path."""
    return ["DATA" if data.source.startswith("<") else Path(data.source), *data.flags]


def for_network(result: SearchResult, id: str | None = None) -> list[str]:
    """For a trial, or for the run's own winner."""
    plan, arch = result.record.plan, Path(f"{result.folder}:{id}") if id else result.folder
    flags = [
        *["--donor", plan.donor] * bool(plan.donor),
        *["--fit", plan.proxy.fit] * (plan.proxy.fit != "crop"),
        *["--balanced"] * plan.proxy.balanced,
        *["--no-flip"] * (not plan.proxy.flip),
    ]
    return [
        command("describe", arch),
        command("train", arch, *_data(plan.data), *flags),
        command("export", arch, "--format", "python", "--out", "model.py"),
    ]


def for_model(folder: Path, data: DataSummary) -> list[str]:
    return [
        command("evaluate", folder, *_data(data)),
        command("predict", folder, "PICTURES"),
        command("export", folder, "--format", "onnx", "--out", "model.onnx"),
    ]
