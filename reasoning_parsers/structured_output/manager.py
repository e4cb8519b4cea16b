"""Compiles requests' constraints, and fills the masks of a batch."""

from __future__ import annotations

import math
import os
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import CancelledError
from importlib import import_module
from typing import TYPE_CHECKING, Any

from ..constraints.params import blaming, spec_of
from ..engine.tokens.vocabulary import Vocabulary
from ..errors import InvalidRequestError
from ..legacy.thinking import GrammarReasoningParser
from ..manager import ReasoningParserManager
from ..parser import Parser, request_format
from ..selection import GrammarLike, select
from .batch import batch_masks
from .compiler import CompilePool
from .gate import Gate, ReasonerGate
from .grammar_gate import GrammarGate
from .matcher import Matcher, Tokens
from .request import Request

if TYPE_CHECKING:
    from .backend import Backend
    from .matcher import Masks

NAMES = ("guidance", "xgrammar", "outlines")


class StructuredOutputManager:
    """One for each model. `grammar_init` is safe from any thread; one thread at a time steps a request.

    Args:
        tokenizer: The model's tokenizer: a transformers tokenizer or a `tokenizers.Tokenizer`.
        backend: The grammar library: "guidance", "xgrammar" or "outlines".
        reasoning_parser: What says where reasoning ends: a name, a path, a `Grammar`, or a class that is called with
            `tokenizer` and the request's `reasoning_parser_kwargs`. With `None`, every token is constrained.
        enable_in_reasoning: Constrain from the first token, and build no reasoner.
        num_speculative_tokens: The longest block of drafts that is expected. Longer ones work too.
        max_num_seqs: The number of compiled constraints that are cached.
        tool_parser: The family whose call openers end reasoning. The default is the reasoning family's own.
        vocab_size: The width of the logits, where that is more than the tokenizer's size.
        eos_token_ids: Every end token. The default is the tokenizer's.
        compile_timeout: The seconds after `grammar_init` at which a request whose constraint is not yet compiled
            fails. None is no limit.
    """

    def __init__(
        self,
        tokenizer: Any,
        backend: str = "guidance",
        reasoning_parser: GrammarLike | Callable[..., Any] | None = None,
        enable_in_reasoning: bool = False,
        num_speculative_tokens: int = 0,
        max_num_seqs: int = 256,
        *,
        tool_parser: GrammarLike | None = None,
        vocab_size: int | None = None,
        eos_token_ids: Iterable[int] | int | None = None,
        compile_timeout: float | None = 30.0,
    ) -> None:
        if compile_timeout is not None and not compile_timeout > 0:
            raise ValueError(f"compile_timeout must be more than 0 seconds, or None, not {compile_timeout!r}.")
        if backend not in NAMES:
            raise ValueError(f"Unknown back end {backend!r}: choose one of {', '.join(NAMES)}.")
        if reasoning_parser is not None and not callable(reasoning_parser):
            select(reasoning_parser, tool_parser)  # A pair that cannot work fails here, not at each request.
            reasoning_parser = ReasoningParserManager.get_reasoning_parser(reasoning_parser)
        select(None, tool_parser)
        self._tool_parser = tool_parser
        self._tokenizer = tokenizer
        self._make_reasoner = None if enable_in_reasoning else reasoning_parser
        self._backend: Backend | None = None
        if tokenizer is not None:
            tokens = _tokens(Vocabulary.of(tokenizer), vocab_size, eos_token_ids)
            self._backend = _backend_class(backend)(tokenizer, tokens, num_speculative_tokens)
        self._compile_timeout = compile_timeout or math.inf
        self._cache_size = max_num_seqs
        self._compiles = CompilePool(self._backend, max_num_seqs) if self._backend else None
        self._inherited: list[Any] = []

    def grammar_init(self, request: Request) -> None:
        """Start compiling the constraint of `request`. A fault in it comes out of `request.wait()`."""
        try:
            self._need_backend()
            assert self._compiles
            spec, deadline = spec_of(request.params), time.monotonic() + self._compile_timeout
            request._await(self._compiles.submit(spec, deadline), spec.kind, deadline)
        except InvalidRequestError as error:
            request._fail(error)

    def validate_tokens(self, request: Request, drafts: Sequence[int]) -> list[int]:
        """The longest prefix of `drafts` that may come next in `request`. It changes nothing."""
        gate = request._gate or self._start(request)
        if gate is None:
            return []
        checkpoint = gate.checkpoint()
        try:
            return list(drafts[: next((i for i, token in enumerate(drafts) if not gate.step(token)), len(drafts))])
        finally:
            gate.restore(checkpoint)

    def accept_tokens(self, request: Request, token_ids: Sequence[int]) -> bool:
        """Commit all of `token_ids` to `request`, or none. Those after the end token are ignored."""
        gate = request._gate or self._start(request, len(token_ids))
        if gate is None:
            return False
        if len(token_ids) == 1:  # One step needs no checkpoint, and it is the common case.
            if not (gate.step(token_ids[0]) or gate.is_over()):
                return False
        elif not token_ids:
            return True
        else:
            checkpoint = gate.checkpoint()
            if not (all(map(gate.step, token_ids)) or gate.is_over()):
                gate.restore(checkpoint)
                return False
        request.reasoning_ended = not gate.reasoning
        return True

    def grammar_bitmask(
        self,
        requests: Mapping[str, Request],
        request_ids: Sequence[str],
        drafts: Mapping[str, Sequence[int]] | None = None,
    ) -> Masks:
        """A new array with, for each id in order, a row for each draft and a bonus row. It changes nothing.

        Args:
            requests: The requests by id.
            request_ids: The ids of the batch, in the order of its rows.
            drafts: The speculative tokens of the requests that have any, by id. -1 is padding.
        """
        backend = self._need_backend()
        gates = [requests[key]._gate or self._start(requests[key]) for key in request_ids]
        blocks = [drafts.get(key, ()) for key in request_ids] if drafts else [()] * len(request_ids)
        return batch_masks(backend, gates, blocks)

    def clear_backend(self) -> None:
        """Cancel the compiles that wait, wait for those that run, and stop every pool."""
        if self._compiles:
            self._need_backend().pool = None
            self._compiles.close()

    def _need_backend(self) -> Backend:
        if self._backend is None or self._compiles is None:
            raise InvalidRequestError("Structured output needs a tokenizer, and this manager has none.", "tokenizer")
        if self._compiles.process != os.getpid():
            # No thread outlives a fork. The parent's pools are kept, since dropping one would wait for its threads.
            self._inherited += [self._compiles, self._backend.pool]
            self._backend.pool = None
            self._compiles = CompilePool(self._backend, self._cache_size)
        return self._backend

    def _start(self, request: Request, uncommitted: int = 0) -> Gate | None:
        """The request's gate, on its first use. `None` where the request has failed."""
        try:
            matcher = request.wait()
            with blaming("reasoning_parser_kwargs"):
                request._gate = self._new_gate(request, matcher, uncommitted)
        except InvalidRequestError as error:
            request._fail(error)
        except CancelledError:
            return None
        return request._gate

    def _new_gate(self, request: Request, matcher: Matcher, uncommitted: int) -> Gate:
        if self._make_reasoner is None or request.reasoning_ended:
            return Gate(matcher)
        reasoner = self._make_reasoner(tokenizer=self._tokenizer, **(request.reasoning_parser_kwargs or {}))
        if isinstance(reasoner, GrammarReasoningParser):
            selection = select(reasoner._grammar(), self._tool_parser)
            options: dict[str, Any] = {**reasoner._parser_options, "prompt": request.prompt_token_ids}
            parser = Parser(selection, self._tokenizer, **options)
            gate = GrammarGate(matcher, self._need_backend(), request_format(parser), request)
            request.reasoning_ended = not gate.reasoning
            return gate
        if request.thinking_budget is not None:
            raise InvalidRequestError("A thinking budget needs a reasoning parser with a grammar.", "thinking_budget")
        if request.reasoning_ended is None:
            request.reasoning_ended = bool(reasoner.is_reasoning_end(request.prompt_token_ids))
        if request.reasoning_ended:
            return Gate(matcher)
        output = request.output_token_ids
        history = request.prompt_token_ids + output[: max(0, len(output) - uncommitted)]
        return ReasonerGate(matcher, reasoner, history, self._need_backend().tokens.ends)


def _backend_class(name: str) -> type[Backend]:
    try:
        found: type[Backend] = import_module(f".backend_{name}", __package__).BACKEND
    except ModuleNotFoundError as error:
        raise ImportError(
            f'The {name} back end needs {error.name}: run `pip install ".[{name}]"` in a clone.'
        ) from error
    return found


def _tokens(vocabulary: Vocabulary, vocab_size: int | None, eos_token_ids: Iterable[int] | int | None) -> Tokens:
    given = vocabulary.eos_id if eos_token_ids is None else eos_token_ids
    ends = frozenset([given] if isinstance(given, int) else given or ())
    if not ends or not all(0 <= token < vocabulary.size for token in ends):
        raise ValueError(f"Pass eos_token_ids: one end token or more, each from 0 to {vocabulary.size - 1}.")
    return Tokens(max(vocabulary.size, vocab_size or 0), ends)
