import json
import random
import threading
from concurrent.futures import CancelledError
from pathlib import Path

import numpy as np
import pytest
from gate_kit import (
    BACKENDS,
    EOS,
    GPT2,
    Implicit,
    Legacy,
    allowed,
    commit,
    every_backend,
    ids,
    kinds,
    manager_for,
    masks_of,
    start,
)

from reasoning_parsers.errors import InvalidRequestError
from reasoning_parsers.structured_output import Request, StructuredOutputManager, StructuredOutputsParams

FLOWS = json.loads((Path(__file__).parents[1] / "conformance/gate_flows.json").read_bytes())["flows"]
DIGITS = "[0-9]+"


@pytest.mark.parametrize(
    ("flow", "backend"),
    [
        pytest.param(flow, backend, id=f"{flow['id']}-{backend}")
        for flow in FLOWS
        for backend in (BACKENDS if "regex" in flow else ["guidance", "xgrammar"])
    ],
)
def test_flow(flow, backend):
    manager = manager_for(backend, {"legacy": Legacy, "implicit": Implicit, None: None}[flow["reasoner"]])
    fields = {"regex": flow["regex"]} if "regex" in flow else {"json": {"type": "object"}}
    request = start(manager, ids(flow["primed"]), flow["ended_before"], **fields)
    assert request.matcher.accept_tokens(ids(flow["primed"]))
    drafts = ids(*flow["drafts"])
    kept = drafts[: flow["kept"]]

    assert manager.validate_tokens(request, drafts) == kept
    masks = masks_of(manager, request, kept + [-1] * (len(drafts) - len(kept)))
    assert (kinds(masks), masks.dtype) == (flow["rows"], np.int32)
    assert manager.validate_tokens(request, drafts) == kept
    assert not request.matcher.is_terminated()

    assert commit(manager, request, kept)
    assert np.array_equal(masks_of(manager, request), masks[[len(kept)]])
    assert request.reasoning_ended is flow["ended_after"]
    assert request.matcher.is_terminated() is flow["terminated"]


