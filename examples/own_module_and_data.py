"""Your own nn.Module, trained on your own train, validation and test sets, then timed and exported."""

import torch
from torch import nn
from torch.utils.data import TensorDataset

from nas import api


def stripes(count: int, seed: int) -> TensorDataset:
    """Any map-style dataset of (picture, label) will do, and so will a pair of arrays."""
    labels, across = torch.arange(count) % 2, (torch.arange(16) // 2 % 2).float().expand(3, 16, 16)
    noise = torch.rand(count, 3, 16, 16, generator=torch.Generator().manual_seed(seed))
    return TensorDataset(0.3 * torch.stack([across, across.mT])[labels] + 0.7 * noise, labels)


def my_network() -> nn.Module:
    layers = [nn.Conv2d(3, 16, 3), nn.BatchNorm2d(16), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten()]
    return nn.Sequential(*layers, nn.Linear(16, 2))


if __name__ == "__main__":
    data = {"train": stripes(200, 0), "validation": stripes(60, 1), "test": stripes(60, 2)}
    trained = api.train(my_network(), data, epochs=6, out="own-module-model")
    print(trained, "has a test accuracy of", trained.record.test_accuracy)
    print(api.bench(my_network(), resolution=16, classes=2, max_seconds="1s").results[0].step_ms, "ms a step")

    # The folder holds weights but no code, so a later program supplies the module again.
    reopened = api.load_model("own-module-model", module=my_network())
    print("Wrote", api.export(reopened, out="own-module-model.pt2").path)
