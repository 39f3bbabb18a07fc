"""Whether a long search leaks. Resident memory is read each time a trial has released its own.

`ratio` is its median over the last ten trials, divided by its median over the ten that end with trial 20. The random
sampler keeps the networks varied, which is the hard case for the libraries' kernel caches.
"""

import statistics
import tempfile

import common
import psutil

from nas import api
from nas.search.workers.evaluator import Evaluator

parser = common.parser(__doc__)
parser.add_argument("data", metavar="DATA", nargs="?", default="demo")
parser.add_argument("--trials", type=int, default=200)
parser.add_argument("--proxy-steps", type=int, default=20)
parser.add_argument("--sampler", default="random")
arguments = parser.parse_args()
common.quiet()

megabytes, release = [], Evaluator.release_memory


def release_and_read(evaluator, after_failure):
    release(evaluator, after_failure)
    megabytes.append(round(psutil.Process().memory_info().rss / 1e6))


Evaluator.release_memory = release_and_read
with tempfile.TemporaryDirectory() as folder:
    settings = {name: getattr(arguments, name) for name in ("trials", "proxy_steps", "sampler")}
    api.search(arguments.data, out=folder, device="cpu", **settings)

early, late = (statistics.median(megabytes[end - 10 : end]) for end in (20, arguments.trials))
result = {
    "ratio": late / early,
    **settings,
    "megabytes_every_10_trials": megabytes[9 : arguments.trials : 10],
    "conditions": common.conditions("cpu"),
}
common.finish(arguments, result, f"{early:.0f} MB at trial 20, {late:.0f} MB at the end: {late / early - 1:+.1%}")
