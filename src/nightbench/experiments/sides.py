"""What a user can name as one side of a comparison: a revision, an environment, a stored run or an interpreter."""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from nightbench.config.loading import Config
from nightbench.errors import InputError
from nightbench.runner.environments import Environments, inspect_interpreter
from nightbench.runner.lockfile import Lock
from nightbench.runner.processes import Failure
from nightbench.runner.repository import Repository
from nightbench.runner.runs import stored_lock
from nightbench.store import Store

Kind = Literal["ref", "env", "run", "python"]
_KINDS: tuple[Kind, ...] = ("ref", "env", "run", "python")


@dataclass(frozen=True)
class Side:
    kind: Kind
    name: str
    commit: str | None = None


def name_sides(config: Config, store: Store, a: str, b: str) -> tuple[Side, Side]:
    """Where `main` is both a branch and an environment, it is whichever the other name is too."""
    repository = Repository(config.project.repo) if config.project else None
    first, second = (_readings(config, store, repository, name) for name in (a, b))
    alike = [(one, other) for one in first for other in second if one.kind == other.kind]
    return alike[0] if alike else (first[0], second[0])


def lock_sides(config: Config, store: Store, sides: tuple[Side, Side], environment: str) -> tuple[Lock, Lock]:
    """Two revisions get the same packages, as far as their own requirements allow."""
    a = _lock(config, store, sides[0], environment, None)
    return a, _lock(config, store, sides[1], environment, None if a.interpreter else a)


def _readings(config: Config, store: Store, repository: Repository | None, text: str) -> list[Side]:
    prefix, _, rest = text.partition(":")
    kinds, name = ([prefix], rest) if prefix in _KINDS else (list(_KINDS), text)
    found = []
    if "ref" in kinds and repository:
        with suppress(InputError):
            found.append(Side("ref", name, repository.resolve(name).commit))
    if "env" in kinds and name in config.environments:
        commit = repository.resolve(config.project.ref).commit if repository and config.project else None
        found.append(Side("env", name, commit))
    if "run" in kinds and not found and name[:1].isdigit():
        with suppress(InputError):
            found.append(Side("run", name, store.read_run(name).run.commit))
    if "python" in kinds and Path(name).is_file() and os.access(name, os.X_OK):
        found.append(Side("python", name))
    if not found:
        revision = f"a revision of {repository.name}" if repository else "a revision (nightbench.toml has no [project])"
        environments = ", ".join(config.environments)
        raise InputError(f"'{text}' is not {revision}, an environment ({environments}), a run's id or an interpreter.")
    return found


def _lock(config: Config, store: Store, side: Side, environment: str, prefer: Lock | None) -> Lock:
    if side.kind == "python":
        return inspect_interpreter(environment, side.name)
    if side.kind == "env":
        return Environments(config).resolve(side.name, side.commit)
    if side.kind == "ref":
        return Environments(config).resolve(environment, side.commit, prefer=prefer)
    lock = stored_lock(store.read_run(side.name), environment)
    if not lock or lock.interpreter:
        raise Failure("failed", f"The run {side.name} has no lock of '{environment}' that can be rebuilt here.")
    return lock
