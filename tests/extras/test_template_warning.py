"""A server's warning about a chat template that writes another format than its parsers read."""

import pytest
from test_detect import HERMES, SWITCHED, THOUGHT, chatml

from reasoning_parsers.monitoring import Monitor

TEMPLATE = chatml(HERMES, THOUGHT, SWITCHED + "''")


@pytest.mark.parametrize(
    ("reasoning", "tool", "advice"),
    [
        ("qwen3", "hermes", None),
        ("deepseek_r1", "qwen25_coder", None),  # not the best names, but they read it
        ("auto", "auto", None),
        (None, "hermes", None),
        ("qwen3", "qwen3_coder", "--tool-call-parser rp_hermes"),
        ("gemma4", None, "--reasoning-parser rp_qwen3"),
        ("gemma4", "mistral", "--reasoning-parser rp_qwen3 --tool-call-parser rp_hermes"),
    ],
)
def test_one_warning_gives_the_flags_of_the_halves_that_misread(caplog, reasoning, tool, advice):
    Monitor().check_template(TEMPLATE, reasoning, tool, name_prefix="rp_")
    assert [line.partition(" Use ")[2] for line in caplog.messages] == ([advice] if advice else [])


@pytest.mark.parametrize("template", ["", "{{ broken", chatml()])
def test_a_template_that_shows_no_format_gets_no_warning(caplog, template):
    Monitor().check_template(template, "qwen3", "hermes")
    assert caplog.messages == []


def test_a_check_that_fails_is_logged_and_stops_no_server(caplog, monkeypatch):
    monkeypatch.setattr("reasoning_parsers.detection.ranking.corrections", lambda *_: 1 / 0)
    Monitor().check_template(TEMPLATE, "qwen3", "hermes")
    assert "could not be compared" in caplog.text and "ZeroDivisionError" in caplog.text
