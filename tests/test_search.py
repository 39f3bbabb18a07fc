import csv
import json
import shutil
import signal
from dataclasses import replace

import pytest
import torch
from helpers import QUICK, QUICK_FLAGS, SMALL_SPACE, counted, small_space, start_nas, wait_until, write_classes

from nas import StageSpace, UserError, api, load_architecture
from nas.runs.search_record import SearchRecord
from nas.training.proxies.proxy import ProxyTraining
from nas.training.scoring import DivergedError


@pytest.fixture
def run_copy(finished_run, tmp_path):
    return shutil.copytree(finished_run.folder, tmp_path / "copy")


def test_a_search_writes_its_winner_family_and_trials(nas, finished_run):
    shown, folder = nas("show", finished_run.folder), finished_run.folder
    assert shown["reward"]["w"] == -0.07 and shown["reward"]["v"] == -0.05 and shown["device"] == "cpu"
    assert len({trial["id"] for trial in shown["trials"]}) == 4
    assert shown["best"] == shown["finalists"][0]
    assert shown["baseline"]["id"] == finished_run.record.trials[0].id
    assert shown["baseline"]["id"] in [finalist["id"] for finalist in shown["finalists"]]
    assert (
        load_architecture(folder / "best.json").id
        == load_architecture(folder / "family/S.json").id
        == shown["best"]["id"]
    )
    assert load_architecture(folder / "family/L.json").resolution == 16  # all that the pictures hold
    with (folder / "trials.csv").open() as file:
        assert [row["id"] for row in csv.DictReader(file)] == [trial.id for trial in finished_run.record.trials]
    assert shown["best"]["id"] in nas.text("show", folder)


def test_the_reward_is_the_papers_formula(nas, finished_run):
    shown = nas("show", finished_run.folder, "--w", -0.5, "--v", -0.25)
    base = shown["baseline"]
    for row in shown["trials"] + shown["finalists"]:
        expected = (
            row["accuracy"] * (row["step_ms"] / base["step_ms"]) ** -0.5 * (row["params"] / base["params"]) ** -0.25
        )
        assert row["reward"] == pytest.approx(expected)


def test_any_trial_can_be_named(nas, finished_run):
    trial = finished_run.record.trials[2]
    for name in (trial.number, trial.id, trial.id[:6]):
        found = nas("describe", f"{finished_run.folder}:{name}")
        assert (found["id"], found["params"]) == (trial.id, trial.params)
    assert "0 trials named" in nas.error("describe", f"{finished_run.folder}:77")


def test_a_larger_budget_extends_a_run_with_its_own_settings(finished_run, run_copy, pictures):
    assert api.search(pictures, out=run_copy, device="cpu").record.retrainings == finished_run.record.retrainings
    longer = api.search(pictures, out=run_copy, trials=6, device="cpu").record
    assert longer.plan == finished_run.record.plan
    assert counted(longer)[:4] == counted(finished_run.record)
    assert len({trial.id for trial in counted(longer)}) == 6


def test_changes_are_refused_by_name(run_copy, pictures, tmp_path):
    before = (run_copy / "run.json").read_bytes()
    with pytest.raises(UserError, match=r"stage 1 kernel was \[3\], now \[3, 5\]"):
        api.search(pictures, out=run_copy, space=small_space(kernel=[3, 5]), device="cpu")
    with pytest.raises(UserError, match=r"--w was -0\.07, now -0\.2"):
        api.search(pictures, out=run_copy, w=-0.2, device="cpu")
    with pytest.raises(UserError, match="the data has other pictures"):
        api.search(write_classes(tmp_path / "other", 30, start=1), out=run_copy, device="cpu")
    assert (run_copy / "run.json").read_bytes() == before
    document = json.loads(before)
    document["plan"]["trained_on"]["device_name"] = "NVIDIA T4"
    (run_copy / "run.json").write_text(json.dumps(document))
    with pytest.raises(UserError, match="device was NVIDIA T4"):
        api.search(pictures, out=run_copy, device="cpu")


