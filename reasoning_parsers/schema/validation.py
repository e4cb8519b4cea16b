"""Validates a call's arguments against its tool's schema, with the `jsonschema` library.

The schema is the request's, so a fault in it is a `ValueError`, raised before any output is read. The arguments are a
model's, so nothing in them raises: what is too deep, too large or too slow to check counts as a violation.

The library gets a copy of the schema in JSON Schema's own type words, and no way to fetch a `$ref`. Its keywords
that run a regex are replaced by ones with a time limit.

>>> days = validator_of({"type": "dict", "properties": {"days": {"type": "Integer"}}})
>>> violations([(days, '{"days": 2}'), (days, '{"days": "two"}')])
['', "at $.days, 'two' is not of type 'integer'"]
"""

from __future__ import annotations

import functools
import json
import time
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextvars import ContextVar
from typing import Any

from .. import limits
from .subschemas import JsonSchema, check_schema, resolve, subschemas
from .types import standardize_type

ArgumentValidator = Any  # an instance of one of the library's validator classes
_Keyword = Callable[[Any, Any, Any, JsonSchema], Iterable[Any] | None]
_SHOWN = 200  # characters of the library's message, which quotes the value
# In the thread's CPU time, so that a busy machine changes nothing.
_deadline: ContextVar[float] = ContextVar("deadline")


def validator_of(schema: JsonSchema) -> ArgumentValidator:
    """The validator for a tool's whole `schema`. Rollouts repeat their tools, so it is made once."""
    try:
        return _validator_of(json.dumps(schema))
    except TypeError as error:
        raise ValueError(f"it is not JSON: {error}") from None
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def violations(calls: Iterable[tuple[ArgumentValidator, str]]) -> list[str]:
    """The first violation in each of a turn's `calls`, or "". A call is a validator, and arguments as JSON text."""
    _deadline.set(time.thread_time() + limits.VALIDATION_SECONDS)
    return [_first_violation(validator, arguments) for validator, arguments in calls]


def _first_violation(validator: ArgumentValidator, arguments: str) -> str:
    try:
        error = next(validator.iter_errors(json.loads(arguments)), None)
    except TimeoutError:
        return f"checking them takes longer than the limit of {limits.VALIDATION_SECONDS:g} seconds"
    except RecursionError:
        return "they nest too deeply to be checked"
    except (ValueError, ArithmeticError):
        return "they hold a number that is too large to be checked"
    return "" if error is None else _described(error)


def _described(error: Any) -> str:
    text = f"at {error.json_path}, {error.message}" if error.absolute_path else error.message
    return text if len(text) <= _SHOWN else f"{text[: _SHOWN // 2]} ... {text[-_SHOWN // 2 :]}"


@functools.lru_cache(maxsize=1024)
def _validator_of(text: str) -> ArgumentValidator:
    from referencing import Registry

    root = json.loads(text)
    declared = root.get("$schema")
    nodes = subschemas(root, with_definitions=True)
    for node in nodes:
        standardize_type(node)
        # Each `$ref` points into the root, as it does where values are typed, and one draft holds throughout.
        for keyword in ("$schema", "$id", "id"):
            node.pop(keyword, None)
    referents = [resolve(reference, root) for reference in {node["$ref"] for node in nodes if "$ref" in node}]
    draft = _draft_of([root, *referents], declared)
    check_schema(root)
    _check_is_bounded(nodes)
    return _bounded(draft)(root, registry=Registry())


def _draft_of(schemas: list[Any], declared: Any) -> Any:
    """The draft that is `declared`. Tools seldom declare one, so failing that it is the newest that the schemas fit."""
    import jsonschema

    drafts: list[Any] = [jsonschema.Draft202012Validator, jsonschema.Draft7Validator, jsonschema.Draft4Validator]
    if isinstance(declared, str):
        drafts.insert(0, jsonschema.validators.validator_for({"$schema": declared}, default=drafts[0]))
    faults = []
    for draft in drafts:
        try:
            for schema in schemas:
                draft.check_schema(schema, format_checker=None)  # the checker would compile a pattern with `re`
            return draft
        except jsonschema.SchemaError as error:
            faults.append(_described(error))
    raise ValueError(faults[0])


