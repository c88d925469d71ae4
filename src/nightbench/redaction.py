"""Keeps secrets out of the text that is stored or shown."""

import os
import re
from collections.abc import Iterable

# `git@` in an SSH address is a user name that everyone shares, and the address does not work without it.
# A quotation mark ends a URL in JSON, where an @ may follow in the next string.
_CREDENTIALS = re.compile(r'(?<=://)(?!git@)[^/\s"]*@')
_SECRET_NAME = re.compile(r"(^|_)(TOKEN|SECRET|PASSWORD|WEBHOOK|HEARTBEAT_URL|(API|ACCESS)_KEY|AUTH_STRING)(_|$)", re.I)
_SHORTEST_SECRET = 8  # shorter values, such as "1" or "true", would mask ordinary text


def without_credentials(text: str) -> str:
    """The text with the user and password taken out of every URL."""
    return _CREDENTIALS.sub("", text)


def is_secret_name(name: str) -> bool:
    return bool(_SECRET_NAME.search(name))


def redact(text: str, also: Iterable[str] = ()) -> str:
    """The text without URL credentials, the values of secret-looking variables, and the values in `also`."""
    secrets = [value for name, value in os.environ.items() if is_secret_name(name)]
    for secret in sorted([*secrets, *also], key=len, reverse=True):
        if len(secret) >= _SHORTEST_SECRET:
            text = text.replace(secret, "***")
    return without_credentials(text)
