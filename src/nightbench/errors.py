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


def suggest(word: str, choices: Iterable[str]) -> str:
    """A sentence that offers the nearest choice, or else all of them."""
    names = sorted(choices)
    if nearest := get_close_matches(word.lower(), names, n=1):
        return f"Did you mean '{nearest[0]}'?"
    return f"Choose from: {', '.join(names)}." if names else "There are none."
