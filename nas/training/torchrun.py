"""Whether and how torchrun started this process."""

import os


def under_torchrun() -> bool:
    # Schedulers set WORLD_SIZE for jobs that are no business of ours, so that alone is not enough.
    return int(os.environ.get("WORLD_SIZE") or 1) > 1 and {"RANK", "LOCAL_RANK", "MASTER_ADDR"} <= set(os.environ)


def launcher() -> str:
    """What stood before `nas` on the command line, as far as it affects the result."""
    if not under_torchrun():
        return ""
    processes = int(os.environ["WORLD_SIZE"])
    here = int(os.environ.get("LOCAL_WORLD_SIZE", processes))
    nodes = f" --nnodes {processes // here}" if here < processes else ""
    return f"torchrun{nodes} --nproc-per-node {here} -m "


def is_secondary_rank() -> bool:
    return under_torchrun() and os.environ["RANK"] != "0"
