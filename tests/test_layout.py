"""The code's own structure: the direction of imports, and the names that the docs show."""

import ast
import re
from collections import Counter
from pathlib import Path

import nas
from nas import api
from nas.cli import build_parser

ROOT = Path(__file__).parents[1]
OTHER_PROGRAMS = ("parallel", "benchmarks")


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


def test_no_folder_is_crowded():
    sizes = Counter(path.parent for path in (ROOT / "nas").rglob("*.py") if path.name != "__init__.py")
    assert sizes[ROOT / "nas"] <= 6 and [path.name for path, size in sizes.items() if size > 14] == ["cli"]


def test_every_flag_and_name_that_the_docs_show_exists():
    """Two pages are left out, since they show the flags of Slurm and of the benchmark scripts."""
    pages = [ROOT / "README.md", *(page for page in (ROOT / "docs").glob("*.md") if page.stem not in OTHER_PROGRAMS)]
    text = "\n".join(page.read_text() for page in pages)
    commands = build_parser()._subparsers._group_actions[0].choices
    known = {flag for command in commands.values() for flag in command._option_string_actions}
    assert set(re.findall(r"`(--[a-z][a-z-]*[a-z])\b(?!-)", text)) <= known
    for command, words in re.findall(r"^nas ([a-z-]+) ([^#\n]*)", text, re.M):
        assert set(re.findall(r"--[a-z-]+", words)) <= set(commands[command]._option_string_actions)
    for module, name in re.findall(r"[` (](api|nas)\.(\w+)[(`]", text):
        assert hasattr(api if module == "api" else nas, name)
