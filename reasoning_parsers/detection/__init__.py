"""Finds the parser names for a model by probing its chat template."""
