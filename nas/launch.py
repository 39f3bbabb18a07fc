"""Whether torchrun started this process."""

import os


def under_torchrun() -> bool:
    # Schedulers set WORLD_SIZE for jobs that are no business of ours, so that alone is not enough.
    return int(os.environ.get("WORLD_SIZE") or 1) > 1 and {"RANK", "LOCAL_RANK", "MASTER_ADDR"} <= set(os.environ)


def is_follower() -> bool:
    return under_torchrun() and os.environ["RANK"] != "0"
