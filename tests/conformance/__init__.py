"""The conformance cases and their runner. README.md describes the format of a case."""
