"""The code's own structure: the direction of imports, and the names that release 0.1.0 offered."""

import ast
import importlib
import json
import re
from pathlib import Path

from helpers import SAMPLES

from nas.cli import build_parser

ROOT = Path(__file__).parents[1]


def test_imports_point_up_the_table_in_the_docs():
    order = re.findall(
        r"`nas/([\w/]+)`", "".join(re.findall(r"^\| `nas/.*? \|", (ROOT / "docs/development.md").read_text(), re.M))
    )

    def rank(module):
        matches = [name for name in order if f"{module}/".replace(".", "/").startswith(f"nas/{name}/")]
        return order.index(max(matches, key=len)) if matches else -1

    assert {path.parent.name for path in (ROOT / "nas").glob("*/__init__.py")} <= set(order)
    for path in (ROOT / "nas").rglob("*.py"):
        own = ".".join(path.relative_to(ROOT).with_suffix("").parts)
        imports = [node for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.ImportFrom)]
        for name in (f"{node.module}.{alias.name}" for node in imports for alias in node.names):
            assert rank(name) <= rank(own) or own in ("nas.__init__", "nas.__main__"), f"{own} imports {name}"


def test_every_released_name_and_flag_is_still_there():
    released = json.loads((SAMPLES / "interface-v1.json").read_text())
    for path in released["names"]:
        module, _, name = path.rpartition(".")
        assert getattr(importlib.import_module(module), name).__name__ == name
    commands = build_parser()._subparsers._group_actions[0].choices
    for command, flags in released["flags"].items():
        assert set(flags) <= set(commands[command]._option_string_actions)
