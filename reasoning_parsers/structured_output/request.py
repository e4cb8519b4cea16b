"""One request, as the manager sees it."""

from __future__ import annotations

import contextlib
import math
import os
import time
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Future
from concurrent.futures import TimeoutError as FutureTimeoutError
from copy import copy
from typing import Any

from ..constraints.params import StructuredOutputsParams
from ..errors import InvalidRequestError
from .compiler import too_late
from .gate import Gate
from .matcher import Matcher


class Request:
    """One generation and its constraint. Give it to `StructuredOutputManager.grammar_init` first.

    Args:
        request_id: The caller's name for the request.
        prompt_token_ids: The rendered prompt, which says where the turn starts.
        params: The constraint.
        reasoning_ended: Whether the turn starts after reasoning. With `None`, the prompt decides. The manager keeps
            the attribute up to date.
        reasoning_parser_kwargs: Keyword arguments for the request's reasoner, such as `chat_template_kwargs`.
        thinking_budget: The most tokens of reasoning, after which only the closer is allowed.
    """

    def __init__(
        self,
        request_id: str,
        prompt_token_ids: Iterable[int],
        params: StructuredOutputsParams,
        reasoning_ended: bool | None = None,
        reasoning_parser_kwargs: Mapping[str, Any] | None = None,
        *,
        thinking_budget: int | None = None,
    ) -> None:
        if thinking_budget is not None and (type(thinking_budget) is not int or thinking_budget < 0):
            fault = f"it must be a number of tokens, 0 or more, but it is {thinking_budget!r:.100}"
            raise InvalidRequestError(f"Invalid `thinking_budget`: {fault}", "thinking_budget")
        self.thinking_budget = thinking_budget
        self.request_id = request_id
        self.prompt_token_ids = list(prompt_token_ids)
        self.output_token_ids: list[int] = []
        self.params = params
        self.reasoning_ended = reasoning_ended
        self.reasoning_parser_kwargs = reasoning_parser_kwargs
        self._compiled: Future[Callable[[], Matcher]] | None = None
        self._kind = ""
        self._deadline = math.inf
        self._process = 0
        self._matcher: Matcher | None = None
        self._gate: Gate | None = None

    @property
    def ready(self) -> bool:
        """Whether `wait` would return, or raise this request's error, at once."""
        self._give_up_if_late()
        return self._compiled is not None and self._compiled.done()

    @property
    def matcher(self) -> Matcher:
        """The compiled constraint, as `wait` returns it."""
        return self.wait()

    def wait(self, timeout: float | None = None) -> Matcher:
        """Block until the constraint is compiled, for at most `timeout` seconds.

        A constraint that cannot be compiled, or not by the manager's `compile_timeout`, raises `InvalidRequestError`.
        """
        if self._compiled is None:
            raise RuntimeError(f"Request {self.request_id!r} has not been given to grammar_init.")
        patience = math.inf if timeout is None else timeout
        while not self.ready and (left := self._deadline - time.monotonic()) < patience:
            with contextlib.suppress(FutureTimeoutError):
                self._compiled.exception(left)
        if error := self._compiled.exception(timeout):
            raise copy(error) from error.__cause__  # Requests with equal specs share a compile, but no traceback.
        if self._matcher is None:
            self._matcher = self._compiled.result()()
        return self._matcher

    def append_output_token_ids(self, token_ids: Iterable[int] | int) -> None:
        """Record `token_ids`, one id or several, as output. Call it before the manager's `accept_tokens`."""
        self.output_token_ids += [token_ids] if isinstance(token_ids, int) else token_ids

    def _await(self, compiled: Future[Callable[[], Matcher]], kind: str, deadline: float) -> None:
        self._compiled, self._kind, self._deadline, self._process = compiled, kind, deadline, os.getpid()

    def _give_up_if_late(self) -> None:
        if self._compiled is None or self._compiled.done():
            return
        if self._process != os.getpid():
            self._fail(InvalidRequestError("The constraint was still compiling when the process forked.", self._kind))
        elif time.monotonic() >= self._deadline:
            self._fail(too_late(self._kind))

    def _fail(self, error: Exception) -> None:
        self._compiled = Future()
        self._compiled.set_exception(error)