def _check_is_bounded(nodes: list[JsonSchema]) -> None:
    """Refuses what would fail, or escape the time limit, only once a model has written something."""
    import regex

    keywords = {keyword for node in nodes for keyword in node}
    if dynamic := keywords & {"$dynamicRef", "$recursiveRef"}:
        raise ValueError(f"`{min(dynamic)}` is not supported: use `$ref`")
    if {"patternProperties", "unevaluatedProperties"} <= keywords:
        raise ValueError("`unevaluatedProperties` is not supported together with `patternProperties`")
    for node in nodes:
        for pattern in [node.get("pattern", ""), *node.get("patternProperties", ())]:
            try:
                regex.compile(pattern)
            except regex.error as error:
                raise ValueError(f"the pattern {pattern!r:.200} is no regex: {error}") from None


@functools.cache
def _bounded(draft: Any) -> Any:
    """The validator class of a `draft`, with a time limit and `nullable`."""
    from jsonschema.validators import extend

    keywords = draft.VALIDATORS | {
        "pattern": _pattern,
        "patternProperties": _pattern_properties,
        "additionalProperties": functools.partial(_additional_properties, draft.VALIDATORS["additionalProperties"]),
        "uniqueItems": _unique_items,
    }
    return extend(draft, {name: functools.partial(_guarded, keyword) for name, keyword in keywords.items()})  # type: ignore[no-untyped-call]


def _guarded(keyword: _Keyword, validator: Any, value: Any, instance: Any, schema: JsonSchema) -> Iterable[Any] | None:
    _seconds_left()
    return None if instance is None and schema.get("nullable") is True else keyword(validator, value, instance, schema)


def _seconds_left() -> float:
    left = _deadline.get() - time.thread_time()
    if left <= 0:
        raise TimeoutError
    return left


def _matches(pattern: str, text: str) -> bool:
    import regex

    return regex.search(pattern, text, timeout=_seconds_left()) is not None


def _error(message: str) -> Any:
    from jsonschema import ValidationError

    return ValidationError(message)


def _pattern(validator: Any, pattern: str, instance: Any, schema: JsonSchema) -> Iterator[Any]:
    if isinstance(instance, str) and not _matches(pattern, instance):
        yield _error(f"{instance!r} does not match {pattern!r}")


def _pattern_properties(validator: Any, patterns: JsonSchema, instance: Any, schema: JsonSchema) -> Iterator[Any]:
    for key, value in instance.items() if isinstance(instance, dict) else ():
        for pattern, subschema in patterns.items():
            if _matches(pattern, key):
                yield from validator.descend(value, subschema, path=key, schema_path=pattern)


def _additional_properties(
    original: _Keyword, validator: Any, additional: Any, instance: Any, schema: JsonSchema
) -> Iterable[Any] | None:
    """The library's own, told which keys the patterns match, so that it runs none."""
    patterns = schema.get("patternProperties", ())
    keys = instance if isinstance(instance, dict) else ()
    matched = {key: True for key in keys if any(_matches(pattern, key) for pattern in patterns)}
    return original(validator, additional, instance, {"properties": schema.get("properties", {}) | matched})


def _unique_items(validator: Any, is_wanted: bool, instance: Any, schema: JsonSchema) -> Iterator[Any]:
    """The library's own compares each object with every other."""
    if is_wanted and isinstance(instance, list) and len(set(map(_hashable, instance))) < len(instance):
        yield _error(f"{instance!r} has an item twice")


def _hashable(value: Any) -> Hashable:
    """Equal where JSON values are: 1 is 1.0, and is not true."""
    if isinstance(value, dict):
        return frozenset((key, _hashable(item)) for key, item in value.items())
    if isinstance(value, list):
        return tuple(map(_hashable, value))
    return isinstance(value, bool), value
