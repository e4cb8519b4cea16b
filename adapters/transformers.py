"""A logits processor and a streamer for `generate()`, which asks neither to subclass anything."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from queue import SimpleQueue
from typing import Any

from reasoning_parsers import Delta, Parser
from reasoning_parsers.structured_output import Request, StructuredOutputManager, StructuredOutputsParams

try:
    import numpy as np
    from tokenizers.decoders import DecodeStream
except ModuleNotFoundError as error:
    raise ImportError(f'This adapter needs {error.name}: run `pip install ".[transformers]"` in a clone.') from error


class GateLogitsProcessor:
    """Lets the model reason and then holds it to a constraint. Make one for each batch of prompts.

    Args:
        manager: The manager that knows the tokenizer, the back end and the reasoning parser.
        params: One constraint, or one for each prompt.
        input_ids: The batch of prompts, as `generate()` gets it.
        attention_mask: The batch's mask, where prompts are padded.
        thinking_budget: The number of tokens after which reasoning is closed.
        reasoning_parser_kwargs: Further arguments of each prompt's parser, such as `chat_template_kwargs`.
    """

    def __init__(
        self,
        manager: StructuredOutputManager,
        params: StructuredOutputsParams | Sequence[StructuredOutputsParams],
        input_ids: Any,
        attention_mask: Any = None,
        *,
        thinking_budget: int | None = None,
        reasoning_parser_kwargs: Mapping[str, Any] | None = None,
    ) -> None:
        self._manager = manager
        self._thinking_budget = thinking_budget
        self._parser_kwargs = reasoning_parser_kwargs
        self._padded: list[list[int]] = input_ids.tolist()
        self._prompts = self._padded
        if attention_mask is not None:
            self._prompts = [ids[mask.bool()].tolist() for ids, mask in zip(input_ids, attention_mask, strict=True)]
        self._params = [params] * len(self._prompts) if isinstance(params, StructuredOutputsParams) else list(params)
        if len(self._params) != len(self._prompts):
            raise ValueError(f"There are {len(self._params)} constraints for {len(self._prompts)} prompts.")
        # The last call's requests, by prompt and output. It only saves time: the ids alone decide a row's mask.
        self._known: dict[tuple[int, tuple[int, ...]], Request | None] = {}
        for index in range(len(self._prompts)):  # A bad request fails here, before the model runs.
            request = self._request(index)
            manager.validate_tokens(request, [])
            request.wait()
            self._known[index, ()] = request

    def __call__(self, input_ids: Any, scores: Any) -> Any:
        """`scores`, with minus infinity for each token that may not follow its row of `input_ids`."""
        width = len(self._padded[0])
        keys = []
        for row, ids in enumerate(input_ids.tolist()):
            index = row * len(self._padded) // len(input_ids)  # The beams or samples of a prompt are adjacent.
            if ids[:width] != self._padded[index]:
                raise ValueError("This processor was made for other input_ids: make one for each batch of prompts.")
            keys.append((index, tuple(ids[width:])))
        self._known = {key: self._advance(*key) for key in dict.fromkeys(keys)}
        # A row that broke the constraint is a dead beam or a wrong draft, whose scores no longer count.
        live = {str(row): request for row, key in enumerate(keys) if (request := self._known[key])}
        masks = self._manager.grammar_bitmask(live, list(live))
        banned = np.zeros(scores.shape, bool)
        allowed = np.unpackbits(masks.view(np.uint8), axis=1, count=scores.shape[1], bitorder="little")
        banned[[int(row) for row in live]] = allowed == 0
        return scores.masked_fill(scores.new_tensor(banned).bool(), float("-inf"))

    def _advance(self, index: int, output: tuple[int, ...]) -> Request | None:
        """The request after this output, or `None` where the gate refuses it."""
        for taken in (len(output), len(output) - 1):
            if (index, output[:taken]) in self._known:
                request = self._known.pop((index, output[:taken]))
                break
        else:  # another beam has taken the request, or a draft was dropped: replay the whole output
            request, taken = self._request(index), 0
        if request is None:
            return None
        request.append_output_token_ids(output[taken:])
        return request if self._manager.accept_tokens(request, output[taken:]) else None

    def _request(self, index: int) -> Request:
        request = Request(
            str(index),
            self._prompts[index],
            self._params[index],
            reasoning_parser_kwargs=self._parser_kwargs,
            thinking_budget=self._thinking_budget,
        )
        self._manager.grammar_init(request)
        return request


class DeltaStreamer:
    """Yields the parser's deltas for one sequence. Iterate in another thread than `generate()`, or after it.

    Args:
        parser: A new parser for this sequence.
        tokenizer: The model's fast tokenizer.
        timeout: The seconds to wait for a delta before `queue.Empty` is raised. `None` waits for ever.
    """

    def __init__(self, parser: Parser, tokenizer: Any, timeout: float | None = None) -> None:
        self._parser = parser
        self._timeout = timeout
        self._tokenizer = getattr(tokenizer, "backend_tokenizer", tokenizer)
        self._decoder: DecodeStream | None = None
        self._deltas: SimpleQueue[Delta | None] = SimpleQueue()

    def put(self, value: Any) -> None:
        """`generate()` calls this with `value`, a tensor of ids: first the prompt, then the new tokens of each step."""
        if len(value) != 1:
            self._deltas.put(None)
            raise ValueError(f"A DeltaStreamer follows one sequence, but this batch has {len(value)}.")
        ids = value.reshape(-1).tolist()
        if self._decoder is None:  # The prompt comes first. The parser finds special markers by their ids.
            self._decoder = DecodeStream(ids=ids, skip_special_tokens=True)
            return
        for token in ids:
            text = self._decoder.step(self._tokenizer, token) or ""
            self._deltas.put(self._parser.parse_delta(text, [token]))

    def end(self) -> None:
        """`generate()` calls this after the last token."""
        self._deltas.put(self._parser.finish())
        self._deltas.put(None)

    def __iter__(self) -> Iterator[Delta]:
        while (delta := self._deltas.get(timeout=self._timeout)) is not None:
            if delta:
                yield delta