@every_backend
@pytest.mark.parametrize(
    ("reasoner", "kwargs"), [(None, None), (Legacy, None), (Legacy, {"marker": ids("\n", "a")}), (Implicit, None)]
)
def test_any_split_into_drafts_gives_the_masks_of_single_steps(backend, reasoner, kwargs):
    manager = manager_for(backend, reasoner)
    alphabet = ids("z", "\n", "a", "ab", "b", "1", "12", ".", "x", " ", "<eos>")
    seen = set()
    for seed in range(40):
        rng = random.Random(seed)
        single, split = (start(manager, kwargs=kwargs, regex=r"z?(ab|[0-9]+(\.[0-9])?)+x?") for _ in range(2))
        tokens, expected = [], [masks_of(manager, single)[0]]
        while len(tokens) < 25 and EOS not in tokens:
            open_tokens = [token for token in alphabet if expected[-1][token // 32] >> token % 32 & 1]
            assert [token for token in alphabet if manager.validate_tokens(single, [token])] == open_tokens
            tokens += rng.choices(open_tokens, [0.2 if token == EOS else 1 for token in open_tokens])
            assert commit(manager, single, tokens[-1:])
            expected.append(masks_of(manager, single)[0])
        at = 0
        while at < len(tokens):
            masks_of(manager, split, rng.choices(alphabet, k=8))  # Wrong guesses must leave no trace.
            block = tokens[at : at + rng.randint(1, 8)]
            assert manager.validate_tokens(split, block) == block
            masks = masks_of(manager, split, block)
            assert np.array_equal(masks, expected[at : at + len(block) + 1]), seed
            seen.add(kinds(masks))
            taken = rng.randint(1, len(block))
            assert commit(manager, split, block[:taken])
            at += taken
        assert split.reasoning_ended == single.reasoning_ended
    assert any("CU" in rows for rows in seen)
    assert any("UC" in rows for rows in seen) == (reasoner is not None)


@every_backend
def test_rows_after_a_refusal_repeat_its_row_up_to_the_padding(backend):
    manager = manager_for(backend)
    request = start(manager, regex="1a2")
    masks = masks_of(manager, request, ids("1", "x", "a", "<eos>"))
    assert kinds(masks) == "CCCCC"
    assert [allowed(row) for row in masks[1:]] == [ids("a")] * 4
    assert kinds(masks_of(manager, request, [*ids("x", "1"), -1, -1])) == "CCCUU"


@every_backend
def test_a_refused_block_commits_nothing(backend):
    manager = manager_for(backend, Legacy)
    request = start(manager, regex=DIGITS)
    assert not manager.accept_tokens(request, ids("a", "\n", "1", "x"))
    assert request.reasoning_ended is False
    assert manager.accept_tokens(request, ids("x", "\n", "1", "<eos>", "x"))
    assert request.matcher.is_terminated()


@every_backend
def test_an_implicit_end_that_does_not_fit_leaves_reasoning_open(backend):
    manager = manager_for(backend, Implicit)
    request = start(manager, regex=DIGITS)
    assert manager.validate_tokens(request, ids("a", "z", "1")) == ids("a")
    assert not manager.accept_tokens(request, ids("z"))
    assert (request.reasoning_ended, kinds(masks_of(manager, request))) == (False, "U")


@every_backend
def test_an_end_token_in_reasoning_ends_the_turn(backend):
    manager = manager_for(backend, Legacy)
    request = start(manager, regex=DIGITS)
    assert manager.validate_tokens(request, ids("<eos>", "\n", "1")) == [EOS]
    assert kinds(masks_of(manager, request, ids("<eos>", "\n", "1"))) == "UUUU"
    assert kinds(masks_of(manager, request, ids("\n", "1"))) == "UCC"


@every_backend
def test_where_the_constraint_starts_and_when_a_reasoner_is_built(backend):
    built = []

    class Counted(Legacy):
        def __init__(self, **kwargs):
            super().__init__(**kwargs)
            built.append(kwargs)

    def first_row(manager, *args):
        return kinds(masks_of(manager, start(manager, *args, regex=DIGITS)))

    manager = manager_for(backend, Counted)
    assert first_row(manager_for(backend, Counted, enable_in_reasoning=True), [], False) == "C"
    assert first_row(manager_for(backend), [], False) == "C"
    assert first_row(manager, [], True) == "C"
    start(manager, regex=DIGITS).wait()
    assert built == []
    assert first_row(manager, ids("a\n"), None) == "C"
    assert first_row(manager, ids("a\n"), False) == "U"
    assert first_row(manager, ids("a\n"), None, {"marker": [7]}) == "U"
    assert built == [{"tokenizer": GPT2}, {"tokenizer": GPT2}, {"tokenizer": GPT2, "marker": [7]}]


class Undecided(Legacy):
    def find_reasoning_end(self, token_ids):
        return None


@every_backend
def test_a_finder_that_gives_none_falls_back_to_the_whole_history(backend):
    manager = manager_for(backend, Undecided)
    request = start(manager, ids("a"), False, {"marker": ids("a", "b", "c")}, regex=DIGITS)
    assert commit(manager, request, ids("b"))
    assert kinds(masks_of(manager, request, ids("x", "c"))) == "UUU"
    assert kinds(masks_of(manager, request, ids("c", "1"))) == "UCC"


@every_backend
@pytest.mark.parametrize("with_drafts", [False, True])
def test_a_large_mixed_batch_gives_each_request_its_own_rows(backend, with_drafts, monkeypatch):
    monkeypatch.setattr(f"reasoning_parsers.structured_output.backend_{backend}.THREADS", 4, raising=False)
    manager = StructuredOutputManager(GPT2, backend, Legacy)
    rng = random.Random(0)
    requests, drafts = {}, {}
    for key in map(str, range(300)):
        requests[key] = start(manager, regex=rng.choice([DIGITS, "1[a-c]*", "1[1x]*", "("]))
        commit(manager, requests[key], ids(*["a", "\n", "1", "<eos>"][: rng.choice([1, 2, 2, 3, 3, 3, 4])]))
        if with_drafts and rng.random() < 0.8:
            drafts[key] = rng.choices([*ids("\n", "1", "1", "1", "a", "<eos>"), -1], k=rng.randint(0, 4))
    order = rng.sample(list(requests), len(requests))
    alone = [masks_of(manager, requests[key], drafts.get(key, ())) for key in order]
    assert np.array_equal(manager.grammar_bitmask(requests, order, drafts), np.concatenate(alone))
    assert manager.grammar_bitmask(requests, [], {}).shape == (0, 1571)


@every_backend
def test_bad_requests_get_their_400_while_the_others_finish(backend):
    manager = manager_for(backend)
    bodies = [{"guided_choice": ["yes"]}, {"guided_choice": []}, {"guided_regex": "("}, {"guided_regex": "no"}]
    running, answers = {}, {}
    for key, body in enumerate(bodies):
        try:
            request = Request(str(key), [], StructuredOutputsParams.from_openai(body))
            manager.grammar_init(request)
            request.wait()
            running[str(key)] = request
        except InvalidRequestError as error:
            answers[str(key)] = error.status_code
    while running:
        for key, row in zip(list(running), manager.grammar_bitmask(running, list(running)), strict=True):
            assert commit(manager, running[key], allowed(row)[:1])
            if running[key].matcher.is_terminated():
                answers[key] = GPT2.decode(running.pop(key).output_token_ids[:-1])
    assert answers == {"0": "yes", "1": 400, "2": 400, "3": "no"}


@every_backend
@pytest.mark.parametrize(
    ("options", "param"), [({"regex": "("}, "regex"), ({"regex": "a", "kwargs": {"x": 1}}, "reasoning_parser_kwargs")]
)
def test_a_failed_request_left_in_a_batch_can_only_end(backend, options, param):
    manager = manager_for(backend, Legacy)
    errors = []
    for request in (start(manager, **options), start(manager, **options)):
        assert [allowed(row) for row in masks_of(manager, request, ids("a"))] == [[EOS], [EOS]]
        assert manager.validate_tokens(request, ids("a")) == []
        assert not manager.accept_tokens(request, ids("a"))
        assert request.ready
        with pytest.raises(InvalidRequestError) as caught:
            request.wait()
        errors.append(caught.value)
    assert errors[0] is not errors[1]
    assert [error.param for error in errors] == [param, param]


@every_backend
def test_the_cache_is_shared_and_bounded(backend, monkeypatch):
    manager = StructuredOutputManager(GPT2, backend, max_num_seqs=2)
    compiled, real = [], manager._backend.compile
    monkeypatch.setattr(manager._backend, "compile", lambda spec: compiled.append(spec.text) or real(spec))
    matchers = [start(manager, regex=regex).matcher for regex in "aabacab"]
    assert compiled == ["a", "b", "c", "b"]
    assert matchers[0].accept_tokens(ids("a"))
    assert matchers[1].accept_tokens(ids("a"))


@every_backend
def test_clearing_cancels_what_waits_and_lets_the_rest_finish(backend, monkeypatch):
    manager = StructuredOutputManager(GPT2, backend)
    entered, release, real, threads = threading.Event(), threading.Event(), manager._backend.compile, set()

    def slow(spec):
        threads.add(threading.current_thread())
        entered.set()
        assert release.wait(30)
        return real(spec)

    monkeypatch.setattr(manager._backend, "compile", slow)
    requests = [start(manager, regex=str(number)) for number in range(20)]
    assert entered.wait(30)
    assert not requests[0].ready
    requests[-1]._compiled.add_done_callback(lambda _: release.set())
    manager.clear_backend()
    manager.clear_backend()
    assert all(request.ready for request in requests)
    assert requests[0].matcher.accept_tokens(ids("0", "<eos>"))
    with pytest.raises(CancelledError):
        requests[-1].wait()
    assert not any(thread.is_alive() for thread in threads)
    assert manager._backend.pool is None


@every_backend
def test_a_manager_cleared_before_any_request_takes_none(backend):
    manager = StructuredOutputManager(GPT2, backend)
    manager.clear_backend()
    with pytest.raises(RuntimeError, match="shutdown"):
        start(manager, regex="a")


def test_the_example_in_the_manual_runs():
    page = (Path(__file__).parents[2] / "docs" / "structured-output.md").read_text(encoding="utf-8")
    names = {}
    exec(page.split("```python")[1].split("```")[0], names)
    assert names["request"].reasoning_ended and names["message"].reasoning
