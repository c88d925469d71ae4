"""Resolves environments to locks, and builds locks into interpreters.

The project is installed in a folder of its own, on top of the packages, so that commits with the same dependencies
share one copy of torch.
"""

import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import unquote

from packaging.utils import canonicalize_name

from nightbench.config.discovery import locate
from nightbench.config.loading import Config
from nightbench.errors import InputError
from nightbench.paths import digest
from nightbench.redaction import without_credentials
from nightbench.runner.carried_paths import CarriedPaths
from nightbench.runner.lockfile import Lock, pins_of
from nightbench.runner.machine import PLATFORM
from nightbench.runner.processes import Failure
from nightbench.runner.repository import GitError, Repository
from nightbench.runner.shelf import Shelf
from nightbench.runner.uv import own_cache, uv
from nightbench.runner.variables import matching

_OWN_PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
_COMMITS_FOR_EACH_ENVIRONMENT = 4
_LOCAL_FILE = re.compile(r"file://([^\s#]+)(#\S*)?")
_LIST_PACKAGES = """
import importlib.metadata as m, json, sys
assert sys.version_info >= (3, 10)
pins = sorted({f"{d.metadata['Name']}=={d.version}" for d in m.distributions()}, key=str.lower)
print(json.dumps(["%d.%d" % sys.version_info[:2], pins]))
"""


@dataclass(frozen=True)
class Environment:
    lock: Lock
    python: Path
    project: Path | None = None

    def variables(self, inherited: dict[str, str]) -> dict[str, str]:
        """The inherited variables, changed so that child processes find this environment too."""
        programs = [str(self.python.parent), inherited.get("PATH", os.defpath)]
        if not self.project:
            return inherited | {"PATH": os.pathsep.join(programs)}
        modules = os.pathsep.join(filter(None, [str(self.project), inherited.get("PYTHONPATH")]))
        return inherited | {"PATH": os.pathsep.join([str(self.project / "bin"), *programs]), "PYTHONPATH": modules}


def inspect_interpreter(name: str, python: str) -> Lock:
    """What an existing interpreter holds."""
    # Links are not followed: a virtual environment's python is one.
    if not (found := shutil.which(os.path.expanduser(python))):  # noqa: PTH111
        raise InputError(f"{python} is not an executable. Give a Python interpreter, such as .venv/bin/python.")
    try:
        done = subprocess.run([found, "-E", "-c", _LIST_PACKAGES], capture_output=True, check=True, timeout=120)
        version, pins = json.loads(done.stdout.splitlines()[-1])
    except OSError, subprocess.SubprocessError, ValueError, IndexError:
        raise InputError(f"{python} does not run as Python 3.10 or later.") from None
    interpreter = str(Path(found).absolute())
    return Lock(name=name, platform=PLATFORM, python=version, requirements="\n".join(pins), interpreter=interpreter)


