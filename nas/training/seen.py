"""What a model has seen, so that its accuracy is never measured on those pictures."""

from pathlib import Path

import numpy as np

from nas.errors import UserError


def load_seen(path: Path) -> np.ndarray:
    try:
        return np.load(path, allow_pickle=False)
    except (OSError, ValueError, EOFError):
        raise UserError(
            f"{path} is missing or damaged. It lists the pictures that the model has seen, so restore it from a copy"
        ) from None
