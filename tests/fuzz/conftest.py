"""Adds the Hypothesis profile for a long search with new inputs: `pytest tests/fuzz --hypothesis-profile long`."""

from hypothesis import settings

settings.register_profile("long", max_examples=20_000, derandomize=False, deadline=None, database=None, print_blob=True)
