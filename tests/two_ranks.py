"""Run by test_distributed.py, alone and under torchrun. It trains a network without batch norm."""

import json
import sys
from pathlib import Path

import torch
from helpers import small_network

from nas import DataOptions
from nas.data.batches import Batches
from nas.data.dataset import load
from nas.data.discovery import discover
from nas.data.pictures.pixels import Shape
from nas.device.runtime import choose_runtime
from nas.models.build import build_model
from nas.training.checkpoint import save_tensors
from nas.training.distributed.ranks import process_group
from nas.training.loop import Trainer
from nas.training.recipe_files import read_recipe, resolve_recipe
from nas.training.scoring import score


def train(pictures, out):
    with process_group("cpu") as ranks:
        torch.manual_seed(0)
        model, runtime = build_model(small_network(), 3), choose_runtime("cpu", "fp32")
        for parent in list(model.modules()):
            for name, child in parent.named_children():
                if isinstance(child, torch.nn.BatchNorm2d):
                    setattr(parent, name, torch.nn.Identity())
        keys = {"epochs": 2, "batch_size": 4 // ranks.world_size, "accumulate": 2, "flip": False, "optimizer": "sgd"}
        data = load(discover(pictures, DataOptions()), DataOptions(), Shape(16))
        training, validation = data.examples("train", Shape(16)), data.select(data.splits["validation"][:11], Shape(16))
        recipe = resolve_recipe(read_recipe("default", keys), small_network(), 640, False, ranks.world_size)
        shard = Batches(ranks.shard(validation), runtime.device)
        trainer = Trainer(model, recipe, Batches(training, runtime.device), shard, runtime, 0, ranks=ranks)
        before = {f"before/{name}": weight.clone() for name, weight in model.state_dict().items()}
        history = [(epoch.learning_rate, epoch.loss, epoch.validation_accuracy) for epoch in trainer.epochs()]
        scored = len(score(model, shard, runtime, 4, ranks=ranks).labels)
        if ranks.is_main:
            notes = {"history": json.dumps(history), "scored": str(scored)}
            save_tensors(before | model.state_dict(), Path(out), notes)


if __name__ == "__main__":
    train(*sys.argv[1:])
