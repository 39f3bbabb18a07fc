"""A fit with a share of the labels, and the other training pictures as --unlabelled, against fits with all of them.

DATA is what `write_splits.py --labelled-share` wrote. `ratio` is the test accuracy of its M over the mean of theirs.
"""

from pathlib import Path
from statistics import fmean

import common

from nas import api

parser = common.parser(__doc__)
parser.add_argument("data", metavar="DATA")
parser.add_argument("--full", type=Path, nargs="+", required=True, help="finished fits with all the labels")
parser.add_argument("--work", type=Path, required=True, help="the fit is kept here")
arguments = parser.parse_args()

full = [api.show(folder).record for folder in arguments.full]
few = api.fit(
    arguments.data, unlabelled=f"{arguments.data}-unlabelled", time=full[0].budget_seconds, out=arguments.work
)
ours, theirs = few.record.find("M").test_accuracy, fmean(record.find("M").test_accuracy for record in full)
keys = ("name", "accuracy", "test_accuracy", "latency_ms")
result = {"ratio": ours / theirs, "few": ours, "all": theirs, "taught": vars(few.record.teaching)}
result |= {"models": [{key: getattr(model, key) for key in keys} for model in few.models]}
common.finish(
    arguments, result | {"conditions": common.conditions()}, f"M: {ours:.1%}, and {theirs:.1%} with all labels"
)
