"""The part of tests/compat that needs an extra."""

import pytest
from compat.surface import OUTPUT
from compat.test_releases import MEANT, NEEDS_AN_EXTRA, RELEASES, api_faults, essence, read_surface, unpickled
from transformers import AutoTokenizer

pytestmark = pytest.mark.parametrize("release", RELEASES, ids=lambda folder: folder.name)


def test_the_transformers_adapter_takes_the_same_calls(release):
    api = {path: old for path, old in read_surface(release)["api"].items() if path.startswith(NEEDS_AN_EXTRA)}
    assert api and list(api_faults(api)) == []


def test_a_stored_auto_factory_detects_the_format(release):
    parser = unpickled(release, "auto_factory")(AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM3-3B"))
    assert essence(parser.parse(OUTPUT)) == MEANT
