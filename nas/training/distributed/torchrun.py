"""Whether and how torchrun started this process."""

import os


def under_torchrun() -> bool:
    # Cluster schedulers also set WORLD_SIZE for non-torchrun jobs, so that alone is not enough.
    return int(os.environ.get("WORLD_SIZE") or 1) > 1 and {"RANK", "LOCAL_RANK", "MASTER_ADDR"} <= set(os.environ)


def launcher() -> str:
    """The torchrun prefix of the command line, with only the flags that affect the result. Empty without torchrun."""
    if not under_torchrun():
        return ""
    processes = int(os.environ["WORLD_SIZE"])
    here = int(os.environ.get("LOCAL_WORLD_SIZE", processes))
    nodes = f" --nnodes {processes // here}" if here < processes else ""
    return f"torchrun{nodes} --nproc-per-node {here} -m "


def is_secondary_rank() -> bool:
    return under_torchrun() and os.environ["RANK"] != "0"
