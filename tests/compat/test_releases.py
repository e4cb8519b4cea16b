"""Each folder of releases/ holds a release's public surface, values as it stored them, and its grammars and corpora.

What needs an extra is in tests/extras/test_releases_with_extras.py.
"""

import json
import pickle
import pkgutil
import tarfile
from pathlib import Path
from types import SimpleNamespace

import pytest

from compat.surface import OUTPUT, breaks, command, flags, parameters, parser_names
from reasoning_parsers import DeltaMessage, Grammar, InvalidRequestError, Message, ReasoningParser
from reasoning_parsers.testing.corpus import read_corpus

RELEASES = sorted((Path(__file__).parent / "releases").iterdir())
NEEDS_AN_EXTRA = "reasoning_parsers.adapters.transformers:"
MEANT = ("Ask.", "One moment.", [("tide", '{"port": "Cork"}', True)])


@pytest.fixture(scope="module", params=RELEASES, ids=lambda folder: folder.name)
def release(request):
    return request.param


@pytest.fixture(scope="module")
def surface(release):
    return read_surface(release)


@pytest.fixture(scope="module")
def files(release, tmp_path_factory):
    """The release's grammars and corpora, in a folder like a user's own."""
    folder = tmp_path_factory.mktemp("released")
    with tarfile.open(release / "files.tar.gz") as archive:
        for member in filter(tarfile.TarInfo.isfile, archive):
            (folder / Path(member.name).name).write_bytes(archive.extractfile(member).read())
    return folder


def read_surface(release):
    return json.loads((release / "surface.json").read_text())


def unpickled(release, name):
    return pickle.loads((release / f"{name}.pickle").read_bytes())


def essence(message):
    return message.reasoning, message.content, [(c.name, c.arguments, c.complete) for c in message.tool_calls]


def api_faults(api):
    for path, old in api.items():
        new = parameters(pkgutil.resolve_name(path))
        if old is not None and new is not None:
            yield from (f"{path}: {fault}" for fault in breaks(old, new))


def test_every_function_and_class_takes_the_same_calls(surface):
    api = {path: old for path, old in surface["api"].items() if not path.startswith(NEEDS_AN_EXTRA)}
    assert api and list(api_faults(api)) == []


@pytest.mark.parametrize(
    ("new", "is_broken"),
    [
        (lambda a, b=0, c=0: None, False),
        (lambda a=0, b=0, *, c=0: None, False),
        (lambda a: None, True),
        (lambda a, b: None, True),
        (lambda a, c=0, b=0: None, True),
        (lambda a, *, b=0: None, True),
        (lambda a, b=0, *, c: None, True),
    ],
)
def test_a_broken_signature_is_noticed(new, is_broken):
    assert any(breaks(parameters(lambda a, b=0: None), parameters(new))) == is_broken


def test_every_command_keeps_its_flags(surface):
    assert [(name, flag) for name, old in surface["flags"].items() for flag in set(old) - flags(name)] == []


def test_every_parser_name_is_kept(surface):
    assert set(surface["names"]) - parser_names() == set()


def test_a_stored_factory_message_and_delta_open(release):
    make, pickled, delta = unpickled(release, "values")
    from_json = Message.model_validate_json((release / "message.json").read_text())
    for message in make().parse(OUTPUT), pickled, from_json:
        assert essence(Message.model_validate_json(message.model_dump_json())) == MEANT
        assert message.to_openai()["tool_calls"][0]["function"]["name"] == "tide"
        assert (message.ended, message.token_spans, message.spans[0].call) == (False, [], None)
    assert delta.to_openai()["reasoning"] == "Ask."


def test_a_stored_hf_factory_reads_a_response_template(release):
    fields = {"thinking": {"open": "<t>", "close": "</t>"}, "content": {}}
    tokenizer = SimpleNamespace(response_template={"start_anchor": "<a>", "fields": fields})
    parser = unpickled(release, "hf_factory")(tokenizer, prompt="<a>")
    assert essence(parser.parse("<t>Ask.</t>Yes.")) == ("Ask.", "Yes.", [])


def test_a_stored_auto_factory_asks_for_a_tokenizer(release):
    with pytest.raises(InvalidRequestError, match=r"'auto' .*tokenizer"):
        unpickled(release, "auto_factory")()


def test_a_stored_legacy_class_opens(release):
    parser = unpickled(release, "legacy_class")(None)
    assert isinstance(parser, ReasoningParser)
    assert parser.extract_reasoning("<think>Ask.</think>Yes.", None) == ("Ask.", "Yes.")


def test_a_stored_delta_message_opens(release):
    assert unpickled(release, "delta_message") == DeltaMessage(reasoning="Ask.", content="One moment.")


def test_every_stored_grammar_opens(files):
    assert [Grammar.load(path) for path in files.glob("*.grammar")]


def test_every_stored_corpus_opens(files):
    corpora = [read_corpus(path) for path in files.glob("*.corpus")]
    assert corpora and all(corpora)


def test_a_stored_grammar_passes_its_stored_corpus(files):
    report = command("check", files / "deepseek_r1.grammar", "--corpus", files / "deepseek_r1.corpus", "--examples", 5)
    assert "corpus" in report
