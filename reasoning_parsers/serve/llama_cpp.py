"""llama.cpp's server, which renders the chat itself. Its stream omits some token ids, so only the text is used.

It answers 200 to a grammar that it cannot read, and generates without it. So it never gets a request's grammar: only a
choice of literals that is written here, or a schema that has been cut down to what its converter takes.
"""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from pathlib import PurePath
from typing import Any

from ..constraints.spec import Spec
from ..detection.template import Template
from ..errors import InvalidRequestError
from ..grammar.format import Format
from ..grammar.literals import all_literals
from ..parser import Parser, request_format
from ..schema.subschemas import gather_definitions, subschemas
from ..schema.types import standardize_type
from .engine import Engine, EnginePiece, Generation, Prompt
from .upstream import Upstream, UpstreamError, expecting

_FINISH_REASONS = {"eos": "stop", "word": "stop", "limit": "length"}
_SHAPES = {"type", "properties", "items", "prefixItems", "enum", "const", "anyOf", "oneOf", "allOf", "$ref"}
_STRUCTURE = _SHAPES | {"required", "additionalProperties"}
_ANY = {"type": ["object", "array", "string", "number", "boolean", "null"]}
_COUNTS = {"minLength", "maxLength", "minItems", "maxItems"}
_BOUNDS = {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"}
_FORMATS = ("date", "time", "date-time", "uuid")
_MOST_REPEATS = 1000  # its grammars refuse about 2,000
_PLAIN_PATTERN = re.compile(r"\^(([\w @:/,-]|\[\w[\w @:/,.-]*\])([?*+]|\{\d\d?(,\d\d?)?\})?)+\$", re.ASCII)


class LlamaCppEngine(Engine):
    completion_path = "/completion"
    enforces = frozenset({"json", "json_object", "choice"})

    def __init__(self, name: str, tokenizer: Any, template: Any) -> None:
        super().__init__(name, tokenizer, template)
        self._marker_tokens: dict[Format, list[str]] = {}

    @classmethod
    async def connect(cls, upstream: Upstream, model: str | None, load_tokenizer: Callable[[str], Any]) -> Engine:
        props = await upstream.call("/props")
        with expecting("/props"):
            text = props.get("chat_template_tool_use") or props["chat_template"]
            template = Template(text, props.get("bos_token", ""), props.get("eos_token", ""))
            name = props.get("model_alias") or PurePath(props["model_path"]).name
        return cls(name, load_tokenizer(model) if model else None, template)

    async def render(
        self, upstream: Upstream, messages: list[dict[str, Any]], tools: list[Any], variables: dict[str, Any]
    ) -> Prompt:
        body: dict[str, Any] = {"messages": messages, "chat_template_kwargs": variables}
        if tools:
            # With "none" it renders the tools but derives no grammar from them, which fails for many schemas.
            body |= {"tools": tools, "tool_choice": "none"}
        try:
            answer = await upstream.call("/apply-template", body)
        except UpstreamError as error:
            if error.upstream_status != 500:  # which is its answer where the template raises
                raise
            raise InvalidRequestError(f"The chat template refuses the messages: {error.detail}", "messages") from None
        with expecting("/apply-template"):
            return str(answer["prompt"])

    async def body(self, upstream: Upstream, generation: Generation) -> dict[str, Any]:
        body = {
            **self.extra_body,
            "prompt": generation.prompt,
            "stop": [*generation.stop, *generation.parser.stop_strings],
            "preserved_tokens": await self._tokens_to_keep(upstream, generation.parser),
            "stream": True,
            **generation.sampling,
        }
        if generation.max_tokens:
            body["n_predict"] = generation.max_tokens
        if "repetition_penalty" in body:
            body["repeat_penalty"] = body.pop("repetition_penalty")
        return body | (_constraint(generation.constraint) if generation.constraint else {})

    def read(self, event: Any) -> EnginePiece:
        reason = _FINISH_REASONS[event["stop_type"]] if event["stop"] else None
        counts = event["tokens_evaluated"], event["tokens_predicted"]
        return EnginePiece(event["content"], (), reason, *counts, stopped_at=event.get("stopping_word", ""))

    async def _tokens_to_keep(self, upstream: Upstream, parser: Parser) -> list[str]:
        """Without the tokenizer, the engine is asked for the tokens of the markers. Ordinary ones do no harm."""
        if self.tokenizer is not None:
            return parser.marker_tokens
        format = request_format(parser).format
        if format not in self._marker_tokens:
            markers = "\n".join(sorted({*all_literals(format.expressions()), format.notation.quote}))
            answer = await upstream.call("/tokenize", {"content": markers, "with_pieces": True})
            with expecting("/tokenize"):
                pieces = {token["piece"] for token in answer["tokens"] if isinstance(token["piece"], str)}
            self._marker_tokens[format] = sorted(pieces)
        return self._marker_tokens[format]


def _constraint(constraint: Spec) -> dict[str, Any]:
    value = json.loads(constraint.text)
    if constraint.kind == "choice":
        return {"grammar": "root ::= " + " | ".join(map(_literal, value))}
    return {"json_schema": _readable(value)}


def _literal(text: str) -> str:
    return '"' + "".join(rf"\U{ord(character):08x}" for character in text) + '"'


def _readable(root: dict[str, Any]) -> dict[str, Any]:
    """The schema without what would fail the converter or break its grammar. The turn is checked against it all."""
    schemas = subschemas(root)
    targets = gather_definitions(root)
    for schema in schemas:
        standardize_type(schema)
        for keyword in [keyword for keyword, value in schema.items() if not _is_readable(keyword, value)]:
            del schema[keyword]
        if schema.keys().isdisjoint(_SHAPES):  # it would refuse this, or take it for an object
            schema |= _ANY
        if "properties" in schema:
            schema["properties"] = {key: _as_object(value) for key, value in schema["properties"].items()}
        if "items" in schema:
            schema["items"] = _as_object(schema["items"])
    definitions = {name: _as_object(target) for name, target in targets.items()}
    return root | {"$defs": definitions} if definitions else root


def _as_object(schema: Any) -> Any:
    return _ANY if isinstance(schema, bool) else schema


def _is_readable(keyword: str, value: Any) -> bool:
    if keyword in _COUNTS:
        return type(value) is int and value <= _MOST_REPEATS
    if keyword in _BOUNDS:
        return type(value) is int and abs(value) < 2**31
    if keyword == "pattern":
        return bool(_PLAIN_PATTERN.fullmatch(value))
    if keyword == "format":
        return value in _FORMATS
    return keyword in _STRUCTURE
