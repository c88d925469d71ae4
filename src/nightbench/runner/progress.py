"""What long work tells whoever is watching. This base class shows nothing."""

from collections.abc import Mapping

from nightbench.records import Case, Result


class Progress:
    def say(self, message: str) -> None:
        """A stage has begun."""

    def expect(self, seconds: Mapping[Case, float | None]) -> None:
        """These cases are to come, and took this long last time."""

    def finished(self, result: Result) -> None:
        """A result has been stored."""
