"""Training under torchrun, with two gloo processes on loopback."""

import json
import socket
import subprocess
import sys

import numpy as np
import psutil
import pytest
import torch
import two_ranks
from helpers import small_network, wait_until

from nas import api, save_architecture
from nas.runs.model_record import ModelRecord
from nas.training.checkpoint import load_tensors
from nas.training.distributed.ranks import process_group


def torchrun(*words):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    flags = ["--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
    command = [sys.executable, "-m", "torch.distributed.run", *flags, *map(str, words)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def finish(process):
    out, err = process.communicate()
    assert process.returncode == 0, err
    return out, err


@pytest.fixture(autouse=True)
def gloo(needs):
    needs(torch.distributed.is_available() and torch.distributed.is_gloo_available(), "a torch with gloo")


def test_two_processes_make_the_updates_of_one_on_the_same_global_batch(pictures, tmp_path):
    process = torchrun(two_ranks.__file__, pictures, tmp_path / "two")
    two_ranks.train(pictures, tmp_path / "one")
    finish(process)
    (one, alone), (two, together) = load_tensors(tmp_path / "one"), load_tensors(tmp_path / "two")
    torch.testing.assert_close(two, one, rtol=0, atol=1e-5)
    assert max((one[name] - one[f"before/{name}"]).abs().max() for name in one if f"before/{name}" in one) > 0.01
    np.testing.assert_allclose(json.loads(together["history"]), json.loads(alone["history"]), atol=1e-5)
    assert together["scored"] == "11"  # an odd number, so the shards differ


@pytest.mark.slow
def test_nas_train_under_torchrun_resumes_and_has_one_writer(nas, pictures, tmp_path):
    save_architecture(small_network(), tmp_path / "net.json")
    folder, flags = (
        tmp_path / "model",
        ("--epochs", 24, "--batch-size", 8, "--set", "ema=0.9", "--device", "cpu", "--mode", "auto"),
    )
    words = ("train", tmp_path / "net.json", pictures, "--out", folder, *flags)
    process = torchrun("-m", "nas", *words)
    wait_until(lambda: ModelRecord.is_in(folder) and ModelRecord.load(folder).history, process)
    for rank in psutil.Process(process.pid).children():
        rank.kill()
    process.communicate()
    out, err = finish(torchrun("-m", "nas", *words, "--json"))
    assert err.count("Resuming after epoch") == err.count("16 pictures an update") == 1
    record = ModelRecord.load(folder)
    assert (record.processes, len(record.history)) == (2, 24)
    assert record.command.startswith("torchrun --nproc-per-node 2 -m nas train")
    assert json.loads(out)["test_accuracy"] > 0.8
    assert api.evaluate(folder, pictures).confusion == record.test.confusion
    assert "processes was 2, now 1" in nas.error(*words)


def test_a_rank_that_fails_does_not_wait_for_the_others(monkeypatch):
    calls = []
    for name, value in {"WORLD_SIZE": "2", "RANK": "0", "LOCAL_RANK": "0", "MASTER_ADDR": "127.0.0.1"}.items():
        monkeypatch.setenv(name, value)
    for name in ("init_process_group", "get_rank", "get_world_size", "destroy_process_group"):
        monkeypatch.setattr(torch.distributed, name, lambda *_, name=name, **__: calls.append(name) or 0)
    with pytest.raises(ZeroDivisionError), process_group("cpu"):
        _ = 1 / 0
    assert "destroy_process_group" not in calls
    with process_group("cpu"):
        pass
    assert calls[-1] == "destroy_process_group"
