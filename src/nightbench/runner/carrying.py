"""Brings a run's configuration, suite files and project to workers that share no disk with the flow.

A note of kind `carried` names a blob: a zip of the files, under their whole paths, and of `carried.json`.
"""

import glob
import io
import json
import os
import re
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from nightbench.config.discovery import locate
from nightbench.config.fleet import tags_of
from nightbench.config.loading import Config
from nightbench.config.suites import SuiteConfig
from nightbench.errors import InputError
from nightbench.records import Note
from nightbench.redaction import is_secret_name, without_credentials
from nightbench.runner.carried_paths import SHELF
from nightbench.runner.carried_project import pack_project, unpack_project
from nightbench.runner.runs import Request
from nightbench.runner.shelf import Shelf
from nightbench.store import Store

MOST_BYTES = 200 << 20
MOST_FILES = 20_000
_MANIFEST = "carried.json"
_KEPT = 8
_FOR_THE_FLOW = {"folder", "store", "slack", "report"}
# A password that is only the name of a variable stays, for the worker to fill in.
_URL = re.compile(r"\w+://(?![^/\s@:]*:?\$\{?\w+\}?@)[^/\s\"]*@")
_WORD = re.compile(r""""([^"]*)"|'([^']*)'|([^\s;&|<>()='"]+)""")


def carry(config: Config, store: Store, run_id: str, commits: Sequence[str] = ()) -> str:
    """The blob that the run's workers need. It is made once, or again to add `commits` that are not in its history."""
    records = store.read_run(run_id)
    earlier = records.note("carried") or {"commits": []}
    wanted = sorted({*earlier["commits"], *commits, *filter(None, [records.run.commit])})
    if "blob" in earlier and wanted == earlier["commits"]:
        return str(earlier["blob"])
    suites = config.choose([job.suite for job in Request.of(records).jobs if job.worker])
    manifest = {"folder": str(config.folder), "settings": _settings(config, suites)}
    project = config.project and wanted and pack_project(store, config.project.repo, wanted)
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        # Without their times, so that unchanged files make the same blob.
        archive.writestr(zipfile.ZipInfo(_MANIFEST), json.dumps(manifest | {"project": project or None}))
        for path in _files(config, suites):
            entry = zipfile.ZipInfo(str(path).lstrip("/"))
            entry.external_attr = (0o755 if os.access(path, os.X_OK) else 0o644) << 16
            archive.writestr(entry, path.read_bytes(), zipfile.ZIP_DEFLATED)
    blob = store.put_blob(packed.getvalue())
    store.add(records.run, Note("carried", "", {"blob": blob, "commits": wanted}))
    return blob


def check_carriable(config: Config) -> None:
    """Raise now what a run would raise at night."""
    suites = {name: suite for name, suite in config.choose(None).items() if suite.worker}
    for suite in suites.values():
        for kind in suite.worker:
            tags_of(kind)
    _settings(config, suites)
    _files(config, suites)


@contextmanager
def unpacked(store: Store, blob: str) -> Iterator[Config]:
    """The carried configuration, with its paths leading to this machine's copies."""
    shelf = Shelf(SHELF, _KEPT)
    with shelf.using(blob[:16], partial(_extract, store, blob)) as root:
        shelf.prune()
        manifest = json.loads((root / _MANIFEST).read_text())
        settings, folder = manifest["settings"], Path(f"{root}{manifest['folder']}")
        folder.mkdir(parents=True, exist_ok=True)
        for suite in settings.get("suites", {}).values():
            if suite.get("source", "").startswith("/"):
                suite["source"] = f"{root}{suite['source']}"
        if manifest["project"]:
            settings["project"]["repo"] = str(unpack_project(store, manifest["project"]))
        yield Config.model_validate(settings | {"folder": folder, "store": store.location})


def _extract(store: Store, blob: str, root: Path) -> None:
    with zipfile.ZipFile(io.BytesIO(store.get_blob(blob))) as archive:
        for entry in archive.infolist():
            Path(archive.extract(entry, root)).chmod(entry.external_attr >> 16 & 0o755)


def _settings(config: Config, suites: dict[str, SuiteConfig]) -> Any:
    for name, suite in suites.items():
        for variable in filter(is_secret_name, suite.env):
            raise InputError(
                f"suites.{name}.env.{variable}: this looks like a secret, and a run's configuration is stored. "
                f'Set it on the workers, and write pass_env = ["{variable}"].'
            )
    narrowed = config.model_copy(update={"suites": suites})
    settings = narrowed.model_dump_json(exclude=_FOR_THE_FLOW, exclude_defaults=True)
    return json.loads(_URL.sub(lambda url: without_credentials(url[0]), settings))


def _files(config: Config, suites: dict[str, SuiteConfig]) -> list[Path]:
    found: set[Path] = set()
    size = 0
    for path in _needed(config, suites):
        if (path := Path(os.path.normpath(path))) not in found and path.is_file():
            found.add(path)
            size += path.stat().st_size
            if size > MOST_BYTES or len(found) > MOST_FILES:
                raise InputError(
                    f"A run carries up to {MOST_BYTES >> 20} MiB in {MOST_FILES:,} files to its workers, and {path} "
                    "is past that. Keep suites in a folder of their own, and large data on the workers or at a URL."
                )
    return sorted(found)


def _needed(config: Config, suites: dict[str, SuiteConfig]) -> Iterator[Path]:
    for suite in suites.values():
        for path in _named_paths(config, suite):
            yield path
            yield from _modules(path.parent if path.suffix in (".py", ".sh") else path)
        if suite.command or str(suite.source).startswith("/"):
            yield from config.folder.glob("*.py")
        environment = config.environments[suite.environment]
        yield from (
            Path(locate(requirement, config.folder))
            for requirement in environment.requirements
            if requirement.startswith((".", "/", "~")) or requirement.endswith(".whl")
        )
        for folder in (Path(link) for link in environment.find_links if link.startswith("/")):
            yield from (*folder.glob("*.whl"), *folder.glob("*.tar.gz"))
    for pattern in config.fleet.files:
        if not (matches := glob.glob(pattern, root_dir=config.folder, recursive=True)):  # noqa: PTH207
            raise InputError(f"fleet.files: '{pattern}' matches nothing in {config.folder}.")
        for match in map(config.folder.joinpath, matches):
            yield from match.rglob("*") if match.is_dir() else [match]


def _named_paths(config: Config, suite: SuiteConfig) -> list[Path]:
    """The suite's file, or what the words of its command could name: scripts, folders and modules."""
    if not suite.command:
        return [Path(suite.source)] if suite.source and suite.source.startswith("/") else []
    words = suite.command
    if isinstance(words, str):
        words = ["".join(groups) for groups in _WORD.findall(words)]
    # An absolute path in a command is the worker's own.
    names = [name for word in words if word and not word.startswith("/") for name in (word, word.partition(".")[0])]
    paths = [config.folder / name.partition("::")[0] for name in filter(None, names)]
    return [path for path in paths if os.path.exists(path)]  # noqa: PTH110  (a word may be too long for a name)


def _modules(folder: Path) -> Iterator[Path]:
    """The Python files that an import could reach from the folder."""
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if name.isidentifier() and not Path(parent, name, "pyvenv.cfg").exists()]
        yield from (Path(parent, name) for name in names if name.endswith(".py"))
