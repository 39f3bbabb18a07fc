"""Leaks between splits, damaged inputs, failed writes, and advice that can be followed as it is printed."""

import csv
import errno
import os
import re
import shlex
import shutil
import subprocess
import sys
import tarfile
import zipfile
from dataclasses import replace
from pathlib import Path

import pytest
from helpers import CLASSES, QUICK_FLAGS, SMALL_SPACE, picture, save, small_network, write_classes

from nas import api
from nas.common import files
from nas.data.pictures.cache_folders import cache_folder


@pytest.mark.parametrize("role", ["init", "teacher", "donor"])
def test_a_model_remembers_what_its_origins_saw(trained, pictures, tmp_path, role):
    again = api.train(
        small_network(), pictures, split_seed=1, epochs=1, out=tmp_path / "again", **{role: trained.folder}
    )
    assert "starts or learns from" in again.record.data.leaks[-1]
    assert again.record.test.pictures < trained.record.test.pictures
    other = write_classes(tmp_path / "other", start=100)
    later = api.train(small_network(), other, epochs=1, out=tmp_path / "later", **{role: trained.folder})
    assert later.record.data.leaks == [] and api.evaluate(later, pictures).pictures == trained.record.test.pictures


def test_a_test_picture_or_group_that_was_trained_on_is_not_scored(nas, tmp_path):
    rows = [
        (f"{name}{n}.png", name, "test" if n > 7 else "train", f"{name} {min(n, 9) % 9}")
        for name in CLASSES
        for n in range(12)
    ]
    for number, (file, name, _, _) in enumerate(rows):
        save(picture(name, number), tmp_path / "d" / file)
    with open("d/labels.csv", "w", newline="") as table:
        csv.writer(table).writerows([("file", "label", "split", "patient"), *rows])
    model = api.train(small_network(), "d", group="patient", epochs=1, out="m")
    assert model.record.test.pictures == nas("evaluate", "m", "d")["pictures"] == 3 and "their patient" in nas.stderr


@pytest.mark.parametrize("damage", ["flipped", "wiped", "cut at a header", "checksum"])
def test_a_damaged_tar_is_never_read_as_a_shorter_one(nas, tmp_path, damage):
    path = Path(shutil.make_archive("a", "gztar" if damage == "checksum" else "tar", write_classes(tmp_path / "d")))
    with tarfile.open(path) as tarred:
        at, content = tarred.getmembers()[20].offset, path.read_bytes()
    path.write_bytes(
        {
            "flipped": content[: at + 3] + b"~" + content[at + 4 :],
            "wiped": content[:at] + bytes(1024) + content[at + 1024 :],
            "cut at a header": content[:at],
            "checksum": content[:-8] + bytes(4) + content[-4:],
        }[damage]
    )
    assert "damaged" in nas.error("data", path)


def test_zip_names_without_the_utf8_flag(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as zipped:
        for path in write_classes(tmp_path / "d").glob("*/*.png"):
            zipped.write(path, f"{path.parent.name}__/{path.name}")
    (tmp_path / "a.zip").write_bytes((tmp_path / "a.zip").read_bytes().replace(b"__/", "é/".encode()))
    assert list(api.inspect_data(tmp_path / "a.zip").classes) == [f"{name}é" for name in CLASSES]


def test_a_cache_that_another_process_uses_is_kept_until_it_ends(tmp_path):
    script = "import sys, pathlib; from nas.data.pictures.cache_folders import cache_folder\n"
    script += (
        "with cache_folder(pathlib.Path(sys.argv[1]), 'a', 'old') as folder: pass\nprint(folder, flush=True); input()"
    )
    with subprocess.Popen(
        [sys.executable, "-c", script, tmp_path], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as other:
        old = Path(other.stdout.readline().strip())
        with cache_folder(tmp_path, "a", "new"):
            assert old.is_dir()
        other.kill()
    with cache_folder(tmp_path, "a", "new"):
        assert not old.exists()


def test_a_failed_write_names_its_file_and_the_rerun_completes(nas, trained, pictures, monkeypatch):
    words, write = (
        ("train", trained.folder / "architecture.json", pictures, "--epochs", 1, "--out", "m"),
        Path.write_text,
    )

    def full_disk(path, text, **options):
        if "report" in path.name:
            raise OSError(errno.ENOSPC, "No space left on device")
        return write(path, text, **options)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_text", full_disk)
        assert "No space left on device: 'm/report.html'" in nas.error(*words)
    nas(*words)
    assert Path("m/report.html").exists()
    assert "epochs was 1, now 2" in (refusal := nas.error(*words, "--epochs", 2)) and "--init m" in refusal


def test_a_file_that_windows_holds_open_is_replaced_once_it_is_free(tmp_path, monkeypatch):
    outcomes, move = [PermissionError(), PermissionError()], os.replace

    def locked_at_first(*paths):
        if outcomes:
            raise outcomes.pop()
        move(*paths)

    monkeypatch.setattr(os, "replace", locked_at_first)
    files.write_text(tmp_path / "run.json", "new")
    assert (tmp_path / "run.json").read_text() == "new"


def test_a_closed_pipe_is_quiet():
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run(
        [sys.executable, "-m", "nas", "describe", "efficientnet-b0"], stdout=writer, stderr=subprocess.PIPE
    )
    assert (done.returncode, done.stderr) == (0, b"")


def test_damaged_records_and_wild_values_get_a_message(nas, finished_run, trained, pictures):
    journal = Path(shutil.copytree(finished_run.folder, "run"), "study.log")
    journal.write_bytes(journal.read_bytes()[:3000] + bytes(500) + journal.read_bytes()[3500:])
    assert "study.log is damaged" in nas.error("search", pictures, "--out", "run", "--device", "cpu")
    Path(shutil.copytree(trained.folder, "m"), "seen.npy").write_text("version 1")
    assert "seen.npy is missing or damaged" in nas.error("evaluate", "m", pictures)
    assert "--seed" in nas.error("train", "m", pictures, "--seed", 2**64)
    assert "learning_rate" in nas.error("train", "m", pictures, "--learning-rate", 1e300)


def test_what_a_search_prints_can_be_followed(nas, pictures):
    Path("space.yaml").write_text(
        SMALL_SPACE.replace("little", "2026-13-01").replace("resolution: 16", "resolution: 32")
    )
    words = ("search", pictures, "--space", "space.yaml", "--out", "./-a run\n# b", *QUICK_FLAGS)
    text = nas.text(*words, "--trials", 2, "--resolution", 16, "--finalist-seeds", 1, "--max-params", 3500)
    for number, id in re.findall(r"^trial +(\d+) \(.*?\) +(\w+)", nas.stderr, re.M):
        assert api.resolve(f"-a run\n# b:{number}").id == id
    describe = shlex.split(text.split("Next:")[1])[1:3]
    assert nas(*describe)["params"] == nas("describe", shutil.copy("-a run\n# b/family/S.json", "."))["params"]
    assert "--finalist-seeds" in text or "Nothing beat" in text or "meets your limits" in text
    assert {len(entry["seed_accuracies"]) for entry in nas(*words)["finalists"]} == {2}


def test_a_negative_label_stays_a_number_in_a_csv(nas, trained, pictures, tmp_path, monkeypatch):
    replace(trained.record, classes=["=1+1", "-1", "-x"]).save(Path(shutil.copytree(trained.folder, "m")))
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    nas("predict", "m", pictures, "--out=~/p.csv")
    assert {row["label"] for row in csv.DictReader((tmp_path / "home/p.csv").read_text().splitlines())} == {
        "'=1+1",
        "-1",
        "'-x",
    }
