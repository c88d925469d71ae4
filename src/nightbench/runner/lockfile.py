"""The exact contents of an environment, as they are stored with a run."""

import re
from dataclasses import asdict, dataclass, field
from typing import Any, Self

from packaging.utils import canonicalize_name

from nightbench.paths import digest

PYTHON = "python"  # the interpreter, where it is listed among the packages


@dataclass(frozen=True, kw_only=True)
class Lock:
    """Pinned packages, plus the project at one commit. Its URLs have no credentials."""

    name: str
    platform: str
    python: str
    requirements: str  # a pin on each line
    extra_index: list[str] = field(default_factory=list)
    find_links: list[str] = field(default_factory=list)
    repo: str | None = None
    commit: str | None = None
    subdirectory: str = ""
    build_isolation: bool = True
    interpreter: str | None = None  # for one that nightbench did not build, and cannot rebuild

    @property
    def packages_id(self) -> str:
        return digest(self.platform, self.python, self.requirements, self.extra_index, self.find_links)

    @property
    def id(self) -> str:
        return digest(self.packages_id, self.commit, self.subdirectory, self.interpreter)

    @property
    def pins(self) -> dict[str, str]:
        return pins_of(self.requirements)

    def to_note(self) -> dict[str, Any]:
        return asdict(self) | {"id": self.id}

    @classmethod
    def from_note(cls, body: dict[str, Any]) -> Self:
        return cls(**{name: value for name, value in body.items() if name != "id"})


def pins_of(requirements: str) -> dict[str, str]:
    """Each package's line, by its normalised name."""
    return {canonicalize_name(line[1]): line[0] for line in re.finditer(r"^([\w.-]+).*$", requirements, re.M)}


def version_of(pin: str) -> str:
    """The version in a line of a lock, or its URL."""
    return re.sub(r"^[\w.-]+\s*(==|@)\s*", "", pin)


def versions_of(python: str, requirements: str) -> dict[str, str]:
    return {name: version_of(pin) for name, pin in pins_of(requirements).items()} | {PYTHON: python}


def version_changes(before: dict[str, str], after: dict[str, str]) -> list[tuple[str, str | None, str | None]]:
    """The name, old version and new version of each package that differs. An absent one has None."""
    names = sorted(before.keys() | after.keys())
    return [(name, before.get(name), after.get(name)) for name in names if before.get(name) != after.get(name)]


def package_changes(old: Lock, new: Lock) -> list[tuple[str, str | None, str | None]]:
    return version_changes(versions_of(old.python, old.requirements), versions_of(new.python, new.requirements))
