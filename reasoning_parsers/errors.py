"""The errors that a caller can cause. Model output never raises."""

from __future__ import annotations

from typing import Any

NEEDS_TOKENIZER = "needs the model's tokenizer"


class GrammarError(ValueError):
    """A grammar that cannot be loaded, or a pair of grammars that cannot work together."""


class InvalidRequestError(ValueError):
    """A fault in one request. A server answers it with `status_code` and `body`, and goes on.

    Args:
        message: What is wrong, in words for the client.
        param: The field of the request that is at fault, such as `"tools"`, or None if no one field is.
    """

    status_code = 400

    def __init__(self, message: str, param: str | None = None) -> None:
        super().__init__(message)
        self.param = param

    @property
    def body(self) -> dict[str, Any]:
        """The error as the OpenAI API words one."""
        return {"error": {"message": str(self), "type": "invalid_request_error", "param": self.param, "code": None}}


class MissingTokenizerError(InvalidRequestError):
    """Something needs the model's tokenizer, and none was given.

    Args:
        message: What needs it.
        param: The field of the request that is at fault.
    """

    def __init__(self, message: str, param: str | None = "tokenizer") -> None:
        super().__init__(message, param)


class UnknownParserError(KeyError, ValueError):
    """A parser name that is not registered. It is a `KeyError` because vLLM's registries raise one."""

    def __str__(self) -> str:
        return str(self.args[0])


class PluginError(ValueError):
    """A plugin that cannot be loaded or registered, or whose own code raised."""
