"""Everything that needs a GPU, in named parts, the most important first. It needs no network.

Each part is stopped after --part-seconds, or the fit after twice that, and joins
the JSON file --results as it ends. A failed test, a crash or a
part that is stopped fails the check, and keeps the end of its log there. A missed target is only reported.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
from PIL import Image

from nas import DataOptions
from nas.common.files import write_text
from nas.data.discovery import discover
from nas.device.selection import choose_device

ROOT = Path(__file__).parents[1]
# Python's arguments, and the targets for the keys of the JSON that it prints. DATA and SCRATCH are filled in.
PARTS = {
    "search": (
        "benchmarks/gpu_search.py DATA --trials 32 --plain-seconds 5",
        {"ratio": "10 or more", "training_share": "no target at 32 trials"},
    ),
    "fit": ("benchmarks/gpu_fit.py DATA", {"ratio": "1.05 or less"}),
    "tests": ("-m pytest -q --durations=5 tests/test_gpu.py --deselect tests/test_gpu.py::test_every_trick", {}),
    "first-step": ("benchmarks/first_step.py", {"chosen_ms": "under 100"}),
    "search-64": (
        "benchmarks/gpu_search.py DATA --plain-seconds 0",
        {"training_share": "0.75 or more", "trials_per_second": "2 on an H100"},
    ),
    "recipe-tests": ("-m pytest -q --durations=5 tests/test_gpu.py -k every_trick", {}),
    "repeatability": ("benchmarks/bench_repeatability.py --runs 4 --max-seconds 1", {"ratio": "0.01 or less"}),
    "profile": ("-m nas profile --held-out 15 --out SCRATCH", {"error": "under 0.03"}),
    "compile": ("benchmarks/compile_gain.py", {"ratio": "above 1.1"}),
    "fused-stages": ("benchmarks/fused_stages.py", {"ratio": "1.39 in the paper, on a V100"}),
}


def demo_at_64_px(path):
    catalog = discover("demo", DataOptions())
    pictures = (catalog.pictures.open(index).squeeze() for index in range(len(catalog.labels)))
    images = [np.asarray(Image.fromarray(picture).convert("RGB").resize((64, 64))) for picture in pictures]
    np.savez(path, images=np.stack(images), labels=np.array(catalog.labels))
    return path


def choose_kernel_once(arguments):
    """So that no part pays for the trial. In a process of its own, since this one must leave the GPU alone."""
    script = "import sys, nas.device.runtime as r; print(r.choose_runtime(sys.argv[1]).depthwise)"
    words = [sys.executable, "-c", script, arguments.device]
    kernel = subprocess.run(
        words, cwd=ROOT, stdout=subprocess.PIPE, text=True, check=True, timeout=arguments.part_seconds
    ).stdout
    os.environ["STEPNAS_DEPTHWISE"] = kernel.strip()
    print(f"The depthwise kernel is {kernel.strip()}", flush=True)


def run_part(name, places, arguments):
    """Whether it ran to its end."""
    command, targets = PARTS[name]
    words = [str(places.get(word, word)) for word in command.split()]
    words += ["--device", arguments.device, "--json"] if targets else []
    started, log = time.monotonic(), places["SCRATCH"].with_name("log")
    with log.open("w") as errors:
        process = psutil.Popen(
            [sys.executable, *words], cwd=ROOT, stdout=subprocess.PIPE if targets else errors, stderr=errors
        )
        try:
            output = process.communicate(timeout=arguments.part_seconds * (2 if name == "fit" else 1))[0]
            status = "failed" if process.returncode else "done"
        except subprocess.TimeoutExpired:
            for each in [*process.children(recursive=True), process]:
                with suppress(psutil.NoSuchProcess):
                    each.kill()
            status = "stopped"
    result = json.loads(output) if status == "done" and targets else {}
    result.pop("path", None)
    seconds = round(time.monotonic() - started, 1)
    earlier = json.loads(arguments.results.read_text(encoding="utf-8")) if arguments.results.exists() else {}
    ending = {} if status == "done" else {"log": log.read_text(errors="replace").splitlines()[-40:]}
    write_text(
        arguments.results,
        json.dumps(earlier | {name: {"status": status, "part_seconds": seconds, **result, **ending}}, indent=1) + "\n",
    )
    figures = [f"{key} {result[key]:.3g} ({target})" for key, target in targets.items() if key in result]
    print(f"{name}: {status} after {seconds:.0f} s. {', '.join(figures) or f'See {arguments.results}'}", flush=True)
    return status == "done"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"default: {' '.join(PARTS)}")
    parser.add_argument("--data", type=Path, help="such as EuroSAT (default: the demo pictures, enlarged to 64 px)")
    parser.add_argument("--results", type=Path, default=Path("results/gpu.json"))
    parser.add_argument("--part-seconds", type=float, default=60)
    parser.add_argument("--seconds", type=float, default=510, help="a part that could end later than this is left out")
    parser.add_argument("--device", default="auto", help="cpu rehearses the parts without a GPU")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(PARTS):
        parser.error(f"there is no part named {min(unknown)}. Allowed: {', '.join(PARTS)}")
    if arguments.device == "auto" and choose_device(None).type != "cuda":
        print("Skipped: torch can use no GPU here.")
        return 0
    deadline, passed = time.monotonic() + arguments.seconds, True
    os.environ["HF_HUB_OFFLINE"] = "1"
    choose_kernel_once(arguments)
    with tempfile.TemporaryDirectory() as scratch:
        data = arguments.data.resolve() if arguments.data else demo_at_64_px(Path(scratch, "demo.npz"))
        for name in arguments.parts or PARTS:
            if time.monotonic() + arguments.part_seconds > deadline:
                print(f"{name}: left out for lack of time. Run `make gpu-check PARTS={name}`")
            else:
                passed &= run_part(name, {"DATA": data, "SCRATCH": Path(scratch, "profile.json")}, arguments)
    return 0 if passed else 1


if __name__ == "__main__":
    raise SystemExit(main())
