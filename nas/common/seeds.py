"""Independent seeds from one."""

import numpy as np


def derive_seed(*parts: int) -> int:
    return int(np.random.SeedSequence([len(parts), *parts]).generate_state(1)[0])
