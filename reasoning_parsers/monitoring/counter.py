"""The Prometheus counter. Importing this module registers it, once, in the default registry.

So it is imported late: prometheus_client reads `PROMETHEUS_MULTIPROC_DIR` at its own import, and a host may set that
variable after it has loaded its plugins.
"""

from prometheus_client import Counter

from ..engine.problems import CODES

PROBLEMS = Counter("reasoning_parsers_problems", "Problems in the model's output, by their code.", ["code"])

for _code in sorted(CODES):
    PROBLEMS.labels(_code)  # `increase()` misses the first step of a series that did not start at 0
