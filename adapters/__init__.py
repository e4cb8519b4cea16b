"""Thin bridges from hosts to the public API."""
