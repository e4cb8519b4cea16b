"""What a chat template writes for a few known messages, and what a grammar makes of that text.

`observe` renders each message as an assistant's turn, and cuts the result where the generation prompt ends. For "an
answer", a template may give the prompt `<end><assistant>` and the output `Oslo is mild today.<end>`. That is a `Probe`,
and a grammar fits it if it parses the output back to the message.

The template is foreign code, so it runs only in `sandbox.py`. It may refuse any message, or leave a part of one out.
"""

from __future__ import annotations

import itertools
import json
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from ..engine.compile.patterns import spell
from ..engine.request import RequestFormat
from ..grammar.expressions import Expr, written
from ..grammar.files import Grammar, format_of
from ..grammar.pairs import Pair
from ..message import Message, ToolCall
from ..parser import Parser, request_format
from .sandbox import TemplateError, render_all

QUESTION, REASONING, ANSWER = "How warm is Oslo?", "Let me look that up.", "Oslo is mild today."
# Nine letters and digits make an id that every known template accepts.
_WEATHER = ToolCall("a1b2c3d4e", "get_weather", '{"city": "Oslo", "days": 2}')
_NOTE = ToolCall("f5g6h7i8j", "save_note", '{"tags": ["rain", "wind"], "text": "one\\ntwo"}')
_PARAMETERS = {_WEATHER.name: {"city": "string", "days": "integer"}, _NOTE.name: {"tags": "array", "text": "string"}}
_MESSAGES = {
    "an answer": Message(content=ANSWER),
    "reasoning and an answer": Message(reasoning=REASONING, content=ANSWER),
    "a call": Message(tool_calls=[_WEATHER]),
    "a call with a list and two lines": Message(tool_calls=[_NOTE]),
    "two calls": Message(tool_calls=[_WEATHER, _NOTE]),
    "reasoning and a call": Message(reasoning=REASONING, tool_calls=[_WEATHER]),
}
_USER = {"role": "user", "content": QUESTION}
_ChatKey = tuple[str, int] | str  # a message's title and the number of its spelling, or a closer of reasoning
_LONGEST_TURN = 2_000
_PLACEHOLDER = 40  # the most characters between two pieces of a prompt's example of a call
AT_END = r"\s*\Z"


def _tool(name: str, types: dict[str, str]) -> dict[str, Any]:
    properties: dict[str, Any] = {key: {"type": kind, "description": f"The {key}."} for key, kind in types.items()}
    properties |= {key: properties[key] | {"items": {"type": "string"}} for key in types if types[key] == "array"}
    parameters = {"type": "object", "properties": properties, "required": list(types)}
    return {"type": "function", "function": {"name": name, "description": "A tool.", "parameters": parameters}}


TOOLS = list(itertools.starmap(_tool, _PARAMETERS.items()))


class Template(NamedTuple):
    """A chat template, with the tokens that it may print."""

    text: str
    bos_token: str = ""
    eos_token: str = ""

    @classmethod
    def of(cls, source: Any) -> Template:
        """From a template's text or a tokenizer. Of several named templates, the one that takes tools."""
        if isinstance(source, cls):
            return source
        if isinstance(source, bytes | os.PathLike | None):
            raise TypeError(f"give a tokenizer or the text of a chat template, not {type(source).__name__}")
        text = source if isinstance(source, str) else getattr(source, "chat_template", None)
        if isinstance(text, dict):
            text = text.get("tool_use") or text.get("default")
        tokens = (str(getattr(source, name, None) or "") for name in cls._fields[1:])
        return cls(text if isinstance(text, str) else "", *tokens)


@dataclass(frozen=True)
class Probe:
    """A message as the template writes it. Unless it `continues` the generation prompt, it is a turn of history."""

    title: str
    message: Message
    kwargs: dict[str, Any]
    prompt: str
    output: str
    continues: bool

    def request(self, pair: Pair) -> RequestFormat:
        """The pair's format, under the request that this output answers."""
        request = request_format(Parser(pair, tools=TOOLS, prompt=self.prompt, chat_template_kwargs=self.kwargs))
        request = replace(request, format=request.format.canonical)
        if self.continues:
            return request
        return replace(request, switched=False)  # history spells out the blocks that the generation prompt would open

    def text(self, pair: Pair) -> str:
        """The output as the pair's model would write it: with its own ids, and nothing after its end token."""
        format, text = pair.format(self.kwargs), self.output
        id_form = format.notation.id_form
        if id_form.holds_name:
            for index, call in enumerate(self.message.tool_calls):
                text = text.replace(call.id, id_form.fresh(call.name, index))
        last_word = max(map(text.rfind, _words(self.message)))
        end = search(format.end, text[last_word:])
        return text[: last_word + end.end()] if end else text

    def read(self, pair: Pair) -> Message:
        return self.request(pair).read(self.text(pair))

    def differences(self, read: Message) -> dict[str, tuple[Any, Any]]:
        """Each part that does not parse back, as it was given and as it was read."""
        given, got = _parts(self.message), _parts(read)
        return {key: (given[key], got[key]) for key in given if given[key] != got[key]}


