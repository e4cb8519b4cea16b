"""Renders known messages through a chat template, and cuts each result where the generation prompt ends.

The template is foreign code, so it runs only in `sandbox.py`. It may refuse any message, or leave a part of one out,
and templates differ in how they take a message. So each is offered in several spellings, and the first that comes out
whole is the probe.
"""

from __future__ import annotations

import itertools
import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from ..grammar.expressions import written
from ..grammar.files import Grammar, format_of
from ..message import TEMPLATE_REASONING_KEYS, Message
from . import sandbox
from .pieces import TAG, first_marker, shared_end, shared_start
from .probes import (
    AN_ANSWER,
    ANSWER,
    MESSAGES,
    QUESTION,
    REASONED_CALL,
    REASONING,
    TEXT_AND_CALL,
    TOOLS,
    WEATHER,
    Observed,
    Probe,
    is_bare,
    tail,
    words,
)
from .sandbox import TemplateError
from .template import Template

_USER = {"role": "user", "content": QUESTION}
_FOLLOW_UP = "And tomorrow?"
_LONGEST_TURN = 2_000
_MOST_UNDEFINED = 3  # each costs a run of the sandbox
_UNDEFINED = re.compile(r"UndefinedError: '(\w+)' is undefined")
_CHANGE = re.compile(r"(\{%[-+]?\s*set\s+\w+\s*=\s*)[\w.]{1,80}\.(?:append|extend|update)\([^%]{0,400}?\)(?=\s*-?%\})")

_Chat = list[dict[str, Any]]
# A message's title and the number of its spelling, a closer of reasoning, or one of the three below.
_ChatKey = tuple[str, int] | str
_PROMPT, _QUESTION_ALONE, _EARLIER_ANSWER = ("prompt", 0), ("question", 0), ("earlier answer", 0)


class Hints(NamedTuple):
    """The variables and the markers of reasoning that are worth trying on a template."""

    settings: list[tuple[str, Any]]  # each a variable and a value for it
    openers: dict[str, str]  # of reasoning, by closer

    @classmethod
    def of(cls, grammars: list[Grammar]) -> Hints:
        """Each variable that a grammar heeds, and each of their blocks of reasoning."""
        formats = [format_of(grammar, {}).canonical for grammar in grammars]
        keys = ["enable_thinking", *(key for format in formats for key in format.start.switches)]  # one may lack it
        settings: list[tuple[str, Any]] = [(key, on) for key in keys for on in (True, False)]
        for condition, _ in (case for format in formats for case in format.start.cases):
            value = condition.value or "true"
            is_json = re.fullmatch(r"true|false|0|[1-9][0-9]*", value)
            settings.append((condition.key, json.loads(value) if is_json else value))
        blocks = (block for format in formats for block in format.thoughts)
        openers = {written(block.closer).strip(): written(block.opener).strip() for block in blocks if block.closer}
        return cls(list(dict.fromkeys(settings)), openers)


class _Rendering(NamedTuple):
    """One run of the template."""

    chat: _ChatKey
    setting: int = 0  # an index into the settings; the first adds no variable
    with_tools: bool = True


class _Renderings:
    """The generation prompt under every setting, and the messages under the first and the last."""

    def __init__(self, template: Template, hints: Hints) -> None:
        # Some templates write reasoning only when it is switched on.
        all_on = {key: True for key, value in hints.settings if value is True}
        changes = [{}, *({key: value} for key, value in hints.settings), all_on]
        self.settings = [template.variables | change for change in changes]
        self.outer_settings = (0, len(changes) - 1)
        chats, requests = _chats(hints.openers), {}
        tried = {0: list(chats), len(changes) - 1: [chat for chat in chats if chat not in hints.openers]}
        for setting, with_tools in itertools.product(range(len(changes)), (True, False)):
            for chat in tried.get(setting, [_PROMPT]):
                requests[_Rendering(chat, setting, with_tools=with_tools)] = {
                    "bos_token": template.bos_token,
                    "eos_token": template.eos_token,
                    **self.settings[setting],
                    "messages": chats[chat],
                    "add_generation_prompt": chat == _PROMPT,
                    "tools": TOOLS if with_tools else None,
                }
        self._places = {rendering: place for place, rendering in enumerate(requests)}
        self._results: Sequence[str | TemplateError] = sandbox.render_all(template.text, list(requests.values()))

    def _result(self, rendering: _Rendering) -> str | TemplateError:
        return self._results[self._places[rendering]]

    def text(self, rendering: _Rendering) -> str:
        result = self._result(rendering)
        return result if isinstance(result, str) else ""

    def error(self, rendering: _Rendering) -> str:
        result = self._result(rendering)
        return "" if isinstance(result, str) else str(result)

    def after_question(self, rendering: _Rendering) -> str:
        return self.text(rendering).rpartition(QUESTION)[2]

    @property
    def default(self) -> _Rendering:
        """The generation prompt, with tools unless the template refuses them."""
        return _Rendering(_PROMPT, with_tools=not self.error(_Rendering(_PROMPT)))


def observe(template: Template, hints: Hints) -> Observed:
    """Renders the probes with the `template`, under the variables in `hints`. One that fails raises `TemplateError`."""
    if not template.text.strip():
        raise TemplateError("there is no chat template")
    renderings, remarks = _render(template, hints)
    default = renderings.default
    if error := renderings.error(default):
        raise TemplateError(f"the chat template fails on a plain question: {error}")
    if QUESTION not in renderings.text(default):
        raise TemplateError("the chat template does not write the user's message")

    probes = _probes(renderings)
    prompts = [default._replace(setting=n) for n in range(len(renderings.settings) - 1)]
    either = (prompt._replace(with_tools=with_tools) for prompt in prompts for with_tools in (True, False))
    histories = {closer: renderings.text(default._replace(chat=closer)) for closer in hints.openers}
    trailer = _trailer(renderings, default)
    return Observed(
        probes=list(probes.values()),
        prompts=[(renderings.settings[p.setting], renderings.text(p)) for p in prompts if not renderings.error(p)],
        instructions=list(dict.fromkeys(map(renderings.text, either))),
        dropped={
            closer: tail(text.partition(ANSWER)[0])
            for closer, text in histories.items()
            if ANSWER in text and REASONING not in text
        },
        unwritten={t: renderings.error(default._replace(chat=(t, 0))) for t in MESSAGES if t not in probes},
        question_end=renderings.after_question(default._replace(chat=_QUESTION_ALONE)).removesuffix(trailer),
        earlier_lead=renderings.after_question(default._replace(chat=_EARLIER_ANSWER)).partition(ANSWER)[0],
        remarks=remarks,
    )


def without_changes(template: str) -> str:
    """Less each statement such as `{% set _ = ids.append(id) %}`, at which the sandbox would raise."""
    return _CHANGE.sub(r"\1none", template)


def _render(template: Template, hints: Hints) -> tuple[_Renderings, list[str]]:
    """The renderings, and what had to be changed to get them. The sandbox allows no more for that."""
    remarks = []
    if len(template.text) <= sandbox.CHARACTERS and (text := without_changes(template.text)) != template.text:
        template = template._replace(text=text)
        remarks.append("statements that change a list were left out, since the sandbox forbids them")
    renderings = _Renderings(template, hints)
    for _ in range(_MOST_UNDEFINED):
        undefined = _UNDEFINED.fullmatch(renderings.error(renderings.default))
        if not undefined:
            break
        again = _Renderings(template := template.given({undefined[1]: ""}), hints)
        if (error := again.error(again.default)) and not _UNDEFINED.fullmatch(error):
            break  # the first error names the variable
        renderings = again
        remarks.append(f"the template needs the variable {undefined[1]!r}, and was given empty text for it")
    return renderings, remarks


def _spellings(message: Message) -> Iterator[_Chat]:
    """The forms in which templates take an assistant's turn, the usual one first."""
    thought, answer = message.reasoning, message.content
    keys = dict.fromkeys((*TEMPLATE_REASONING_KEYS, "tool_plan"), thought)
    bodies: list[dict[str, Any]] = [{"content": answer}, {"content": answer or None}, {"content": answer, **keys}]
    if thought:
        text = [{"type": "text", "text": answer}] if answer else []
        blocks = [{"type": "thoughts", "text": thought}, {"type": "response", "text": answer}]
        parts = [{"type": "thinking", "thinking": thought}, *text]
        bodies = [bodies[0] | keys, bodies[1] | keys, {"content": parts}, {"content": {"blocks": blocks}}]
    for body, load in itertools.product(bodies, (json.loads, str) if message.tool_calls else (str,)):
        functions = [(call.id, {"name": call.name, "arguments": load(call.arguments)}) for call in message.tool_calls]
        calls = [{"id": call_id, "type": "function", "function": function} for call_id, function in functions]
        yield [{"role": "assistant", **body, **({"tool_calls": calls} if calls else {})}]
    if not (thought or answer):
        yield [{"role": "assistant", "metadata": call.name, "content": call.arguments} for call in message.tool_calls]


_SPELLINGS = {title: list(_spellings(message)) for title, message in MESSAGES.items()}


def _chats(openers: dict[str, str]) -> dict[_ChatKey, _Chat]:
    """Each spelling of each message as the last turn, and each block of reasoning in an earlier turn."""

    def earlier(content: str) -> _Chat:
        return [_USER, {"role": "assistant", "content": content}, {"role": "user", "content": _FOLLOW_UP}]

    chats: dict[_ChatKey, _Chat] = {_PROMPT: [_USER], _QUESTION_ALONE: [_USER], _EARLIER_ANSWER: earlier(ANSWER)}
    for title, spellings in _SPELLINGS.items():
        for number, turn in enumerate(spellings):
            chats[title, number] = [_USER, *turn]
    for closer, opener in openers.items():
        chats[closer] = earlier(opener + REASONING + closer + ANSWER)
    return chats


def _trailer(renderings: _Renderings, prompt: _Rendering) -> str:
    """What the template writes at the end of any chat, such as instructions or a header. It is no part of a turn."""
    last, earlier = (
        renderings.after_question(prompt._replace(chat=chat)).partition(ANSWER)[2]
        for chat in ((AN_ANSWER, 0), _EARLIER_ANSWER)
    )
    if earlier.startswith(last.rstrip()):
        return ""
    shared = shared_end(renderings.after_question(prompt._replace(chat=_QUESTION_ALONE)), last)
    # Where both roles end their turns with the same token, that is shared too.
    rest = shared.removeprefix(first_marker(shared))
    has_end_token = shared.strip() == last.strip() or (TAG.match(rest) and earlier.startswith(last.removesuffix(rest)))
    return rest if has_end_token else shared


def _probes(renderings: _Renderings) -> dict[str, Probe]:
    """By title, the first rendering that holds the whole message."""
    probes: dict[str, Probe] = {}
    for setting, with_tools in itertools.product(renderings.outer_settings, (True, False)):
        asked = _Rendering(_PROMPT, setting, with_tools=with_tools)
        if renderings.error(asked):
            continue
        prompt, trailer = renderings.after_question(asked), _trailer(renderings, asked)
        if trailer.strip() and not prompt.endswith(trailer):
            prompt = prompt.replace(trailer, "", 1)
        for title in [title for title in MESSAGES if title not in probes]:
            chats = (asked._replace(chat=(title, number)) for number in range(len(_SPELLINGS[title])))
            texts = (renderings.after_question(chat).removesuffix(trailer) for chat in chats)
            found = (_probe(title, renderings.settings[setting], prompt, text) for text in texts)
            if probe := next(filter(None, found), None):
                probes[title] = probe
    ending = probes[AN_ANSWER].output.partition(ANSWER)[2] if AN_ANSWER in probes else ""
    if TEXT_AND_CALL in probes and _hides_text(probes, ending.strip()):
        del probes[TEXT_AND_CALL]
    return {title: replace(probes[title], ending=ending) for title in MESSAGES if title in probes}


def _probe(title: str, kwargs: dict[str, Any], prompt: str, text: str) -> Probe | None:
    message = MESSAGES[title]
    if len(text) > len(prompt) + _LONGEST_TURN or not _is_whole(message, text):
        return None
    shared = prompt if text.startswith(prompt) else shared_start(prompt, text)
    output = text[len(shared) :]
    # History may leave out the opener of reasoning that the generation prompt has.
    lacks_opener = output.lstrip().startswith(REASONING) and first_marker(prompt[len(shared) :]).strip() not in output
    continues = shared == prompt or lacks_opener
    return Probe(title, message, kwargs, tail(prompt if continues else shared), output, continues=continues)


def _is_whole(message: Message, text: str) -> bool:
    # A template that prints a dict or a list of parts as it stands wants text in its place.
    dicts = (repr(json.loads(call.arguments)) for call in message.tool_calls if call.arguments != "{}")
    misprinted = any(dump in text for dump in (REASONING + "'}", REASONING + '"}', *dicts))
    has_calls = all(call.name in text or call.id in text for call in message.tool_calls)
    return has_calls and not misprinted and all(word in text for word in words(message))


def _hides_text(probes: dict[str, Probe], end: str) -> bool:
    """Whether text before a call is written as reasoning, as a turn of its own, or with no marker after it."""
    output = probes[TEXT_AND_CALL].output
    if REASONED_CALL in probes and output.replace(ANSWER, REASONING) == probes[REASONED_CALL].output:
        return True
    before, _, after = output.partition(ANSWER)
    if WEATHER.name in before:
        return bool(end) and end in before
    return is_bare(after) or (bool(end) and after.lstrip().startswith(end))
