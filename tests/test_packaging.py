import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import QUICK_FLAGS

COMMANDS = "fit search show describe scale bench profile data check-proxy train evaluate predict export compare report"
ROOT = Path(__file__).parents[1]


def python(*words, **options):
    done = subprocess.run([sys.executable, *map(str, words)], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.slow
def test_a_wheel_built_from_the_sdist_searches_from_another_folder(tmp_path, pictures):
    source, site = tmp_path / "source", tmp_path / "site"
    source.mkdir()
    for name in ("nas", "search_spaces"):
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE", "cli.py"):
        shutil.copy(ROOT / name, source)
    python("-m", "build", "--no-isolation", "--outdir", tmp_path, source)
    shutil.unpack_archive(next(tmp_path.glob("*.whl")), site, "zip")
    assert [path.name for path in site.iterdir() if "dist-info" not in path.name] == ["nas"]
    shipped = {path.relative_to(site) for path in site.rglob("*")}
    assert {path.relative_to(source) for path in (source / "nas").rglob("*")} <= shipped

    options = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}}
    assert python("-c", "import nas; print(nas.__file__)", **options).startswith(str(site))
    quick = ("--trials", 1, *QUICK_FLAGS)
    found = json.loads(python("-m", "nas", "search", pictures, *quick, "--json", **options))
    assert found["space"] == "tiny" and (tmp_path / found["run"] / "report.html").exists()


def test_the_shim_in_a_checkout():
    assert python(ROOT / "cli.py", "--version").startswith("stepnas ")


@pytest.mark.parametrize("command", COMMANDS.split())
def test_every_command_has_help_and_json(nas, capsys, command):
    with pytest.raises(SystemExit):
        nas.text(command, "--help")
    assert "--json" in capsys.readouterr().out
