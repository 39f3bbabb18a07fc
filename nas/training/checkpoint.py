"""Saving and restoring a run between epochs. Everything is in one safetensors file, so nothing is ever unpickled."""

import json
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
from safetensors import SafetensorError, safe_open
from torch import Tensor, nn

from nas.common.errors import explaining
from nas.common.files import replacing
from nas.pruning.channel_pruning import ChannelPruning
from nas.training.step.optimisation import weights_in_order
from nas.training.step.training_step import TrainingStep

PRUNING = "pruning"  # the name of its tensor and of its note


def save_tensors(tensors: Mapping[str, Tensor], path: Path, notes: dict[str, str] | None = None) -> None:
    dense = {name: tensor.detach().to("cpu", copy=True).contiguous() for name, tensor in tensors.items()}
    with replacing(path) as draft:
        draft.write_bytes(safetensors.torch.save(dense, notes))


def load_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, str]]:
    with explaining(SafetensorError, f"{path} is damaged"), safe_open(path, "pt") as file:
        return {name: file.get_tensor(name).clone() for name in file.keys()}, file.metadata() or {}  # noqa: SIM118


def save_checkpoint(
    path: Path,
    step: TrainingStep,
    average: nn.Module | None,
    history: list[dict[str, Any]],
    pruning: ChannelPruning | None,
) -> None:
    parts = {"model": step.model.state_dict(), "average": average.state_dict() if average else {}}
    parts |= {str(n): step.optimizer.state.get(weight, {}) for n, weight in enumerate(weights_in_order(step.model))}
    tensors = {f"{part}/{name}": tensor for part, state in parts.items() for name, tensor in state.items()}
    notes = {"history": json.dumps(history), "scaler": json.dumps(step.scaler.state_dict())}
    if pruning:
        tensors[PRUNING], notes[PRUNING] = pruning.state()
    save_tensors(tensors, path, notes)


def restore_checkpoint(
    tensors: Mapping[str, Tensor], notes: Mapping[str, str], step: TrainingStep, average: nn.Module | None
) -> list[dict[str, Any]]:
    """A network that was being pruned must have the checkpoint's shapes already."""
    parts: dict[str, dict[str, Tensor]] = defaultdict(dict)
    for key in tensors.keys() - {PRUNING}:
        part, _, name = key.partition("/")
        parts[part][name] = tensors[key]
    for part, module in (("model", step.model), ("average", average)):
        if module:  # a checkpoint of release 0.3 lacks the centre of a teacher's map, so that stays as it was fitted
            centre = {name: tensor for name, tensor in module.named_buffers() if name == "centre"}
            module.load_state_dict(centre | parts.pop(part))
    weights = weights_in_order(step.model)
    for index, state in parts.items():
        weight = weights[int(index)]
        # Fused optimizers need each moment laid out in memory as its weight is.
        step.optimizer.state[weight] = {
            name: weight.detach().clone().copy_(tensor) if tensor.shape == weight.shape else tensor.to(weight.device)
            for name, tensor in state.items()
        }
    if scaler := json.loads(notes["scaler"]):  # empty unless it was saved in fp16
        step.scaler.load_state_dict(scaler)
    return json.loads(notes["history"])
