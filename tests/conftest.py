"""Property tests are seeded, and nothing in them depends on timing. For a long run: --hypothesis-profile=thorough."""

from hypothesis import HealthCheck, settings

settings.register_profile(
    "quick", derandomize=True, database=None, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.register_profile("thorough", settings.get_profile("quick"), derandomize=False, max_examples=1500)
settings.load_profile("quick")


def pytest_collection_modifyitems(items):
    """Runs all the sweeps of one grammar together, while its states are still compiled."""

    def grammar_of(item):
        parameters = item.callspec.params if hasattr(item, "callspec") else {}
        return parameters["grammar"].name if item.get_closest_marker("sweep") and "grammar" in parameters else ""

    items.sort(key=grammar_of)
