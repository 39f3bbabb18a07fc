"""Starting a search from what an earlier one learned, on other data or with other limits."""

from pathlib import Path

from nas.common.errors import require
from nas.common.files import PathLike
from nas.common.progress import counted
from nas.runs.search_record import SearchRecord
from nas.space.space import Picks, SearchSpace

_FEWEST, _MOST = 3, 200


def earlier_results(run: PathLike, space: SearchSpace) -> list[tuple[Picks, float]]:
    """The complete trials of `run` that are also networks of this space, as its picks, with their accuracies."""
    record, found = SearchRecord.load(Path(run).expanduser()), []
    stages = record.plan.search_space.stages
    fixed = {
        f"stage{n}.{key}": values[0] for n, stage in enumerate(stages, 1) for key, values in stage.options().items()
    }
    for trial in record.trials if len(stages) == len(space.stages) else ():
        picks = {name: (fixed | trial.picks).get(name) for name in space.choices}
        if trial.state == "complete" and all(picks[name] in values for name, values in space.choices.items()):
            found.append((picks, trial.accuracy or 0.0))
    require(
        len(found) >= _FEWEST,
        f"--warm-start {run} has {counted(len(found), 'complete trial')} in this space, and {_FEWEST} are needed",
    )
    return found[-_MOST:]
