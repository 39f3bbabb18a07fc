"""A short quantisation-aware training, in which the rounded network learns to give what the float one does."""

import time
from dataclasses import replace

import torch
from torch import Tensor

from nas.common.progress import bar
from nas.export.graph_module import GraphModule
from nas.export.quantizing.simulation import Simulation
from nas.graphs.operators import Graph
from nas.graphs.quantized import Quantized

_STEPS, _BATCH_SIZE = 300, 32
# Both rates are multiplied by the error to be mended. A rate that helped MobileNetV3 harmed a network that was close.
_WEIGHT_RATE = 3e-3  # as a share of a layer's typical weight, since batch norm no longer evens the layers out
_BIAS_RATE = 0.1  # in steps of its output


def trained(quantized: Quantized, exact: Graph, images: Tensor, error: float, seconds: float) -> Quantized:
    """It needs no labels. The features before the classifier are followed too, since few outputs say little."""
    started, graph = time.perf_counter(), quantized.graph
    reference, simulation = GraphModule(exact), Simulation(quantized)
    followed = (graph.features, -1)
    optimizer = torch.optim.Adam(_groups(simulation))
    peaks = [min(1.0, error) * group["lr"] for group in optimizer.param_groups]
    rng = torch.Generator().manual_seed(0)
    with torch.enable_grad(), bar("Quantising", _STEPS, "steps") as progress:
        for step in range(_STEPS):
            done = max(step / _STEPS, (time.perf_counter() - started) / seconds)
            if done >= 1:
                break
            batch = images[torch.randperm(len(images), generator=rng)[:_BATCH_SIZE]]
            batch = batch.contiguous(memory_format=torch.channels_last)
            wanted, found = reference.tensors(batch), simulation.tensors(batch)
            loss = sum((found[n] - wanted[n]).square().mean() / (wanted[n].var(0).mean() + 1e-12) for n in followed)
            optimizer.zero_grad()
            loss.backward()  # type: ignore[union-attr]
            for group, peak in zip(optimizer.param_groups, peaks, strict=True):
                group["lr"] = peak * min((step + 1) / 10, 1 - done)
            optimizer.step()
            progress.update()
    for number in graph.layers:
        weight, bias = (each.detach().numpy() for each in simulation.constants(number))  # type: ignore[union-attr]
        graph = graph.changed(number, weight=weight, bias=bias)
    return replace(quantized, graph=graph)


def _groups(simulation: Simulation) -> list[dict[str, object]]:
    groups: list[dict[str, object]] = []
    for number in simulation.graph.layers:
        weight, bias = simulation.constants(number)
        assert weight is not None and bias is not None
        typical = float(weight.square().mean((1, 2, 3)).sqrt().median())
        groups.append({"params": [weight.requires_grad_()], "lr": _WEIGHT_RATE * typical})
        groups.append({"params": [bias.requires_grad_()], "lr": _BIAS_RATE * simulation.grids[number + 1].scale})
    return groups
