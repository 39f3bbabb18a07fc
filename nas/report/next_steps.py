"""The commands that a user is likely to want next. The terminal and the reports show the same ones."""

from dataclasses import replace
from pathlib import Path

from nas.common import config
from nas.common.files import read_yaml
from nas.common.shell import command
from nas.runs.data_record import DataSummary
from nas.runs.result import SearchResult


def _data(data: DataSummary) -> list[object]:
    """Data that was passed from Python has no path."""
    return ["DATA" if data.source.startswith("<") else Path(data.source), *data.flags]


def with_whole_paths(data: DataSummary, folder: Path) -> DataSummary:
    """A record has its paths as they were typed, and the folder's config file has them whole."""
    file = folder / config.FILE_NAME
    stored = read_yaml(file) if file.exists() else None
    if not isinstance(stored, dict) or "data" not in stored:
        return data
    flags = [f"--labels={stored.get('labels')}" if flag.startswith("--labels=") else flag for flag in data.flags]
    return replace(data, source=str(stored["data"]), flags=flags)


def for_network(result: SearchResult, id: str | None = None, data: DataSummary | None = None) -> list[str]:
    """For a trial, or for the run's own winner. `data` stands in for the run's."""
    plan, arch = result.record.plan, Path(f"{result.folder}:{id}") if id else result.folder
    flags = []
    if plan.donor:
        flags += ["--donor", plan.donor]
    if plan.proxy.fit != "crop":
        flags += ["--fit", plan.proxy.fit]
    if plan.proxy.balanced:
        flags.append("--balanced")
    if not plan.proxy.flip:
        flags.append("--no-flip")
    return [
        command("describe", arch),
        command("train", arch, *_data(data or plan.data), *flags),
        command("export", arch, "--format", "python", "--out", "model.py"),
    ]


def for_model(folder: Path, data: DataSummary) -> list[str]:
    return [
        command("evaluate", folder, *_data(data)),
        command("predict", folder, "PICTURES"),
        command("export", folder, "--format", "onnx", "--out", "model.onnx"),
    ]
