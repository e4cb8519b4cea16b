"""The made-up model of docs/add-a-model.md, as that page states it."""

import re
from pathlib import Path

from click.testing import CliRunner

from reasoning_parsers.cli import main

PAGE = (Path(__file__).parent.parent / "docs" / "add-a-model.md").read_text("utf-8")
BLOCKS = re.findall(r"(?ms)^```(\w+)\n(.*?)^```$", PAGE)
TEMPLATE, GRAMMAR, CORPUS = (dict(BLOCKS)[kind] for kind in ("jinja", "grammar", "corpus"))
FAULTS = {
    "a wrong closer": ("</ponder>", "</pondre>"),
    "a wrong opener": ("<use ", "<call "),
    "a missing newline": ('"\\n</set>', '"</set>'),
    "a wrong start state": ("%starts inside", ""),
}


def seeded(fault):
    old, new = FAULTS[fault]
    assert old in GRAMMAR
    return GRAMMAR.replace(old, new)


def saved(path, text):
    path.write_bytes(text.encode())
    return path


def run(*arguments, text="", status=0):
    result = CliRunner().invoke(main, list(map(str, arguments)), text.encode(), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result
