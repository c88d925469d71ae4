"""Errors that are shown to the user as a message, without a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches


class NightbenchError(Exception):
    """The work could not be done."""

    exit_code = 3


class InputError(NightbenchError):
    """Bad usage or input. The message names the file, key or case, the cause, and what to do."""

    exit_code = 2


class StoreError(NightbenchError):
    """The store could not be read or written. Trying again later may help."""


class IncompleteRun(NightbenchError):
    """A run has ended without measuring what it should have."""

    def __init__(self, run_id: str, troubles: list[str]) -> None:
        super().__init__(run_id, troubles)
        self.run_id = run_id
        self.troubles = troubles

    def __str__(self) -> str:
        return "\n  ".join([f"The run {self.run_id} is incomplete.", *self.troubles])


def suggest(word: str, choices: Iterable[str]) -> str:
    """A sentence that offers the nearest choice, or else all of them."""
    names = sorted(choices)
    if nearest := get_close_matches(word.lower(), names, n=1):
        return f"Did you mean '{nearest[0]}'?"
    return f"Choose from: {', '.join(names)}." if names else "There are none."
