"""A cost of your own, as a term of the reward and as a limit. It could as well be a figure from your own device.

On the command line: nas search photos/ --plugin custom_cost.py --cost-weight activations_kb=-0.1
"""

import math

import nas
from nas import api


def activations_kb(architecture: nas.Architecture, workload: nas.Workload) -> float:
    """The most memory that one block's input and output take together, for one picture in int8."""
    return max(math.prod(block.input_shape) + math.prod(block.output_shape) for block in architecture.blocks()) / 1000


nas.register_cost("activations_kb", activations_kb)

if __name__ == "__main__":
    # The budgets are tiny, so that this ends in seconds. Leave them out for a real search.
    quick = {"trials": 3, "proxy_steps": 10, "finalists": 1, "finalist_seeds": 1, "subset": 500, "batch_size": 8}
    result = api.search(
        "demo",
        resolution=16,
        cost_weights={"activations_kb": -0.1},  # the reward is multiplied by (cost / the baseline's) ** -0.1
        cost_limits={"activations_kb": 1.5},  # a network over this is not trained
        out="custom-cost-run",
        **quick,
    )
    for trial in result.trials:
        print(trial.state, trial.custom_costs, trial.stages, trial.reason or "")
