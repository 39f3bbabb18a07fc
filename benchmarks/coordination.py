"""A simulation: the real supervisor, workers and PostgreSQL, with each trial replaced by a wait.

`ratio` is the share of the workers' time that went to anything but waiting, from the first trial's start to the last
one's end. Time spent idle at the end, when fewer trials than workers remain, counts as lost.
"""

import tempfile
import threading
import time
from functools import partial
from pathlib import Path

import common
from postgres import Postgres
from replay import StandIn, plan_for

from nas import load_space
from nas.executors.pool import WorkerPool
from nas.runs.search_record import COUNTED, Budget, CurvePoint, SearchRecord
from nas.search.storage.database import Database, connection_settings
from nas.search.storage.postgres import open_postgres
from nas.search.storage.study import Study
from nas.search.workers.reporter import Reporter
from nas.search.workers.schedule import Schedule
from nas.search.workers.supervisor import Supervisor, WorkerSpec


class Waiter(StandIn):
    def __init__(self, seconds):
        self.seconds = seconds

    def step_ms(self, architecture):
        return 1.0

    def train(self, job):
        time.sleep(self.seconds)
        job.curve = [CurvePoint(job.steps, 1.0, 0.5)]


def count_connections(url, counts, stop):
    database = Database(connection_settings(url))
    while not stop.wait(2):
        counts.append(database.run("SELECT count(*) - 1 FROM pg_stat_activity WHERE backend_type = 'client backend'"))


parser = common.parser(__doc__)
parser.add_argument("--workers", type=int, default=16)
parser.add_argument("--trials", type=int, default=1000)
parser.add_argument("--wait", type=float, default=10, help="seconds")
arguments = parser.parse_args()
common.quiet()

plan, budget = plan_for(load_space("small"), Waiter(0), "random", 0), Budget(trials=arguments.trials)
schedule, counts, stop = Schedule(plan, budget, None), [], threading.Event()
with (
    tempfile.TemporaryDirectory() as folder,
    Postgres() as server,
    open_postgres(Path(folder), server.url, None, 600) as storage,
):
    threading.Thread(target=count_connections, args=(server.url, counts, stop), daemon=True).start()
    launched, study = time.time(), Study(storage.journal(), plan)
    pool = WorkerPool.spawned(["cpu"] * arguments.workers, 600)
    pool.describe_devices(None, None)
    job = WorkerSpec(schedule, storage.journal(), partial(Waiter, arguments.wait), "simulation")
    reporter = Reporter(SearchRecord(plan=plan, budget=budget), Path(folder), schedule, study, launched)
    Supervisor(pool, dict.fromkeys(range(arguments.workers), job), storage, study, reporter).run()
    whole = time.time() - launched
    stop.set()
    proposals, trials = study.search.study.trials, study.search.trials()

seconds = (max(t.datetime_complete for t in proposals) - min(t.datetime_start for t in proposals)).total_seconds()
ideal = arguments.trials * arguments.wait / arguments.workers
result = {
    "ratio": 1 - ideal / seconds,
    "lost_with_start_up": 1 - ideal / whole,
    "seconds": seconds,
    "distinct_trials": len({trial.id for trial in trials if trial.state in COUNTED}),
    "connections": max(counts)[0][0],
    **{name: getattr(arguments, name) for name in ("workers", "trials", "wait")},
    "conditions": common.conditions("cpu"),
}
text = (
    f"{result['distinct_trials']} trials in {seconds:.0f} s: {result['ratio']:.1%} lost, or "
    f"{result['lost_with_start_up']:.1%} with start-up. At most {result['connections']} connections"
)
common.finish(arguments, result, text)
