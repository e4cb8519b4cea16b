"""What a request asks of its output."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from ..errors import InvalidRequestError
from .spec import Spec

with warnings.catch_warnings():
    # The API fixes the name `json`, which pydantic has for a deprecated method.
    warnings.filterwarnings("ignore", 'Field name "json"')

    class _ParamFields(BaseModel):
        model_config = ConfigDict(frozen=True, extra="forbid")

        json: dict[str, Any] | str | type[BaseModel] | None = None  # type: ignore[assignment]
        json_object: bool | None = None
        regex: str | None = None
        choice: list[str] | None = None
        grammar: str | None = None
        structural_tag: dict[str, Any] | str | None = None


class StructuredOutputsParams(_ParamFields):
    """Exactly one constraint. Anything wrong with it raises `InvalidRequestError` here.

    Attributes:
        json: A JSON Schema, as a dict, as JSON text or as a pydantic model.
        json_object: True for any JSON object.
        regex: A regex that the whole output matches.
        choice: The texts of which the output is one.
        grammar: A grammar in the back end's language.
        structural_tag: A structural tag, as a dict or as JSON text.
    """

    def __init__(self, /, **fields: Any) -> None:
        with _as_request_error():
            super().__init__(**fields)

    @classmethod
    def model_validate(cls, *args: Any, **kwargs: Any) -> StructuredOutputsParams:
        """pydantic's method, with its arguments, but it raises `InvalidRequestError`."""
        with _as_request_error():
            return super().model_validate(*args, **kwargs)

    @classmethod
    def model_validate_json(cls, *args: Any, **kwargs: Any) -> StructuredOutputsParams:
        """pydantic's method, with its arguments, but it raises `InvalidRequestError`."""
        with _as_request_error():
            return super().model_validate_json(*args, **kwargs)

    @classmethod
    def from_openai(cls, body: Mapping[str, Any]) -> StructuredOutputsParams | None:
        """The constraint in `body`, the JSON of an OpenAI request, or `None` where it has none."""
        if not isinstance(body, Mapping):
            raise InvalidRequestError("The body of a request must be a JSON object.")
        sources = {
            "response_format": _response_format(_object(body, "response_format")),
            "structured_outputs": _set_fields(_object(body, "structured_outputs").items()),
            **{f"guided_{kind}": {kind: body.get(f"guided_{kind}")} for kind in ("choice", "json", "regex", "grammar")},
        }
        given = [name for name, fields in sources.items() if any(value is not None for value in fields.values())]
        if len(given) > 1:
            raise InvalidRequestError(f"A request takes one constraint, but this has {' and '.join(given)}.", given[1])
        return cls(**sources[given[0]]) if given else None

    @model_validator(mode="after")
    def _check(self) -> StructuredOutputsParams:
        spec = spec_of(self)
        with blaming(spec.kind):
            spec.check()
        return self


class LeftOut(NamedTuple):
    """A keyword of a tool's schema that a best-effort constraint does not enforce, in one place or more.

    Args:
        tool: The tool's name.
        keyword: The JSON Schema keyword, or "parameters" where the whole schema was left out.
    """

    tool: str
    keyword: str


class ToolConstraint(StructuredOutputsParams):
    """What `Parser.tool_constraint` returns: a constraint that also says what it does not enforce."""

    _left_out: tuple[LeftOut, ...] = ()

    @property
    def left_out(self) -> tuple[LeftOut, ...]:
        """Each keyword that `best_effort` left out, in the order of the tools."""
        return self._left_out


def spec_of(params: StructuredOutputsParams) -> Spec:
    """The one constraint in `params`, as the back ends get it."""
    if params is not None and not isinstance(params, BaseModel):
        raise InvalidRequestError(f"A constraint must be StructuredOutputsParams, not {type(params).__name__}.")
    given = _set_fields(params or ())
    if len(given) != 1:
        kinds, found = ", ".join(_ParamFields.model_fields), " and ".join(given) or "none"
        raise InvalidRequestError(f"A constraint takes exactly one of {kinds}, but this has {found}.")
    ((kind, value),) = given.items()
    with blaming(kind):
        spec = Spec.of(kind, value.model_json_schema() if isinstance(value, type) else value)  # type: ignore[attr-defined]
    return spec._replace(is_derived=isinstance(params, ToolConstraint))


@contextmanager
def blaming(kind: str) -> Iterator[None]:
    """Word any failure as a fault of the request's field `kind`."""
    try:
        yield
    except InvalidRequestError:
        raise
    except Exception as error:
        raise InvalidRequestError(f"Invalid `{kind}`: {str(error).strip():.1000}", kind) from error


@contextmanager
def _as_request_error() -> Iterator[None]:
    try:
        yield
    except ValidationError as error:
        first = error.errors()[0]
        if isinstance(cause := first.get("ctx", {}).get("error"), InvalidRequestError):
            raise cause from None
        field = str(first["loc"][0]) if first["loc"] else "structured_outputs"
        raise InvalidRequestError(f"Invalid `{field}`: {first['msg']}", field) from None


def _set_fields(fields: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    return {name: value for name, value in fields if value is not None and value is not False}


def _object(parent: Mapping[str, Any], key: str) -> Mapping[str, Any]:
    value = parent.get(key)
    if value is not None and not isinstance(value, Mapping):
        raise InvalidRequestError(f"Invalid `{key}`: it must be a JSON object", key)
    return value or {}


def _response_format(response_format: Mapping[str, Any]) -> dict[str, Any]:
    match response_format.get("type") if response_format else "text":
        case "text":
            return {}
        case "json_object":
            return {"json_object": True}
        case "structural_tag":
            return {"structural_tag": dict(response_format)}
        case "json_schema":
            if (schema := _object(response_format, "json_schema").get("schema")) is not None:
                return {"json": schema}
            fault = "it has no `json_schema.schema`"
        case _:
            fault = "its `type` must be text, json_object, json_schema or structural_tag"
    raise InvalidRequestError(f"Invalid `response_format`: {fault}", "response_format")
