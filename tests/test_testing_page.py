"""The examples of docs/testing.md are tests themselves, so running the page only defines them. Here they are called."""

import runpy

import pytest
from hypothesis import Phase, settings
from test_docs import ROOT, examples

from reasoning_parsers import DeltaMessage, ReasoningParser

CLOSER = "</think>"


def settled(text):
    """The reasoning and the content so far, less an end that may yet become the closer."""
    reasoning, closer, content = text.partition(CLOSER)
    held = 0 if closer else max(size for size in range(len(CLOSER)) if text.endswith(CLOSER[:size]))
    return reasoning[: len(reasoning) - held], content


class Withholding(ReasoningParser):
    """The faulty parser that the page describes."""

    text = ""

    def extract_reasoning(self, model_output, request):
        reasoning, _, content = model_output.partition(CLOSER)
        return reasoning or None, content or None

    def extract_reasoning_streaming(self, previous_text, current_text, *rest):
        self.text = current_text
        before, now = settled(previous_text), settled(current_text)
        return DeltaMessage(reasoning=now[0][len(before[0]) :], content=now[1][len(before[1]) :])


class Finishing(Withholding):
    """The same with the page's fix."""

    def finish_streaming(self):
        reasoning = self.text.partition(CLOSER)[0]
        return DeltaMessage(reasoning=reasoning[len(settled(self.text)[0]) :])


def page_tests(folder, my_parser):
    script = folder / "page.py"
    script.write_text("\n".join(examples(ROOT / "docs/testing.md")), encoding="utf-8")
    names = runpy.run_path(str(script), {"MyParser": my_parser})
    return {name: value for name, value in names.items() if name.startswith("test_")}


@pytest.mark.slow
def test_every_example_passes(tmp_path):
    tests = page_tests(tmp_path, Finishing)
    assert tests.keys() >= {"test_promises", "test_slips", "test_my_parser"}
    for test in tests.values():
        test()


def test_the_faulty_parser_fails_as_the_page_says(tmp_path):
    test = page_tests(tmp_path, Withholding)["test_my_parser"]
    with pytest.raises(AssertionError, match="the stream differs from the whole"):
        settings(phases=[Phase.generate], report_multiple_bugs=False)(test)()
