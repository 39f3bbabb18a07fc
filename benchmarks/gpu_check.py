"""Everything that needs a GPU, with no network: the GPU tests, then each benchmark beside its target.

A failed test or a crash fails the check. A missed target is only reported. Results are written to --results.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch

from nas import DataOptions
from nas.data.discovery import discover

HERE = Path(__file__).parent

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--data", help="a folder per class, such as EuroSAT's (default: the demo pictures, written out)")
parser.add_argument("--results", type=Path, default=Path("results/gpu"))
arguments = parser.parse_args()
if not torch.cuda.is_available():
    print("Skipped: torch can use no GPU here.")
    raise SystemExit(0)


def demo_folder(folder):
    catalog = discover("demo", DataOptions())
    for index, label in enumerate(catalog.labels):
        (folder / label).mkdir(parents=True, exist_ok=True)
        catalog.pictures.open(index).resize((64, 64)).save(folder / label / f"{index}.jpg")
    return folder


started = time.time()
arguments.results.mkdir(parents=True, exist_ok=True)
failed = subprocess.run(
    [sys.executable, "-m", "pytest", "-q", "-m", "gpu", HERE.parent / "tests" / "test_gpu.py"]
).returncode
with tempfile.TemporaryDirectory() as scratch:
    data = arguments.data or demo_folder(Path(scratch, "demo"))
    for name, command, key, target in (
        ("fused_stages", [HERE / "fused_stages.py"], "ratio", "1.39 in the paper, on a V100"),
        ("throughput", [HERE / "throughput.py", data, "--networks", 2, "--steps", 400], "ratio", "at least 5"),
        ("profile", ["-m", "nas", "profile", "--out", Path(scratch, "profile.json")], "error", "at most 0.03"),
        ("repeatability", [HERE / "repeatability.py", "--max-seconds", 1], "ratio", "at most 0.01"),
    ):
        done = subprocess.run(
            [sys.executable, *map(str, command), "--device", "cuda", "--json"], stdout=subprocess.PIPE
        )
        failed |= done.returncode
        if not done.returncode:
            result = {field: value for field, value in json.loads(done.stdout).items() if field != "path"}
            (arguments.results / f"{name}.json").write_text(json.dumps(result, indent=1) + "\n")
            print(f"{name}: {key} {result[key]:.3f} ({target}), {time.time() - started:.0f} s in", flush=True)
raise SystemExit(bool(failed))
