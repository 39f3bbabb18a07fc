"""Kill workers and their parent at random moments of real searches, then check that nothing was lost or repeated.

Searches alternate between the journal file and PostgreSQL. `ratio` is the share of searches that came out exact: every
result ever shown is still there, no network or finalist was trained to the end twice, the budget is met exactly, and no
process is left. It exits 1 if any did not.
"""

import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import common
import psutil
from postgres import Postgres

from nas.runs.search_record import COUNTED, SearchRecord

parser = common.parser(__doc__)
parser.add_argument("--kills", type=int, default=50)
parser.add_argument("--trials", type=int, default=24, help="in each search")
parser.add_argument("--seed", type=int, default=0)
arguments = parser.parse_args()
rng, kills = random.Random(arguments.seed), Counter()
FLAGS = (
    "demo --device cpu --workers 2 --resolution 16 --batch-size 16 --proxy-steps 20 --finalist-steps 30 --subset 1000 "
    "--hang-timeout 10"
)


def results(folder):
    record = SearchRecord.load(folder) if SearchRecord.is_in(folder) else None
    return [trial for trial in record.trials + record.retrainings if trial.state in COUNTED] if record else []


def survivors(processes):
    return [process for process in psutil.wait_procs(processes, 15)[1] if process.status() != psutil.STATUS_ZOMBIE]


def kill_one(parent, workers):
    victim = parent if rng.random() < 0.35 or not workers else rng.choice(workers)
    with suppress(psutil.NoSuchProcess):
        victim.kill()
        kills["parent" if victim is parent else "worker"] += 1


def search_under_fire(folder, storage, seed):
    command = [sys.executable, "-m", "nas", "search", *FLAGS.split(), "--trials", str(arguments.trials), *storage]
    shown, children, code = {}, set(), None
    while code != 0:
        parent = psutil.Popen([*command, "--seed", str(seed), "--out", folder], stdout=subprocess.DEVNULL, stderr=log)
        while (code := parent.poll()) is None:
            # Start-up is so long that blind timing would seldom hit a trial. Most kills wait for a new result first.
            awaited, delay = len(shown) + (rng.random() < 0.8), rng.uniform(0.1, 3)
            while delay > 0 and parent.poll() is None:
                delay -= 0.1 * (len(shown) >= awaited)
                shown |= {repr(trial): trial for trial in results(folder)}
                with suppress(psutil.NoSuchProcess):
                    children.update(workers := parent.children())
                time.sleep(0.1)
            if parent.poll() is None and kills.total() < arguments.kills:
                kill_one(parent, workers)
                time.sleep(0.1)
        if code > 0:
            raise SystemExit(Path(log.name).read_text()[-3000:])
    record, final = SearchRecord.load(folder), results(folder)
    jobs = Counter((trial.id, trial.repeat) for trial in final)
    return {
        "storage": "postgresql" if storage else "journal",
        "lost": sum(trial not in final for trial in shown.values()),
        "repeated": jobs.total() - len(jobs),
        "off_budget": sum(trial.repeat is None for trial in final) - arguments.trials,
        "orphans": len(survivors(children)),
        "cut_short": sum(bool(trial.lost) for trial in record.trials + record.retrainings),
    }


searches = []
with tempfile.TemporaryDirectory() as scratch, Postgres() as server, Path(scratch, "log").open("w") as log:
    while kills.total() < arguments.kills:
        number = len(searches)
        storage = ["--storage", server.url, "--study", str(number)] if number % 2 else []
        searches.append(search_under_fire(Path(scratch, str(number)), storage, number))
        common.note(searches[-1], dict(kills))

exact = [not any(search[key] for key in ("lost", "repeated", "off_budget", "orphans")) for search in searches]
result = {"ratio": sum(exact) / len(exact), "kills": dict(kills), "trials": arguments.trials, "searches": searches}
text = (
    f"{kills['worker']} workers and {kills['parent']} parents killed, cutting "
    f"{sum(search['cut_short'] for search in searches)} trainings short: {sum(exact)} of {len(exact)} searches exact"
)
common.finish(arguments, result, text)
sys.exit(not all(exact))
