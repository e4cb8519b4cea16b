"""Property tests are seeded, and nothing in them depends on timing. For a long run: --hypothesis-profile=thorough."""

import gc
import os
from collections import defaultdict

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "quick", derandomize=True, database=None, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.register_profile("thorough", settings.get_profile("quick"), derandomize=False, max_examples=1500)
settings.load_profile("quick")

# Many tests start a process, and each would compile its imports again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
# At the default of 700, the search for cycles takes a tenth of the time.
gc.set_threshold(50_000)

MEASURED_CASES = 4


def pytest_collection_modifyitems(items):
    group_sweeps(items)
    limit_tracing(item for item in items if item.path.parent.name in ("extras", "hosts"))


def limit_tracing(items):
    """Coverage follows a few cases of each test, evenly spread. Tracing the rest costs minutes and adds few lines."""
    cases_by_test = defaultdict(list)
    for item in items:
        cases_by_test[item.parent, item.originalname].append(item)
    for cases in cases_by_test.values():
        measured = {cases[(len(cases) - 1) * n // (MEASURED_CASES - 1)] for n in range(MEASURED_CASES)}
        for case in set(cases) - measured:
            case.add_marker(pytest.mark.no_cover)


def group_sweeps(items):
    """Runs all the sweeps of one grammar together, while its states are still compiled."""

    def grammar_of(item):
        parameters = item.callspec.params if hasattr(item, "callspec") else {}
        return parameters["grammar"].name if item.get_closest_marker("sweep") and "grammar" in parameters else ""

    items.sort(key=grammar_of)


def pytest_collection_finish():
    """The modules and the tests live to the end, so no later search for cycles need visit them."""
    gc.collect()
    gc.freeze()