def test_moved_data_is_the_same_data(run_copy, pictures, tmp_path):
    assert api.search(shutil.copytree(pictures, tmp_path / "moved"), out=run_copy, device="cpu").counted == 4


def test_a_search_stops_when_the_space_is_exhausted(pictures, tmp_path):
    space = replace(small_space(), stages=[StageSpace(channels=8, layers=1, kernel=3, expansion=[1, 4])], baseline=())
    result = api.search(pictures, space=space, out=tmp_path, trials=50, **QUICK)
    assert (result.record.stopped_by, len(result.trials)) == ("exhausted", 4)


def test_out_of_memory_and_nan_end_one_trial_each(pictures, tmp_path, monkeypatch):
    faults, train = (
        iter([None, torch.OutOfMemoryError("CUDA out of memory"), DivergedError("nan")]),
        ProxyTraining.train,
    )

    def faulty(*arguments):
        if fault := next(faults, None):
            raise fault
        return train(*arguments)

    monkeypatch.setattr(ProxyTraining, "train", faulty)
    result = api.search(pictures, space=small_space(), out=tmp_path, trials=2, **QUICK)
    assert [trial.state for trial in result.record.trials] == ["complete", "rejected", "failed", "complete"]


def test_the_target_is_timed_and_counted_whatever_the_proxy_uses(pictures, tmp_path):
    options = {**QUICK, "finalist_seeds": 1, "resolution": 40, "proxy_resolution": 12, "precision": "fp32"}
    result = api.search(pictures, space=small_space(), out=tmp_path, trials=1, **options)
    assert (result.winner.resolution, result.record.plan.proxy.resolution) == (40, 12)
    assert result.best.macs == api.describe(result).macs


def test_a_stopped_search_resumes_with_nothing_lost_or_repeated(nas, pictures, tmp_path):
    """test_workers.py does the same with SIGTERM, and test_pack.py with SIGKILL."""
    (tmp_path / "space.yaml").write_text(SMALL_SPACE)
    run = tmp_path / "run"
    words = ["search", pictures, "--space", tmp_path / "space.yaml", "--out", run, "--trials", 5, *QUICK_FLAGS]
    process = start_nas(*words)
    wait_until(lambda: SearchRecord.is_in(run) and len(counted(SearchRecord.load(run))) >= 2, process)
    process.send_signal(signal.SIGINT)
    assert "Traceback" not in process.communicate()[1]
    assert not nas("show", run)["finished"]
    before = counted(SearchRecord.load(run))
    with (run / "study.log").open("ab") as journal:
        journal.write(b'{"op_code":8,"worker_id":"torn')
    assert [trial["state"] for trial in nas(*words)["trials"]] == ["complete"] * 5
    after = counted(SearchRecord.load(run))
    assert after[: len(before)] == before
    assert len({trial.id for trial in after}) == len(after) == 5


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["nowhere"], "does not exist"),
        (["demo", "--trials", "0"], "--trials must be above 0"),
        (["demo", "--space", "tinny"], "did you mean tiny"),
        (["demo", "--w", "0.07"], "--w must be"),
        (["demo", "--batch-size", "1"], "2 or more"),
        (["demo", "--device", "tpu"], "Allowed"),
        (["demo", "--min-accuracy", "85"], "such as 0.85"),
        (["demo", "--workers", "0"], "--workers must be 1 to"),
        (["demo", "--workers", "100000"], "1 to 1,024, not"),
        (["demo", "--device", "cpu,cpu"], "use --workers"),
        (["demo", "--study", "one"], "needs --storage"),
    ],
)
def test_mistakes_exit_2_and_leave_no_run(nas, tmp_path, words, message):
    assert message in nas.error("search", *words, "--out", "run")
    assert not (tmp_path / "run").exists()


def test_a_folder_of_other_files_is_not_written_to(nas, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    assert "holds other files" in nas.error("search", "demo", "--out", tmp_path)
