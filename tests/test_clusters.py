"""Searches over a real PostgreSQL server and a real Ray, both on loopback."""

import json
import pickle
import shutil
import subprocess
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib.util import find_spec
from types import SimpleNamespace

import psutil
import pytest
from helpers import (
    SAMPLES,
    assert_exact,
    assert_gone,
    counted,
    is_under_way,
    search_words,
    start_nas,
    wait_until,
    write_classes,
)
from postgres import Postgres, programs

from nas.common.passwords import hide_passwords
from nas.runs.search_record import SearchRecord
from nas.search.storage import postgres as storage_module
from nas.search.storage.database import Database, connection_settings
from nas.search.storage.postgres import _TABLES, PostgresJournal, PostgresStorage
from nas.search.storage.study import Study


@pytest.fixture(scope="module")
def server(needs):
    needs(programs() and find_spec("psycopg"), "PostgreSQL's server programs and the postgres extra")
    with Postgres() as running:
        yield running


def open_study(server, name):
    study = PostgresJournal(Database(connection_settings(server.url), retry_seconds=60), name)
    study.database.run(_TABLES)
    return study


def test_racing_writers_append_each_entry_once_across_a_crash_of_the_server(server):
    def write(study, writer):
        for number in range(150):
            if (writer, number) == (0, 50):
                server.crash()
                server.start()
            study.append_logs([{"writer": writer, "number": number}])

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write, [open_study(server, "race") for _ in range(4)], range(4)))
    study = open_study(server, "race")
    entries = study.read_logs(0)
    for writer in range(4):
        assert [entry["number"] for entry in entries if entry["writer"] == writer] == list(range(150))
    assert study.read_logs(590) == entries[590:]


def test_a_write_whose_answer_was_lost_is_not_repeated(server, monkeypatch):
    study, token = open_study(server, "twice"), uuid.uuid4()
    monkeypatch.setattr(uuid, "uuid4", lambda: token)
    study.append_logs([{"a": 1}])
    study.append_logs([{"a": 1}])
    assert study.read_logs(0) == [{"a": 1}]


def test_a_silent_node_gets_its_full_grace_after_an_outage(server, tmp_path, monkeypatch):
    study, clock = open_study(server, "grace"), SimpleNamespace(now=0)
    monkeypatch.setattr(storage_module, "time", SimpleNamespace(perf_counter=lambda: clock.now))
    storage = PostgresStorage(tmp_path, study.database, "grace", hang_timeout=60)
    PostgresStorage(tmp_path, study.database, "grace", hang_timeout=60).send_heartbeat("other", 4, 0)
    assert storage.send_heartbeat("own", 2, 0) == (6, set())
    study.database.run("UPDATE stepnas_nodes SET seen = now() - interval '1 hour' WHERE study = 'grace'")
    gone = []
    for clock.now in range(3600, 3700, 20):
        gone.append(storage.send_heartbeat("own", 2, 0)[1])
    assert gone == [set()] * 4 + [{"other"}]


@pytest.mark.slow
def test_nodes_share_a_study_through_a_restart_and_a_death(nas, server, pictures, tmp_path):
    shared = ("--storage", server.url, "--proxy-steps", 60, "--hang-timeout", 8)
    runs, moved = [tmp_path / "a", tmp_path / "b"], shutil.copytree(pictures, tmp_path / "elsewhere")
    commands = [search_words(data, run, 14, *shared) for data, run in zip((pictures, moved), runs, strict=True)]
    first, second = (start_nas(*words) for words in commands)
    wait_until(partial(is_under_way, runs[0], 2), first)
    wait_until(partial(is_under_way, runs[1], 2), second)
    server.crash()
    server.start()
    wait_until(partial(is_under_way, runs[1], 5), second)
    wait_until(lambda: len({trial.worker for trial in counted(SearchRecord.load(runs[1]))}) == 2, second)
    kept, workers = counted(SearchRecord.load(runs[1])), psutil.Process(second.pid).children()
    second.kill()
    output = "".join(first.communicate() + second.communicate())
    assert first.returncode == 0 and "Traceback" not in output, output
    assert_gone(workers)

    record = SearchRecord.load(runs[0])
    assert_exact(record, 14)
    assert all(trial in record.trials for trial in kept)
    assert len({trial.worker for trial in counted(record)}) == 2
    assert nas(*commands[1])["best"] == nas("show", runs[0])["best"]
    written = [path.read_text() for run in runs for path in run.rglob("*") if path.is_file()]
    stored = str(open_study(server, "").database.run("SELECT record FROM stepnas_studies"))
    assert not any(server.password in text for text in (output, nas.stderr, stored, *written))
    assert "nas@127.0.0.1" in record.command

    other = search_words(write_classes(tmp_path / "other", 30, start=1), tmp_path / "c", 14, *shared)
    assert "other pictures" in (refusal := nas.error(*other)) and "--study" in refusal
    assert "Pass --storage" in nas.error(*search_words(pictures, runs[0], 14))
    assert "not this database's study" in nas.error(*commands[0], "--study", "another")