def _parts(message: Message) -> dict[str, Any]:
    calls = [(c.name, json.loads(c.arguments) if c.complete else c.arguments) for c in message.tool_calls]
    problems = [problem.code for problem in message.problems]
    return {"reasoning": message.reasoning, "content": message.content.strip(), "calls": calls, "problems": problems}


def _words(message: Message) -> list[str]:
    """What the text must hold if the template has written the whole message."""
    keys = (key for call in message.tool_calls for key in _PARAMETERS[call.name])
    return list(filter(None, (message.reasoning, message.content, *keys)))


def search(markup: Expr | None, text: str, then: str = "") -> re.Match[str] | None:
    """The first match of the markup that the pattern `then` follows."""
    return re.search(spell(markup).whole + then, text) if markup else None


class ProbedStart(NamedTuple):
    """Whether a generation prompt leaves reasoning open (None: it has no marker), and what the grammar assumes."""

    kwargs: dict[str, Any]
    opens: bool | None
    assumed: bool


@dataclass(frozen=True)
class Observed:
    """All that a template has shown of its format."""

    probes: list[Probe]
    prompts: list[tuple[dict[str, Any], str]]  # the generation prompt under each setting, the default first
    # The closers by which the template takes reasoning out of earlier turns, with what then precedes the answer.
    dropped: dict[str, str]
    unwritten: dict[str, str]  # the title of each message that is not a probe, with the template's error, if any

    @property
    def prompt_ends(self) -> list[tuple[dict[str, Any], str]]:
        return [(kwargs, _tail(prompt)) for kwargs, prompt in self.prompts]

    def teaches(self, pair: Pair) -> bool:
        """Some templates never write a call, but show the model an example with placeholders."""
        prompt = self.prompts[0][1]
        example = Parser(pair).render(Message(tool_calls=[ToolCall("", "X0X", '{"X0X": "X0X"}')]))
        first, *pieces = re.findall(r"[^\s\"{}:,]+", re.sub(r"\w*X0X", " ", example))
        for found in re.finditer(re.escape(first), prompt):
            position = found.end()
            for piece in pieces:
                position = prompt.find(piece, position, position + _PLACEHOLDER + len(piece))
                if position < 0:
                    break
                position += len(piece)
            else:
                return True
        return False

    def starts(self, pair: Pair) -> Iterator[ProbedStart]:
        for kwargs, tail in self.prompt_ends:
            blocks = pair.format(kwargs).canonical.thoughts
            opens = any(search(block.opener, tail, AT_END) for block in blocks)
            marked = opens or any(search(block.closer, tail, AT_END) for block in blocks)
            parser = Parser(pair, prompt=None if marked else tail, chat_template_kwargs=kwargs)
            assumed = request_format(parser).start().thought is not None
            yield ProbedStart(kwargs, opens=opens if marked else None, assumed=assumed)


def _tail(prompt: str) -> str:
    return prompt.rpartition(QUESTION)[2][-200:]


def _spellings(message: Message) -> Iterator[dict[str, Any]]:
    """The forms in which templates take an assistant's message, the usual one first."""
    thought, answer = message.reasoning, message.content
    keys = dict.fromkeys(("reasoning_content", "reasoning", "thinking", "tool_plan"), thought)
    bodies: list[dict[str, Any]] = [{"content": answer}, {"content": answer or None}, {"content": answer, **keys}]
    if thought:
        text = [{"type": "text", "text": answer}] if answer else []
        blocks = [{"type": "thoughts", "text": thought}, {"type": "response", "text": answer}]
        parts = [{"type": "thinking", "thinking": thought}, *text]
        bodies = [bodies[0] | keys, bodies[1] | keys, {"content": parts}, {"content": {"blocks": blocks}}]
    for body, load in itertools.product(bodies, (json.loads, str)):
        functions = [(call.id, {"name": call.name, "arguments": load(call.arguments)}) for call in message.tool_calls]
        calls = [{"id": call_id, "type": "function", "function": function} for call_id, function in functions]
        yield {"role": "assistant", **body, **({"tool_calls": calls} if calls else {})}


def _settings(grammars: list[Grammar]) -> list[dict[str, Any]]:
    """No kwargs, and then each one that a grammar heeds."""
    starts = [format_of(grammar, {}).start for grammar in grammars]
    keys = ["enable_thinking", *(key for start in starts for key in start.switches)]  # a grammar may lack its switch
    found: list[tuple[str, Any]] = [(key, on) for key in keys for on in (True, False)]
    for condition, _ in (case for start in starts for case in start.cases):
        value = condition.value or "true"
        found.append((condition.key, json.loads(value) if re.fullmatch(r"true|false|0|[1-9][0-9]*", value) else value))
    return [{}, *({key: value} for key, value in dict.fromkeys(found))]


