"""The name of the persistence model that applies where none is chosen.

It has a module to itself because `Target` needs it, and the process that hosts a user's library imports `Target` at
every start. That process should not wait for msgspec, which the result record needs.
"""

DEFAULT_MODEL = "linux"