class Environments:
    def __init__(self, config: Config) -> None:
        self._config = config
        self._carried = CarriedPaths(config.folder)
        self._packages = Shelf("environments", config.keep_environments)
        self._wheels = Shelf("wheels", config.keep_environments * _COMMITS_FOR_EACH_ENVIRONMENT)
        self._projects = Shelf("projects", config.keep_environments * _COMMITS_FOR_EACH_ENVIRONMENT)

    def resolve(self, name: str, commit: str | None, *, fresh: bool = False, prefer: Lock | None = None) -> Lock:
        """Pin the environment's requirements, and those of the project at the commit.

        `fresh` asks the indexes again. The pins in `prefer` stay wherever the requirements allow them.
        """
        wanted, project = self._config.environments[name], self._config.project
        if wanted.platforms and PLATFORM not in wanted.platforms:
            raise Failure("skipped", f"the environment '{name}' installs on {', '.join(wanted.platforms)} only")
        lock = Lock(
            name=name,
            platform=PLATFORM,
            python=wanted.python or _OWN_PYTHON,
            requirements="",
            extra_index=[without_credentials(url) for url in wanted.extra_index],
            find_links=[without_credentials(url) for url in wanted.find_links],
        )
        requirements = [self._located(requirement) for requirement in wanted.requirements]
        fresh = fresh and not os.environ.get("UV_OFFLINE")  # uv refuses the two together
        options = ["--refresh"] * fresh + ["--prerelease=allow"] * wanted.prerelease
        if not (project and commit):
            return self._compile(lock, requirements, options, prefer)
        lock = replace(
            lock,
            repo=without_credentials(project.repo),
            commit=commit,
            subdirectory=project.subdirectory,
            build_isolation=project.build_isolation,
        )
        if not project.build_isolation:
            # The project is built against these very versions, so they must stay.
            prefer = lock = self._compile(lock, requirements, options, prefer)
        with self._wheel(lock) as wheel:
            return self._compile(lock, requirements, options, prefer, wheel)

    @contextmanager
    def built(self, lock: Lock) -> Iterator[Environment]:
        """The lock's environment, from the cache or built now, with exactly its versions or not at all."""
        if lock.interpreter:
            yield Environment(lock, Path(lock.interpreter))
            return
        if lock.platform != PLATFORM:
            raise Failure("failed", f"the lock is for {lock.platform}, and this machine is {PLATFORM}")
        with ExitStack() as stack:
            python = stack.enter_context(self._interpreter(lock))

            def install(folder: Path) -> None:
                with self._wheel(lock) as wheel:
                    options = ["--python", str(python), "--no-deps", "--compile-bytecode", "--no-cache"]
                    uv("Installing the project", "pip", "install", *options, "--target", folder, wheel)

            project = stack.enter_context(self._projects.using(lock.id, install)) if lock.commit else None
            self._prune()
            yield Environment(lock, python, project)

    def keep(self, lock: Lock, purpose: str, newest: int = 1) -> None:
        """Never prune the `newest` environments that were kept for the purpose: their wheels may leave their index."""
        purpose = f"{self._config.store} {lock.name} {purpose}"
        self._packages.pin(_packages_key(lock), purpose, newest)
        self._projects.pin(lock.id, purpose, newest)

    def _compile(
        self, lock: Lock, requirements: list[str], options: list[str], prefer: Lock | None, wheel: Path | None = None
    ) -> Lock:
        if not requirements and not wheel:
            return lock
        with tempfile.TemporaryDirectory() as scratch:
            wanted, pinned, override = (Path(scratch, name) for name in ("wanted.in", "pinned.txt", "override.txt"))
            if wheel:
                # An override, for when the project is itself a dependency, as torch is of torchvision.
                name = wheel.name.partition("-")[0]
                override.write_text(f"{name}[{','.join(_extras_of(name, requirements))}] @ {wheel.as_uri()}")
                requirements = [*requirements, name]
                options = [*options, "--overrides", str(override), "--no-emit-package", name]
            wanted.write_text("\n".join(requirements))
            pinned.write_text(self._carried.urls_here(prefer.requirements) if prefer else "")
            options = [*options, "--python", _python(lock), "--no-header", "--no-annotate", "--quiet"]
            doing = f"Resolving the environment '{lock.name}'"
            uv(doing, "pip", "compile", wanted, "-o", pinned, *options, settings=self._sources(lock))
            pins = "\n".join(pins_of(pinned.read_text()).values())
        pins = _LOCAL_FILE.sub(_fingerprinted, without_credentials(pins))
        return replace(lock, requirements=self._carried.urls_at_origin(pins))

    @contextmanager
    def _interpreter(self, lock: Lock) -> Iterator[Path]:
        def install(folder: Path) -> None:
            doing = f"Building the environment '{lock.name}'"
            uv(doing, "venv", "--no-project", "--allow-existing", "--python", _python(lock), folder)
            (folder / "pins.txt").write_text(lock.requirements)
            requirements = self._carried.urls_here(lock.requirements)
            if _LOCAL_FILE.sub(_fingerprinted, requirements) != requirements:
                raise Failure("failed", f"{doing} failed: a local file has changed since it was locked")
            if lock.requirements:
                with tempfile.NamedTemporaryFile("w", suffix=".txt") as pins:
                    print(self._with_credentials(lock, requirements), file=pins, flush=True)
                    options = ["--python", str(folder), "--no-deps", "--compile-bytecode"]
                    uv(doing, "pip", "install", *options, "-r", pins.name, settings=self._sources(lock))

        with self._packages.using(_packages_key(lock), install) as folder:
            yield folder / "bin" / "python"

    @contextmanager
    def _wheel(self, lock: Lock) -> Iterator[Path]:
        def build(folder: Path) -> None:
            assert lock.repo
            assert lock.commit
            with ExitStack() as stack:
                source = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=folder)))
                project = self._config.project
                # A path means nothing on another machine, so this machine's own copy takes its place.
                same = project and (
                    without_credentials(project.repo) == lock.repo or "/" in (project.repo[0], lock.repo[0])
                )
                try:
                    Repository(project.repo if project and same else lock.repo).check_out(lock.commit, source)
                except (GitError, InputError) as error:
                    raise Failure("failed", str(error)) from None
                options = ["--python", _python(lock)]
                if not lock.build_isolation:
                    options = ["--python", str(stack.enter_context(self._interpreter(lock))), "--no-build-isolation"]
                doing = f"Building the project at {lock.commit[:10]}"
                source /= lock.subdirectory
                uv(doing, "build", "--wheel", *options, "--out-dir", folder, source, settings=self._sources(lock))

        built_against = "" if lock.build_isolation else lock.packages_id
        with self._wheels.using(digest(lock.commit, lock.subdirectory, lock.python, built_against), build) as folder:
            yield next(folder.glob("*.whl"))

    def _located(self, requirement: str) -> str:
        if not requirement.startswith((".", "/", "~")) and ("@" in requirement or not requirement.endswith(".whl")):
            return requirement
        path = self._carried.here(locate(requirement, self._config.folder))
        if not path.is_file():
            raise Failure(
                "failed",
                f"The requirement '{requirement}' is not a file. A folder has no version to lock: "
                f"name it under [project], or write 'NAME @ git+file://{path}'.",
            )
        return path.as_uri()

    def _sources(self, lock: Lock) -> dict[str, str]:
        """The indexes go by variable, so that no password shows in the list of processes."""
        indexes = [*lock.extra_index, *os.environ.get("UV_INDEX", "").split()]
        links = [self._carried.here(link).as_uri() if link.startswith("/") else link for link in lock.find_links]
        links += filter(None, [os.environ.get("UV_FIND_LINKS")])
        sources = {"UV_INDEX": " ".join(indexes), "UV_FIND_LINKS": ",".join(links)}
        return {
            name: os.path.expandvars(self._with_credentials(lock, urls)) for name, urls in sources.items() if urls
        } | self._secrets(lock)

    def _secrets(self, lock: Lock) -> dict[str, str]:
        """The variables that its addresses name as ${NAME}. The lock keeps only the name."""
        wanted = self._config.environments.get(lock.name)
        given = [*wanted.extra_index, *wanted.find_links, *wanted.requirements] if wanted else []
        text = " ".join([*given, *lock.extra_index, *lock.find_links, lock.requirements])
        return matching(re.findall(r"\$\{(\w+)\}", text))

    def _with_credentials(self, lock: Lock, text: str) -> str:
        """Put back the credentials that today's configuration has for the same hosts."""
        if wanted := self._config.environments.get(lock.name):
            given = " ".join([*wanted.extra_index, *wanted.find_links, *wanted.requirements])
            for origin in set(re.findall(r"https?://[^/\s]*@[^/\s]+/", given)):
                text = text.replace(without_credentials(origin), origin)
        return text

    def _prune(self) -> None:
        self._packages.prune(self._drop_wheels)
        self._wheels.prune()
        self._projects.prune()

    def _drop_wheels(self, doomed: Path) -> None:
        """An environment links to uv's cache, so deleting it alone would free no space."""
        others = [pins.read_text() for pins in self._packages.root.glob("*/pins.txt") if pins.parent != doomed]
        needed = set("\n".join(others).splitlines())
        unneeded = [name for name, pin in pins_of((doomed / "pins.txt").read_text()).items() if pin not in needed]
        if unneeded and own_cache() and os.environ.get("UV_LINK_MODE") != "symlink":  # others would lose their files
            with suppress(Failure):
                uv("Pruning uv's cache", "cache", "clean", *unneeded)


def _extras_of(project: str, requirements: list[str]) -> list[str]:
    asked = (re.match(r"([\w.-]+)\s*\[(.+?)\]", requirement) for requirement in requirements)
    return [match[2] for match in asked if match and canonicalize_name(match[1]) == canonicalize_name(project)]


def _python(lock: Lock) -> str:
    return str(Path(sys.executable).resolve()) if lock.python == _OWN_PYTHON else lock.python


def _packages_key(lock: Lock) -> str:
    return digest(lock.packages_id, _python(lock))


def _fingerprinted(match: re.Match[str]) -> str:
    """A local wheel can be rebuilt under the same name, so its content is part of the lock."""
    path = Path(unquote(match[1]))
    if not path.is_file():
        return match[0]
    with path.open("rb") as file:
        return f"file://{match[1]}#sha256={hashlib.file_digest(file, 'sha256').hexdigest()}"
