"""docs/models.md says what the grammars say."""

import runpy
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from reasoning_parsers.testing.corpus import read_corpus

ROOT = Path(__file__).parent.parent
GENERATOR = runpy.run_path(str(ROOT / "docs" / "make_models.py"))
PAGE = (ROOT / "docs" / "models.md").read_text(encoding="utf-8")
MARKDOWN = MarkdownIt().enable(["table", "strikethrough"])


@pytest.mark.slow
def test_the_page_is_current():
    assert GENERATOR["page"]() == PAGE, "run: python docs/make_models.py"


def test_each_example_is_shown_verbatim():
    shown = [token.content for token in MARKDOWN.parse(PAGE) if token.type == "fence" and token.info != "sh"]
    examples = [read_corpus(path)[0].output + "\n" for path in (ROOT / "tests" / "corpus").glob("*.corpus")]
    assert sorted(shown) == sorted(examples)


def test_no_marker_becomes_html():
    assert [part for token in MARKDOWN.parse(PAGE) for part in token.children or () if part.type == "html_inline"] == []


def test_text_stays_text_in_a_table():
    cells = [GENERATOR["prose"]("<b> *a* [x](y) | `<|c|>`"), GENERATOR["code"]("`|")]
    html = MARKDOWN.render(GENERATOR["row"](cells) + "\n| --- | --- |")
    assert "<th>&lt;b&gt; *a* [x](y) | <code>&lt;|c|&gt;</code></th>\n<th><code>`|</code></th>" in html