@pytest.mark.parametrize(
    ("file", "name"), [("study-v1.sql", "sample"), ("study-v2.sql", "sample-v2"), ("study-v4.sql", "sample-v4")]
)
def test_the_kept_samples_of_a_database_open(server, tmp_path, file, name):
    study = open_study(server, name)
    study.database.run((SAMPLES / file).read_text())
    record = PostgresStorage(tmp_path, study.database, name, 60).record()
    trials = Study(study, record.plan).search.trials()
    assert record.study == name and record.seconds > 0
    assert [trial.state for trial in trials] == ["complete"] * record.budget.trials


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("postgresql://nas:hunter2@{host}/postgres", "authentication failed"),
        ("postgresql+psycopg://nas@{host}/postgres?password=hunter2", "authentication failed"),
        ("postgresql://nas:a@hunter2@{host}/postgres", "Percent-encode"),
        ("postgresql://nas:a/hunter2@{host}/postgres", "Percent-encode"),
        ("postgresql://nas:%hunter2@{host}/postgres", "Percent-encode"),
        ("postgresql://nas@{host}/postgres?password=a&hunter2", "Percent-encode"),
        ("mysql://nas:hunter2@{host}/postgres", "must be postgresql://"),
    ],
)
def test_a_bad_address_is_refused_without_its_password(nas, server, tmp_path, url, message):
    url = url.format(host=server.url.split("@")[1].split("/")[0])
    refusal = nas.error("search", "demo", "--storage", url, "--out", "run")
    assert message in refusal and "hunter2" not in refusal and not (tmp_path / "run").exists()
    assert url.startswith("mysql") or "hunter2" not in hide_passwords(f"--storage={url}")


def test_a_password_from_the_environment_travels_with_the_connection(server, monkeypatch):
    monkeypatch.setenv("PGPASSWORD", server.password)
    sent = pickle.dumps(Database(connection_settings(server.url.replace(f":{server.password}@", "@"))))
    monkeypatch.delenv("PGPASSWORD")
    assert pickle.loads(sent).run("SELECT 1") == [(1,)]


def test_a_mistyped_flag_does_not_echo_the_password(nas, capsys):
    with pytest.raises(SystemExit):
        nas.text("search", "demo", "--storge", "postgres://nas:hunter2@127.0.0.1/db")
    assert "nas:***@" in capsys.readouterr().err


@pytest.mark.slow
def test_ray_places_workers_ships_the_data_and_replaces_a_dead_one(needs, pictures, tmp_path):
    needs(find_spec("ray"), "the ray extra")
    run, cache = tmp_path / "run", tmp_path / "cache"
    flags = ("--ray", "local", "--workers", 2, "--proxy-steps", 40, "--cache-dir", cache, "--json")
    process = start_nas(*search_words(shutil.copytree(pictures, tmp_path / "data"), run, 8, *flags))
    wait_until(partial(is_under_way, run), process)
    for folder in (cache, tmp_path / "data"):  # as on a machine that has neither
        shutil.rmtree(folder)
    everything = psutil.Process(process.pid).children(recursive=True)
    actors = [child for child in everything if "ray::_Actor" in " ".join(child.cmdline())]
    for actor in actors:
        actor.kill()
    out, err = process.communicate()
    assert process.returncode == 0 and "is replaced" in err and len(actors) == 2, err
    assert json.loads(out)["finished"]
    assert_exact(SearchRecord.load(run), 8)
    assert_gone(everything)


def test_a_task_that_a_ray_worker_cannot_load_is_refused(needs):
    needs(find_spec("ray"), "the ray extra")
    out = subprocess.run([sys.executable, "-c", UNLOADABLE_TASK], capture_output=True, text=True, check=True).stdout
    assert "TaskError" in out and "No module named 'only_here'" in out


UNLOADABLE_TASK = """
import sys, time, types
from nas.executors.ray import RayExecutor, connected

sys.modules["only_here"] = module = types.ModuleType("only_here")
exec("def task(): pass", vars(module))
with connected("local"):
    executor = RayExecutor(60, {"num_cpus": 0})
    executor.submit(module.task)
    while not (outcome := executor.poll()):
        time.sleep(0.05)
    print(outcome)
    executor.kill()
"""

# Ray publishes what psutil gives as the command line. This prints that in place of searching.
COMMAND_LINE = """
import os, psutil, nas.api, nas.cli
published = psutil.Process().cmdline()[3:]
nas.api.search = lambda *_, storage, **__: exit(f"{published} {storage}\\n{os.environ['PGPASSWORD']}")
nas.cli.main()
"""


@pytest.mark.parametrize("url", ["nas:hunter%402@127.0.0.1/db", "nas@127.0.0.1/db?password=hunter%402"])
def test_the_command_line_that_ray_publishes_holds_no_password(url):
    words = [sys.executable, "-c", COMMAND_LINE, "search", "demo", "--ray", "local", f"--storage=postgresql://{url}"]
    published, password = subprocess.run(words, capture_output=True, text=True).stderr.splitlines()
    assert (
        published.endswith("] postgresql://nas@127.0.0.1/db") and "hunter" not in published and password == "hunter@2"
    )
