"""What the engine promises its contributors."""

import re
from pathlib import Path

from click.testing import CliRunner

from reasoning_parsers.engine import problems
from reasoning_parsers.engine.__main__ import main as print_states

ROOT = Path(__file__).parent.parent


def test_the_problem_codes_are_those_of_the_docs():
    table = (ROOT / "docs/behaviour.md").read_text("utf-8").split("\n## Problems")[1].split("\n## ")[0]
    assert set(re.findall(r"^\| `(\w+)` \|", table, re.MULTILINE)) == problems.CODES


def test_a_contributor_can_print_the_states_of_a_grammar():
    result = CliRunner().invoke(print_states, [str(ROOT / "grammars/glm47.grammar")])
    assert result.exit_code == 0
    assert "'</think>' (switch) -> 0 content" in result.output
    assert "'<tool_call>' NAME (begins a call)" in result.output
