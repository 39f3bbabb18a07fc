"""Reading what a model's classifier is given."""

import threading

from torch import Tensor, nn

from nas.models.user_module import classifier_of


class FeatureReader:
    """Each thread reads the features of its own last call, so a service can share the model."""

    def __init__(self, model: nn.Module) -> None:
        found = classifier_of(model)
        assert found is not None
        self._latest = threading.local()
        self._hook = found[1].register_forward_pre_hook(lambda _, inputs: setattr(self._latest, "values", inputs[0]))

    def take(self) -> Tensor | None:
        """None if the last linear layer was not given one row for each picture."""
        values = vars(self._latest).pop("values", None)
        return values.float() if values is not None and values.ndim == 2 else None

    def close(self) -> None:
        self._hook.remove()
