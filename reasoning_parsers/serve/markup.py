"""The markup that we write for the model, so that it goes on from where a constraint can start.

It is cut out of what `Parser.render` writes for a message of placeholders. Where that is

    <think>REASONING</think><call>{"name": "NAME", "arguments": {"KEY": "VALUE"}}</call>

the bridge from reasoning is `</think>`, the call's opening is `<call>{"name": "NAME", "arguments": `, and its closing
is `}</call>`.
"""

from __future__ import annotations

import json
import re
from typing import Any, NamedTuple

from ..message import Message, ToolCall
from ..parser import Parser

_REASONING, _CONTENT, _NAME, _KEY, _VALUE = (f"zq{word}qz" for word in ("reasoning", "content", "name", "key", "value"))
_JSON_ARGUMENTS = re.compile(rf'\{{\s*"{_KEY}"\s*:\s*"{_VALUE}"\s*\}}')


class CallMarkup(NamedTuple):
    """One call, around its name and its arguments.

    Args:
        before_name: From the call's opener to its name.
        template: From the name to the arguments, with a placeholder for the name.
        closing: What follows the arguments. It is None where they are not JSON, and the model must write it.
    """

    before_name: str
    template: str
    closing: str | None

    def from_name(self, name: str) -> str:
        """From the tool's `name` to its arguments."""
        return self.template.replace(_NAME, name)

    def opening(self, name: str) -> str:
        """From the tool's `name` to where the model takes over. Outside JSON, a call may have no first argument."""
        text = self.template if self.closing is not None else self.template[: self.template.rindex(_NAME)] + _NAME
        return text.replace(_NAME, name)


def bridge_to_answer(parser: Parser, *, after_reasoning: bool) -> str:
    """What stands before the answer: from the end of the reasoning's text, or from the start of the turn."""
    text = parser.render(Message(reasoning=_REASONING if after_reasoning else "", content=_CONTENT))
    return text[: text.index(_CONTENT)].rpartition(_REASONING)[2]


def bridge_to_call(parser: Parser, *, after_reasoning: bool) -> tuple[str, CallMarkup]:
    """What stands before a call, as for an answer, and that call. The `parser` must take a call of any tool."""
    call = ToolCall("", _NAME, json.dumps({_KEY: _VALUE}))
    text = parser.render(Message(reasoning=_REASONING if after_reasoning else "", tool_calls=[call]))
    name = text.index(_NAME)
    start = min(_start_of_calls(parser, text), name)
    if arguments := _JSON_ARGUMENTS.search(text, name):
        markup = CallMarkup(text[start:name], text[name : arguments.start()], text[arguments.end() :])
    else:
        markup = CallMarkup(text[start:name], text[name : text.index(_KEY)], None)
    return text[:start].rpartition(_REASONING)[2], markup


def with_calls_as_text(parser: Parser, message: dict[str, Any]) -> dict[str, Any]:
    """A `message` of the history for a template that writes no calls: its content has them, as `parser` reads them."""
    if "tool_calls" not in message:
        return message
    text = parser.render({"role": "assistant", "tool_calls": message["tool_calls"]})
    calls = text[_start_of_calls(parser, text) :].strip()
    rest = {key: value for key, value in message.items() if key != "tool_calls"}
    return rest | {"content": f"{message['content']}\n{calls}" if message["content"] else calls}


def _start_of_calls(parser: Parser, text: str) -> int:
    return next(span.start for span in parser.parse(text).spans if span.kind == "tool_call")
