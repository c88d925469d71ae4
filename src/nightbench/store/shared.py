"""A store as the machines of a fleet use it: it outlasts an outage, and settles who does what.

claims/RUN/...  small files that only their first writer can create. They are deleted when the run ends.
"""

import sys
import time
from collections.abc import Callable
from functools import partial

from nightbench.errors import StoreError
from nightbench.records import Note, Result, Run
from nightbench.store import Store
from nightbench.store.schema import new_part

_LONGEST_PAUSE = 5


def patiently[T](action: Callable[[], T], seconds: float, passing: type[Exception]) -> T:
    """Repeat one request for as long as it fails with a passing error, or until the seconds are up."""
    deadline, pause = time.monotonic() + seconds, 0.0
    while True:
        try:
            return action()
        except passing as error:
            if time.monotonic() >= deadline:
                raise
            if not pause:
                print(f"{error} (trying again for up to {seconds:g} s)", file=sys.stderr)
        pause = min(2 * pause or 0.2, _LONGEST_PAUSE)
        time.sleep(pause)


class SharedStore(Store):
    """A request is repeated where it stands, since a retry of the whole task would lose the result in hand."""

    def __init__(self, location: str, patience: float) -> None:
        super().__init__(location)
        self._patience = patience

    def add(self, run: Run | None, *records: Result | Note, part: int | None = None) -> None:
        # Under one name, so that a write which arrived but was never answered is not stored twice.
        self._patiently("written", partial(super().add, run, *records, part=part or new_part()))

    def put_blob(self, content: bytes) -> str:
        return self._patiently("written", partial(super().put_blob, content))

    def get_blob(self, name: str) -> bytes:
        return self._patiently("read", partial(super().get_blob, name))

    def claim(self, name: str, content: bytes) -> bytes:
        """The content that was claimed first under this name."""
        return self._patiently("written", partial(self._folder.create_first, f"claims/{name}", content))

    def is_claimed(self, name: str) -> bool:
        return self._patiently("read", partial(self._folder.exists, f"claims/{name}"))

    def claims(self, folder: str) -> list[str]:
        names = self._patiently("read", partial(self._folder.names, f"claims/{folder}"))
        return [name.removeprefix("claims/") for name in names]

    def release(self, names: list[str]) -> None:
        files = [f"claims/{name}" for name in names]
        self._patiently("written", partial(self._folder.remove, files))
        folders = {file[:cut] for file in files for cut, sign in enumerate(file) if sign == "/"}
        for folder in sorted(folders - {"claims"}, reverse=True):
            self._folder.tidy(folder)

    def _despite_sealing[T](self, action: Callable[[], T], verb: str = "read") -> T:
        return self._patiently(verb, partial(super()._despite_sealing, action, verb))

    def _patiently[T](self, verb: str, action: Callable[[], T]) -> T:
        def explained() -> T:
            with self._explaining(verb):
                return action()

        return patiently(explained, self._patience, StoreError)
