"""Options from flags, Python and config files, and how results look in Python."""

import inspect
import re
from pathlib import Path

import pytest
import torch
import yaml
from helpers import SAMPLES
from hypothesis import given
from hypothesis import strategies as st

import nas as package
from nas import DataOptions, UserError, api
from nas.cli import build_parser
from nas.cli.output import table
from nas.common.config import read_config

DOCS = Path(__file__).parents[1] / "docs"


def test_python_takes_what_the_command_takes(finished_run, pictures):
    typed = {"time": "1h30m", "max_params": "0.5M", "min_accuracy": "85%", "trials": "7", "w": "-0.1", "flip": "no"}
    options = api.SearchOptions(**typed)
    assert [getattr(options, name) for name in typed] == [5400, 500_000, 0.85, 7, -0.1, False]
    assert (
        DataOptions(validation="10%").validation == 0.1
        and api.inspect_data(pictures, validation="21").splits["validation"] == 21
    )
    assert len(api.bench(finished_run, batch_size="2,4", max_seconds="0.1s", tolerance="50%").results) == 2
    with pytest.raises(UserError, match="--time 'soon' is not understood"):
        api.search("demo", time="soon")
    with pytest.raises(UserError, match="did you mean trials"):
        api.search("demo", trails=3)


@pytest.mark.parametrize(("words", "kind"), [(["search"], api.SearchOptions), (["train"], api.TrainOptions)])
def test_every_option_has_a_flag(words, kind):
    parsed = vars(build_parser().parse_args(words))
    for each in (kind, DataOptions):
        assert {name for name, declared in each.declared().items() if not declared.python_only} <= set(parsed)


def test_flags_may_stand_between_the_positional_arguments():
    parsed = build_parser().parse_args(["train", "resnet18", "--epochs", "3", "demo"])
    assert (parsed.arch, parsed.data) == ("resnet18", "demo")


def test_a_runs_config_repeats_it(nas, finished_run):
    nas("search", "--config", finished_run.folder / "config.yaml", "--trials", 1, "--out", "again")
    first, again = finished_run.record, api.show("again").record
    for name in ("space", "objective", "target", "proxy", "seed", "sampler", "finalist_steps", "finalist_seeds"):
        assert getattr(again.plan, name) == getattr(first.plan, name)
    assert again.trials[0].curve == first.trials[0].curve and again.budget.trials == 1


def test_a_models_config_repeats_it(nas, trained):
    nas("train", "--config", trained.folder / "config.yaml", "--out", "again")
    again = api.load_model("again")
    assert again.record.recipe == trained.record.recipe
    torch.testing.assert_close(again.module().state_dict(), trained.module().state_dict(), atol=0, rtol=0)


def read(path):
    return read_config(path, (api.SearchOptions, DataOptions), ["data"])


def test_a_config_as_people_type_it(tmp_path):
    (tmp_path / "photos").mkdir()
    text = "Data: photos\r\n--max-params: 1,500k\r\nProxy-Steps: 20.0\r\nbalanced: Yes\r\n"
    text += "seed:\r\nspace: tiny  # built in\r\n"
    (tmp_path / "a.yaml").write_bytes(text.encode("utf-8-sig"))
    values = read(tmp_path / "a.yaml")
    assert values["data"] == str(tmp_path / "photos")
    assert api.SearchOptions.merged(values) == api.SearchOptions(
        max_params=1.5e6, proxy_steps=20, balanced=True, space="tiny"
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("data: demo\ntrails: 3", "did you mean trials"),
        ("data: demo\nplugin: evil.py", "never runs code"),
        ("data: demo\ntrials: many", "--trials 'many' is not understood"),
        ("data: demo\nversion: 2", "Upgrade"),
        ("trials: 3", "give DATA"),
        ("data: 2024", "Put it in quotes"),
        ("- demo", "key: value"),
    ],
)
def test_a_wrong_config_is_explained(nas, tmp_path, text, message):
    (tmp_path / "a.yaml").write_text(text)
    assert message in nas.error("search", "--config", "a.yaml")


def test_the_kept_config_opens_whole():
    stored = yaml.safe_load((SAMPLES / "config-v1.yaml").read_text())
    options = api.SearchOptions.merged(read(SAMPLES / "config-v1.yaml"))
    assert options.given() == {key: value for key, value in stored.items() if key not in ("version", "data")}


