"""Writes a site so that readers see the old one or the new one, never a mixture.

Every file but index.html is named after its content, and index.html is replaced last, in one step. A manifest lists
what builds have written, and nothing else is ever deleted.
"""

import base64
import hashlib
import json
import re
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import date, datetime
from pathlib import Path
from typing import Any

import numpy as np
lazy import fsspec

from nightbench.errors import InputError, NightbenchError
from nightbench.paths import cache_folder, digest
from nightbench.redaction import redact, without_credentials
from nightbench.runner.locks import locked
from nightbench.store.files import replacing

INDEX = "index.html"
MARKER = '<meta name="generator" content="nightbench">'
_FOLDER = "nightbench-files"
_MANIFEST = f"{_FOLDER}/manifest.json"
_OWN_NAME = re.compile(rf"{_FOLDER}/[a-z]+-[0-9a-f]{{16}}\.[a-z]+")


class Draft:
    """A site that is being built, in a folder of its own."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.sizes: dict[str, int] = {}
        (folder / _FOLDER).mkdir()

    def add(self, kind: str, suffix: str, text: str) -> str:
        """Keep a file, and return its address within the site."""
        content = text.encode(errors="replace")
        name = f"{_FOLDER}/{kind}-{hashlib.sha256(content).hexdigest()[:16]}.{suffix}"
        self.sizes[name] = (self.folder / name).write_bytes(content)
        return name

    def add_data(self, kind: str, data: Any) -> str:
        return self.add(kind, "js", data_script(data))


def data_script(data: Any) -> str:
    """A page that is opened from a folder may load nothing but scripts."""
    return f"document.currentScript.data = JSON.parse({json.dumps(to_json(data))});\n"


def to_json(data: Any) -> str:
    """Arrays become base64 of their little-endian bytes, and times milliseconds."""

    def plain(value: Any) -> Any:
        if isinstance(value, np.ndarray):
            return base64.b64encode(value.astype(value.dtype.newbyteorder("<"), copy=False).tobytes()).decode()
        if isinstance(value, datetime):
            return round(value.timestamp() * 1000)
        return value.isoformat() if isinstance(value, date) else value.item()

    return json.dumps(data, default=plain, separators=(",", ":"), allow_nan=False)


class Destination:
    """A folder on this machine."""

    def __init__(self, location: str) -> None:
        self.location = location

    def check(self) -> None:
        """Refuse to take the place of someone else's page."""
        page = self._read(INDEX)
        if page is not None and MARKER.encode() not in page:
            shown = without_credentials(self.location)
            raise InputError(f"{shown} has an {INDEX} that nightbench did not write. Choose another folder.")

    def publish(self, draft: Draft, page: str) -> None:
        with locked(cache_folder("sites") / digest(self.location), patience=600):
            self.check()
            shown, written = self._manifest()
            names = sorted(draft.sizes)
            # Recorded first, so that what an interrupted build leaves is removed by a later one.
            self._write_manifest(draft, shown, {*written, *names})
            present = set(shown).intersection(self._list())
            self._put(draft.folder, [name for name in names if name not in present])
            (draft.folder / INDEX).write_text(page, encoding="utf-8")
            self._put(draft.folder, [INDEX])
            # The last site's files stay for one more build, for the pages that people have open.
            self._remove(sorted(set(written).difference(shown, names)))
            self._write_manifest(draft, names, {*shown, *names})

    def _manifest(self) -> tuple[list[str], list[str]]:
        with suppress(ValueError, KeyError, TypeError):
            manifest = json.loads(self._read(_MANIFEST) or "")
            shown, written = (list(filter(_OWN_NAME.fullmatch, manifest[part])) for part in ("shown", "written"))
            return shown, written
        return [], []

    def _write_manifest(self, draft: Draft, shown: Iterable[str], written: Iterable[str]) -> None:
        (draft.folder / _MANIFEST).write_text(json.dumps({"shown": sorted(shown), "written": sorted(written)}))
        self._put(draft.folder, [_MANIFEST])

    def _read(self, name: str) -> bytes | None:
        path = Path(self.location, name)
        return path.read_bytes() if path.exists() else None

    def _list(self) -> list[str]:
        return [f"{_FOLDER}/{path.name}" for path in Path(self.location, _FOLDER).iterdir()]

    def _put(self, folder: Path, names: Sequence[str]) -> None:
        for name in names:
            with replacing(Path(self.location, name)) as target:
                shutil.copyfile(folder / name, target)

    def _remove(self, names: Sequence[str]) -> None:
        for name in names:
            Path(self.location, name).unlink(missing_ok=True)


@contextmanager
def _as_os_error() -> Iterator[None]:
    try:
        yield
    except OSError:
        raise
    except Exception as error:  # each file system has errors of its own, as for missing credentials
        raise OSError(str(error)) from None


class Bucket(Destination):
    """An fsspec URL. Files keep their suffixes on the way, from which an object store learns their content types."""

    def __init__(self, location: str) -> None:
        super().__init__(location)
        try:
            self._system, base = fsspec.url_to_fs(location)
        except (ImportError, ValueError) as error:
            raise InputError(redact(f"The dashboard cannot be written to {location}: {error}")) from None
        self._base = base.rstrip("/")

    @_as_os_error()
    def _read(self, name: str) -> bytes | None:
        with suppress(FileNotFoundError):
            return bytes(self._system.cat_file(f"{self._base}/{name}"))
        return None

    @_as_os_error()
    def _list(self) -> list[str]:
        self._system.invalidate_cache()
        return [path[len(self._base) + 1 :] for path in self._system.find(f"{self._base}/{_FOLDER}")]

    @_as_os_error()
    def _put(self, folder: Path, names: Sequence[str]) -> None:
        if names:
            self._system.put([str(folder / name) for name in names], [f"{self._base}/{name}" for name in names])

    @_as_os_error()
    def _remove(self, names: Sequence[str]) -> None:
        if names and (present := set(names).intersection(self._list())):
            self._system.rm([f"{self._base}/{name}" for name in present])


def destination(location: str) -> Destination:
    location = location.removeprefix("file://")
    return Bucket(location) if "://" in location else Destination(location)


def unwritable(location: str, error: Exception) -> NightbenchError:
    kind = InputError if isinstance(error, NotADirectoryError | FileExistsError) else NightbenchError
    return kind(redact(f"The dashboard cannot be written to {location}: {getattr(error, 'strerror', None) or error}."))
