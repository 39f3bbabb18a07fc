"""What the benchmark scripts share: flags, the record of conditions, and printing."""

import argparse
import json
import logging
import statistics
import subprocess
import sys
from pathlib import Path

from nas.common.files import to_plain, write_text


def parser(description):
    made = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    made.add_argument("--json", action="store_true", help="print one JSON object")
    made.add_argument("--out", type=Path, help="also write that object to this file")
    return made


def quiet():
    logging.getLogger("nas").setLevel(logging.ERROR)


def note(*words):
    print(*words, file=sys.stderr, flush=True)


def conditions(device=None):
    from nas.device.runtime import choose_runtime

    return to_plain(choose_runtime(device).conditions())


def run_for_json(*arguments, cwd=None):
    """Run Python in a fresh process and read the JSON that it prints."""
    done = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True, cwd=cwd)
    if done.returncode:
        raise SystemExit(done.stderr)
    return json.loads(done.stdout)


def remembered(path, compute):
    """Keep a finished part of a long benchmark in `path`, so that a second start carries on from there."""
    if not path.exists():
        write_text(path, json.dumps(compute()))
    return json.loads(path.read_text(encoding="utf-8"))


def finish(arguments, result, text):
    if arguments.out:
        write_text(arguments.out, json.dumps(result, indent=1) + "\n")
    print(json.dumps(result, indent=1) if arguments.json else text)


def mean_and_spread(accuracies):
    spread = statistics.stdev(accuracies) if len(accuracies) > 1 else 0.0
    return {"accuracy": statistics.fmean(accuracies), "spread": spread}
