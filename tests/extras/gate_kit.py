"""What the structured-output tests share: the gpt2 tokenizer, managers, and two small reasoners."""

from functools import cache

import numpy as np
import pytest
from transformers import AutoTokenizer

from reasoning_parsers.message import ReasoningEnd
from reasoning_parsers.structured_output import Request, StructuredOutputManager, StructuredOutputsParams

BACKENDS = ["guidance", "xgrammar", "outlines"]
every_backend = pytest.mark.parametrize("backend", BACKENDS)

GPT2 = AutoTokenizer.from_pretrained("openai-community/gpt2")
EOS = GPT2.eos_token_id


def ids(*pieces):
    return [token for piece in pieces for token in ([EOS] if piece == "<eos>" else GPT2.encode(piece))]


NEWLINE, Z = ids("\n", "z")


class Legacy:
    """Ends reasoning at `marker`, which may be several tokens."""

    def __init__(self, tokenizer, marker=(NEWLINE,)):
        self.marker = list(marker)

    def is_reasoning_end(self, input_ids):
        return self.marker[-1] in input_ids

    def is_reasoning_end_streaming(self, input_ids, delta_ids):
        assert list(input_ids[-len(delta_ids) :]) == list(delta_ids)
        return list(input_ids[-len(self.marker) :]) == self.marker


class Implicit:
    """Ends reasoning at a `z`, which is content too."""

    reasoning_end_token_ids = frozenset({Z})

    def __init__(self, tokenizer):
        pass

    def is_reasoning_end(self, input_ids):
        return False

    def find_reasoning_end(self, token_ids):
        return ReasoningEnd(token_ids.index(Z), True) if Z in token_ids else ReasoningEnd(len(token_ids), False)


@cache
def manager_for(backend, reasoner=None, **options):
    return StructuredOutputManager(GPT2, backend, reasoner, num_speculative_tokens=8, **options)


def start(manager, prompt=(), ended=None, kwargs=None, **fields):
    request = Request("a", prompt, StructuredOutputsParams(**fields), ended, kwargs)
    manager.grammar_init(request)
    return request


def masks_of(manager, request, drafts=()):
    return manager.grammar_bitmask({"a": request}, ["a"], {"a": drafts})


def commit(manager, request, tokens):
    request.append_output_token_ids(tokens)
    return manager.accept_tokens(request, tokens)


def kinds(masks):
    """A letter a row: unconstrained or constrained."""
    return "".join("U" if (row == -1).all() else "C" for row in masks)


def allowed(row):
    return np.flatnonzero(np.unpackbits(row.view(np.uint8), bitorder="little")).tolist()


def fits(request, text):
    tokens = [token for char in text for token in GPT2.encode(char)] + [EOS]
    return request.matcher.validate_tokens(tokens) == tokens