def _probe(title: str, kwargs: dict[str, Any], prompt: str, text: str) -> Probe | None:
    message, prompt, text = _MESSAGES[title], prompt.rpartition(QUESTION)[2], text.rpartition(QUESTION)[2]
    continues = text.startswith(prompt)
    if not continues:  # they part at the end of a marker or a line, not inside one
        shared = prompt[: next(n for n, character in enumerate(prompt) if character != text[n : n + 1])]
        prompt = shared[: max(map(shared.rfind, ">]\n")) + 1]
    output = text[len(prompt) :]
    # A template that prints a dict or a list of parts as it stands wants text in its place.
    dumps = [REASONING + "'}", REASONING + '"}', *(repr(json.loads(call.arguments)) for call in message.tool_calls)]
    misprinted = any(dump in output for dump in dumps)
    if len(output) > _LONGEST_TURN or misprinted or not all(word in output for word in _words(message)):
        return None
    return Probe(title, message, kwargs, _tail(prompt), output, continues=continues)


class _Rendering(NamedTuple):
    """One run of the template."""

    chat: _ChatKey | None  # None for the generation prompt
    setting: int  # an index into the settings; the first has no kwargs
    with_tools: bool


def observe(template: Template, grammars: list[Grammar]) -> Observed:
    """Renders the probes. The grammars say which kwargs and which markers of reasoning are worth a try."""
    if not template.text.strip():
        raise TemplateError("there is no chat template")
    settings, openers = _settings(grammars), _openers_by_closer(grammars)
    # Some templates write reasoning only when it is switched on.
    all_on = {key: True for setting in settings for key, value in setting.items() if value is True}
    results = _render(template, _chats(openers), [*settings, all_on])
    texts = {key: text for key, text in results.items() if isinstance(text, str)}

    with_tools = _Rendering(None, 0, with_tools=True) in texts  # some templates refuse tools
    default = _Rendering(None, 0, with_tools=with_tools)
    if default not in texts:
        raise TemplateError(f"the chat template fails on a plain question: {results[default]}")
    if QUESTION not in texts[default]:
        raise TemplateError("the chat template does not write the user's message")

    probes = _probes(texts, [*settings, all_on])
    prompts = [(kwargs, texts.get(default._replace(setting=n))) for n, kwargs in enumerate(settings)]
    failures = {title: results[default._replace(chat=(title, 0))] for title in _MESSAGES if title not in probes}
    return Observed(
        probes=[probes[title] for title in _MESSAGES if title in probes],
        prompts=[(kwargs, prompt) for kwargs, prompt in prompts if prompt is not None],
        dropped=_dropped({closer: texts.get(default._replace(chat=closer), "") for closer in openers}),
        unwritten={title: "" if isinstance(result, str) else str(result) for title, result in failures.items()},
    )


def _openers_by_closer(grammars: list[Grammar]) -> dict[str, str]:
    blocks = (block for grammar in grammars for block in format_of(grammar, {}).canonical.thoughts)
    return {written(block.closer).strip(): written(block.opener).strip() for block in blocks if block.closer}


def _chats(openers: dict[str, str]) -> dict[_ChatKey, list[Any]]:
    """Each spelling of each message as the last turn, and each block of reasoning in an earlier turn."""
    chats: dict[_ChatKey, list[Any]] = {}
    for title, message in _MESSAGES.items():
        for number, spelling in enumerate(_spellings(message)):
            chats[title, number] = [_USER, spelling]
    for closer, opener in openers.items():
        chats[closer] = [_USER, {"role": "assistant", "content": opener + REASONING + closer + ANSWER}, _USER]
    return chats


def _render(
    template: Template, chats: dict[_ChatKey, list[Any]], settings: list[dict[str, Any]]
) -> dict[_Rendering, str | TemplateError]:
    """The generation prompt under every setting, and the chats under the first and the last."""
    requests = {}
    for setting, with_tools in itertools.product(range(len(settings)), (True, False)):
        tried = [None, *chats] if setting in (0, len(settings) - 1) else [None]
        for chat in tried:
            requests[_Rendering(chat, setting, with_tools=with_tools)] = {
                "messages": [_USER] if chat is None else chats[chat],
                "add_generation_prompt": chat is None,
                "tools": TOOLS if with_tools else None,
                "bos_token": template.bos_token,
                "eos_token": template.eos_token,
                **settings[setting],
            }
    return dict(zip(requests, render_all(template.text, list(requests.values())), strict=True))


def _probes(texts: dict[_Rendering, str], settings: list[dict[str, Any]]) -> dict[str, Probe]:
    """By title, the first rendering that holds the whole message."""
    probes: dict[str, Probe] = {}
    for rendering, text in texts.items():
        prompt = texts.get(rendering._replace(chat=None))
        if prompt is None or not isinstance(rendering.chat, tuple):
            continue
        title, _ = rendering.chat
        if title not in probes and (probe := _probe(title, settings[rendering.setting], prompt, text)):
            probes[title] = probe
    return probes


def _dropped(histories: dict[str, str]) -> dict[str, str]:
    """Of the histories that have lost their reasoning, what precedes the answer."""
    return {
        closer: _tail(text.partition(ANSWER)[0])
        for closer, text in histories.items()
        if ANSWER in text and REASONING not in text
    }