def test_results_are_short_in_a_session_and_tables_in_a_notebook(finished_run, trained, pictures):
    results = {
        4: finished_run,
        8: trained,
        3: api.evaluate(trained, pictures),
        30: api.predict(trained, pictures / "red"),
        2: api.describe(trained),
    }
    for rows, result in [*results.items(), (3, api.scale(finished_run)), (3, api.inspect_data(pictures))]:
        assert len(repr(result)) < 300 and len(result.to_dataframe()) == rows and "<table" in result._repr_html_()
    assert finished_run.to_dataframe()["reward"].tolist() == [trial.reward for trial in finished_run.trials]
    hostile = api.inspect_data((torch.rand(20, 8, 8), ["<script>", "b"] * 10))
    assert "&lt;script&gt;" in hostile._repr_html_() and "<script>" not in hostile._repr_html_()


def test_the_reference_lists_every_public_name_with_its_arguments():
    sections = dict(re.findall(r"^### `([\w.]+)`\n(.*?)(?=^##|\Z)", (DOCS / "api.md").read_text(), re.M | re.S))
    public = {
        f"{prefix}.{name}": getattr(module, name)
        for prefix, module in (("nas", package), ("api", api))
        for name in module.__all__
    }
    assert set(sections) == set(public)
    for name, thing in public.items():
        arguments = [] if thing is UserError else list(inspect.signature(thing).parameters)
        documented = re.search(rf"{name.rpartition('.')[2]}\((.*?)\)( -> .*)?\n```", sections[name], re.S)
        listed = re.findall(r"(?:^|,)\s*\*{0,2}(\w+)", re.sub(r"\([^()]*\)", "", documented[1])) if documented else []
        assert listed == arguments, name


def test_every_flag_has_help_and_every_command_an_example_that_parses():
    parser = build_parser()
    for name, command in parser._subparsers._group_actions[0].choices.items():
        for action in command._actions:
            assert action.help and not action.help.startswith("default"), (name, action.dest)
        assert name in command.format_help()
        parsed = parser.parse_args(command.epilog.removeprefix("Example: nas ").split())
        assert parsed.command_module is command.get_default("command_module")


def test_the_json_keys_that_the_docs_name_are_printed(nas, trained, finished_run, pictures):
    """Those of `fit` are checked in test_fit.py."""
    printed = {
        "training": nas("train", trained.folder, pictures, "--init", trained.folder, "--epochs", 1)
        | nas("evaluate", trained.folder, pictures),
        "donors": nas("show", finished_run.folder),
        "timing": nas("bench", trained.folder, "--max-seconds", 0.1)["results"][0],
    }
    for page, keys in printed.items():
        named = re.findall(r"--json` (?:.|\n.)*?`(\w+)`(?:, and `(\w+)`)?", (DOCS / f"{page}.md").read_text())
        assert named and {key for pair in named for key in pair if key} <= set(keys)


@pytest.mark.parametrize("typed", ["16 24", "1.2.3", "1..4"])
def test_two_numbers_are_never_read_as_one(typed):
    with pytest.raises(UserError, match="is not understood"):
        api.SearchOptions(max_step_ms=typed)
    assert api.SearchOptions(time=" 1h 30 m", max_params="1 500 k").given() == {"time": 5400, "max_params": 1.5e6}


@given(st.lists(st.integers(1, 25), min_size=1, max_size=15), st.booleans())
def test_a_table_fits_100_columns_and_loses_no_cell(widths, ends_in_text):
    row = [chr(ord("a") + place) * width for place, width in enumerate(widths)] + ["one two-three " * 9] * ends_in_text
    text = table(list(map(str, range(len(row)))), [row], (0, -1) if ends_in_text else (0,))
    assert max(map(len, text.splitlines())) <= 100
    assert set(" ".join(row).split()) <= set(text.split()) and text.count("two-three") == 9 * ends_in_text


def test_the_help_of_fit_begins_with_its_main_flags():
    lines = build_parser()._subparsers._group_actions[0].choices["fit"].format_help().splitlines()
    assert lines[:2] == ["usage: nas fit [DATA] [options]", ""] and "--max-latency-ms" in "".join(lines[:20])
