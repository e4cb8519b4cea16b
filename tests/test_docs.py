"""The Python examples of the README and the docs run, and their links lead somewhere."""

import doctest
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

from reasoning_parsers import Grammar, Parser

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# These pages' examples need a back end or a model, so tests/extras runs them.
NEED_EXTRAS = {"structured-output.md", "tool-constraints.md", "transformers.md", "detect.md", "rollouts.md"}
NEED_A_HOST = {"tensorrt-llm.md"}
# In place of the quickstart's block that downloads a tokenizer. tests/extras runs that block too.
TOY_TOKENIZER = """
import sys
sys.path.append("tests")
import toy_tokenizers
tokenizer = toy_tokenizers.byte_level(["<think>", "</think>"])
def encode(text):
    return toy_tokenizers.encode(tokenizer, text)
"""


def examples(page):
    return re.findall(r"(?ms)^```python\n(.*?)^```$", page.read_text(encoding="utf-8"))


def run(blocks, folder, cwd=ROOT):
    """As one program, in a process of its own since some examples register names."""
    script = folder / "page.py"
    script.write_text("\n".join(blocks), encoding="utf-8")
    done = subprocess.run([sys.executable, script], cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    "page", [p for p in PAGES if examples(p) and p.name not in NEED_EXTRAS | NEED_A_HOST], ids=lambda page: page.name
)
@pytest.mark.slow
def test_the_examples_run(page, tmp_path):
    blocks = [TOY_TOKENIZER if block.startswith("from transformers") else block for block in examples(page)]
    run(blocks, tmp_path)


def test_the_rules_give_the_results_that_their_examples_show():
    page = ROOT / "docs" / "behaviour.md"
    exec("\n".join(examples(page)), scope := {})
    text = re.sub(r"(?m)^```$", "", page.read_text(encoding="utf-8"))  # or a fence would be part of a result
    results = doctest.DocTestRunner().run(doctest.DocTestParser().get_doctest(text, scope, page.name, str(page), 0))
    assert results.attempted and not results.failed


def test_the_readmes_grammar_reads_the_output_that_it_shows():
    blocks = dict(re.findall(r"(?ms)^```(grammar|text)\n(.*?)^```$", PAGES[0].read_text(encoding="utf-8")))
    assert blocks["text"] == (ROOT / "examples" / "drafted-call.txt").read_text(encoding="utf-8")
    parser = Parser(Grammar(blocks["grammar"]))
    message = parser.parse(blocks["text"])
    assert "rm -rf" in message.reasoning and not message.tool_calls
    assert [call.name for call in parser.parse(blocks["text"].partition("but that")[0]).tool_calls] == ["run"]


def test_the_readmes_picture_is_what_explain_prints():
    def words(svg):
        return "".join(re.findall(r">([^<]*)</text>", svg))

    script = runpy.run_path(str(ROOT / "docs" / "make_picture.py"))
    drawn = words(script["picture"]())
    assert "quoted_call" in drawn
    assert drawn == words(script["PICTURE"].read_text(encoding="utf-8")), "run python docs/make_picture.py"


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CONTRIBUTING.md"], ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    prose = re.sub(r"(?ms)^(`{3,}).*?^\1$|(`+).*?\2", "", page.read_text(encoding="utf-8"))
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text(encoding="utf-8"))
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings], anchor


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text(encoding="utf-8")
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []
