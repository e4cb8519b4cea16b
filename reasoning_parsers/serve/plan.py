"""What a request demands of its turn. All that can refuse a request is done here, before anything is generated."""

from __future__ import annotations

import functools
import json
import re
from collections.abc import Callable, Sequence
from typing import Any

from pydantic_core import from_json

from ..constraints.params import StructuredOutputsParams, spec_of
from ..constraints.spec import Spec
from ..engine import problems
from ..errors import InvalidRequestError
from ..legacy.delegating import DelegatingParser
from ..message import Message, Problem
from ..parser import Parser, request_format
from ..schema.validation import ArgumentValidator, validator_of, violations
from ..tools import read_tool_choice, read_tools, strict_tools
from .engine import Engine, Prompt
from .markup import CallMarkup, bridge_to_answer, bridge_to_call
from .request import CONSTRAINTS, ChatRequest, cannot_honour

_WRITABLE_NAME = re.compile(r"[\w.:/-]+")  # in any format, with no escape
_DEMANDS = (problems.SCHEMA_VIOLATION.code, problems.MISSING_CALL.code)


class Plan:
    """One request, checked against the engine. `prepare` completes it, once the prompt is rendered.

    Args:
        request: The client's request.
        engine: The engine that will generate.
        variables: The template's variables, the server's defaults among them.

    Attributes:
        tools: The tools that the model may call, as the prompt shows them.
        forced: The names of the tools, one of which must be called. It is empty where a call is not forced.
        answer: The constraint on the answer, if any.
        is_steered: Whether we interrupt the model, to force a call or to have the engine constrain the answer.
        may_reason: Whether the model may reason before that.
        bridges: The markup before the call or the answer, by whether reasoning precedes it.
        calls: The markup of the forced call, likewise.
        tag: The constraint on the forced calls as a whole, where the engine takes one.
    """

    prompt: Prompt
    make_parser: Callable[..., Parser]

    def __init__(self, request: ChatRequest, engine: Engine, variables: dict[str, Any]) -> None:
        self.request, self.variables, self._engine = request, variables, engine
        self.sampling = request.sampling()
        if unknown := self.sampling.keys() - engine.sampling:
            raise cannot_honour(min(unknown), "this engine has no such option")
        self.max_tokens = request.max_completion_tokens or request.max_tokens
        self.stop = [request.stop] if isinstance(request.stop, str) else request.stop

        mode, name = read_tool_choice(request.tool_choice)
        self.schemas = read_tools(request.tools, request.tool_choice)
        names = [_function_name(tool, index) for index, tool in enumerate(request.tools)]
        self.tools = [tool for tool, key in zip(request.tools, names, strict=True) if key in self.schemas]
        if mode == "none":
            self.tools = []
        self.forced = [key for key in self.schemas if name in (None, key)] if mode == "required" else []
        if mode == "required" and not self.forced:
            raise cannot_honour("tool_choice", f"`tools` lacks {name!r}" if name else "it needs at least one tool")

        given = [name for name in CONSTRAINTS if getattr(request, name) is not None]
        self._answer_option = given[-1] if given else "response_format"  # a `response_format` of text may stand beside
        self.answer, self._answer_validator = self._read_answer()
        self.is_steered = bool(self.forced or (self.answer and self.answer.kind in engine.enforces))
        self.may_reason = False
        self.bridges: dict[bool, str] = {}
        self.calls: dict[bool, CallMarkup] = {}
        self.tag: Spec | None = None
        self._strict_parser: Parser | None = None

    def _read_answer(self) -> tuple[Spec | None, ArgumentValidator]:
        option = self._answer_option
        try:
            params = StructuredOutputsParams.from_openai({name: getattr(self.request, name) for name in CONSTRAINTS})
        except InvalidRequestError as error:
            if error.param in CONSTRAINTS:
                raise
            raise cannot_honour(option, str(error).removesuffix(".")) from None  # it named only the constraint's kind
        if "schema" in (self.request.response_format or {}):  # llama.cpp's own chat endpoint takes one there
            raise cannot_honour("response_format", "a schema belongs in `json_schema.schema`, with that `type`")
        if params is None or self.forced:  # a forced call leaves no answer to constrain
            return None, None
        spec = spec_of(params)
        schema = _as_schema(spec)
        if schema is None and spec.kind not in self._engine.enforces:
            raise cannot_honour(option, f"this engine cannot enforce a {spec.kind}, and it cannot be checked")
        try:
            return spec, None if schema is None else validator_of(schema)
        except ValueError as error:
            raise InvalidRequestError(f"Invalid `{option}`: {error}", option) from None

    def prepare(self, make_parser: Callable[..., Parser], prompt: Prompt) -> None:
        """Derives the parser, the markup and the constraints for the rendered `prompt`."""
        self.prompt = prompt
        self.make_parser = functools.partial(
            make_parser,
            tools=self.request.tools,
            tool_choice=self.request.tool_choice,
            prompt=prompt,
            chat_template_kwargs=self.variables,
        )
        parser = self.make_parser()
        if self.tools and not request_format(parser).format.parses_calls:
            raise cannot_honour("tools", "this server runs with no tool-call parser")
        if self.forced or strict_tools(self.tools):
            self._strict_parser = self.make_parser(strict=True)
        if self.is_steered:
            self._prepare_steering(parser)

    def _prepare_steering(self, parser: Parser) -> None:
        option = "tool_choice" if self.forced else self._answer_option
        if isinstance(parser, DelegatingParser):
            raise cannot_honour(option, "a hand-written reasoning parser cannot write the end of reasoning")
        start = request_format(parser).start()
        self.may_reason = bool(start.format.thoughts) and not (start.reasoning_is_over or start.has_content)
        writer = self.make_parser(tools=None, tool_choice="auto")
        try:
            for reasons in {False, self.may_reason}:
                if self.forced:
                    self.bridges[reasons], self.calls[reasons] = bridge_to_call(writer, after_reasoning=reasons)
                else:
                    self.bridges[reasons] = bridge_to_answer(writer, after_reasoning=reasons)
        except InvalidRequestError as error:
            raise cannot_honour(option, f"this format's markup cannot be written here ({error})") from None
        if self.forced and "structural_tag" in self._engine.enforces:
            constraint = parser.tool_constraint("xgrammar", self.request.parallel_tool_calls, best_effort=True)
            assert constraint is not None
            self.tag = spec_of(constraint)
        elif odd := [name for name in self.forced if not _WRITABLE_NAME.fullmatch(name)]:
            raise cannot_honour("tool_choice", f"a call of {odd[0]!r} cannot be forced, because of its name")

    @property
    def has_checks(self) -> bool:
        """Whether `unmet_demands` has anything to check."""
        return self._strict_parser is not None or self._answer_validator is not None

    def unmet_demands(self, message: Message, text: str, ids: Sequence[int]) -> list[Problem]:
        """Where the finished turn, parsed as `message` from `text` and `ids`, is not what the request demanded."""
        found = []
        if self._strict_parser is not None:
            found += [problem for problem in self._strict_parser.parse(text, ids).problems if problem.code in _DEMANDS]
        if self.answer and self._answer_validator is not None and not message.tool_calls:
            fault = _answer_fault(self.answer, self._answer_validator, message.content)
            if fault:
                found.append(problems.ANSWER_VIOLATION(fault=fault))
        return found


def _function_name(tool: dict[str, Any], index: int) -> str:
    if tool.get("type") != "function" or not isinstance(tool.get("function"), dict):
        raise cannot_honour("tools", f'tools[{index}] is not of the form {{"type": "function", "function": ...}}')
    return str(tool["function"].get("name"))


def _as_schema(spec: Spec) -> dict[str, Any] | None:
    """A schema that checks the answer: as JSON, or for a choice or a regex as a string."""
    if spec.kind == "choice":
        return {"enum": json.loads(spec.text)}
    if spec.kind == "regex":
        return {"pattern": rf"\A(?:{spec.text})\Z"}
    return spec.schemas()[0] if spec.kind in ("json", "json_object") else None


def _answer_fault(spec: Spec, validator: ArgumentValidator, content: str) -> str:
    if spec.kind in ("choice", "regex"):
        content = json.dumps(content)
    elif not is_json(content):
        return "it is not JSON"
    return violations([(validator, content)])[0]


def is_json(text: str) -> bool:
    """Whether `text` is one whole JSON value."""
    try:
        from_json(text, allow_inf_nan=False)
    except ValueError:
        return False
    return True
