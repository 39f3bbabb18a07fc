"""What a command prints."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from tabulate import tabulate


class Output(NamedTuple):
    json: dict[str, Any]
    text: str


def table(header: Sequence[str], rows: Iterable[Sequence[object]], text_columns: Iterable[int] = (0,)) -> str:
    rows, left = list(rows), {column % len(header) for column in text_columns}
    alignment = ["left" if column in left else "right" for column in range(len(header))]
    return tabulate(rows, header, colalign=alignment if rows else None, disable_numparse=True, missingval="-")


def paragraphs(*parts: str | None) -> str:
    return "\n\n".join(filter(None, parts))


def kit_output(folder: Path, values: dict[str, Any], next_command: str) -> Output:
    package = "ai-edge-litert" if values.get("runtime") == "litert" else "onnxruntime"
    text = (
        f"Wrote {folder}. Copy it to the target machine, which needs {package} and numpy, and run there:\n"
        f"  python measure.py\nThen bring its profile.json back, and run:\n  {next_command} --max-latency-ms LIMIT"
    )
    return Output({"path": str(folder), "script": str(folder / "measure.py")}, text)
