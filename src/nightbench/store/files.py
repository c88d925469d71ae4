"""Immutable files in a folder or behind an fsspec URL."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

lazy import fsspec

from nightbench.errors import InputError, StoreError
from nightbench.paths import cache_folder, digest
from nightbench.redaction import redact, without_credentials

_S3 = {"s3", "s3a"}
_ATOMIC_UPLOADS = {*_S3, "gs", "gcs", "abfs", "az"}
_FETCHED_AT_ONCE = 200  # what one failed download loses


@contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """Yield a path to write. It takes the target's place only once it is whole and on the disk."""
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".{secrets.token_hex(8)}.tmp")
    try:
        yield draft
        with draft.open("rb") as written:
            os.fsync(written.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


class Folder:
    """Files on this machine. Names are relative, with forward slashes."""

    def __init__(self, root: Path) -> None:
        self.root = root

    def names(self, folder: str, start: str = "") -> list[str]:
        """The files in a folder and below it, or those whose own names begin with `start`."""

        def fail(error: OSError) -> None:
            # A folder that cannot be read must not pass for an empty one.
            if not isinstance(error, FileNotFoundError):
                raise error

        cut = len(str(self.root)) + 1
        return [
            f"{parent[cut:]}/{name}"
            for parent, _, names in os.walk(self.root / folder, onerror=fail)
            for name in names
            if name[0] != "." and name.startswith(start)
        ]

    def fetch(self, names: list[str]) -> list[Path]:
        """Where these files can be read on this machine."""
        return [self.root / name for name in names]

    @contextmanager
    def creating(self, name: str) -> Iterator[Path]:
        with replacing(self.root / name) as draft:
            yield draft

    def create_first(self, name: str, content: bytes) -> bytes:
        """Create the file unless it exists, and return what it holds. Of several writers at once, one wins."""
        target = self.root / name
        target.parent.mkdir(parents=True, exist_ok=True)
        draft = target.with_name(f".{secrets.token_hex(8)}.tmp")
        try:
            draft.write_bytes(content)
            with suppress(FileExistsError):
                os.link(draft, target)  # unlike a rename, it never replaces
        finally:
            draft.unlink(missing_ok=True)
        return target.read_bytes()

    def exists(self, name: str) -> bool:
        try:
            (self.root / name).open("rb").close()  # NFS may answer a stat from its cache, but not an open
        except FileNotFoundError:
            return False
        return True

    def remove(self, names: list[str]) -> None:
        for name in names:
            (self.root / name).unlink(missing_ok=True)

    def tidy(self, folder: str) -> None:
        with suppress(OSError):
            (self.root / folder).rmdir()


class Remote(Folder):
    """Files behind a URL. Each is downloaded once, into a local mirror."""

    def __init__(self, url: str) -> None:
        super().__init__(cache_folder("stores", digest(url), "mirror"))
        self._url = without_credentials(url)
        protocol = url.partition("://")[0]
        self._is_s3, self._uploads_atomically = protocol in _S3, protocol in _ATOMIC_UPLOADS
        # A remembered listing would deny a file that another machine has just written.
        options = {"use_listings_cache": False} if self._uploads_atomically else {}
        try:
            self._system, base = fsspec.url_to_fs(url, **options)
        except (ImportError, ValueError) as error:
            raise InputError(f"The store {self._url} cannot be opened: {redact(str(error))}") from None
        self._base = base.rstrip("/")

    @contextmanager
    def _translating_errors(self) -> Iterator[None]:
        try:
            yield
        except FileNotFoundError:
            raise
        except Exception as error:  # each file system has errors of its own
            raise StoreError(f"The store {self._url} cannot be reached: {redact(str(error))}") from None

    def names(self, folder: str, start: str = "") -> list[str]:
        prefix = f"{folder}/{start}"
        with self._translating_errors():
            self._system.invalidate_cache()
            if self._is_s3:  # which then sends only those, and is asked once, not thrice, for an empty folder
                paths = self._system.find(self._base, prefix=prefix)
            else:
                paths = self._system.find(f"{self._base}/{folder}")
        found = (path[len(self._base) + 1 :] for path in paths)
        names = [name for name in found if name.startswith(prefix) and "/." not in name and not name.endswith("/")]
        super().remove(list(set(super().names(folder, start)).difference(names)))
        return names

    def fetch(self, names: list[str]) -> list[Path]:
        absent = [name for name in names if not (self.root / name).exists()]
        for first in range(0, len(absent), _FETCHED_AT_ONCE):
            self._download(absent[first : first + _FETCHED_AT_ONCE])
        return super().fetch(names)

    def _download(self, names: list[str]) -> None:
        drafts = self.root / f".{secrets.token_hex(8)}"
        paths = [str(drafts / str(index)) for index in range(len(names))]
        try:
            with self._translating_errors():
                self._system.get([f"{self._base}/{name}" for name in names], paths)
            for name, path in zip(names, paths, strict=True):
                (self.root / name).parent.mkdir(parents=True, exist_ok=True)
                Path(path).replace(self.root / name)
        finally:
            shutil.rmtree(drafts, ignore_errors=True)

    @contextmanager
    def creating(self, name: str) -> Iterator[Path]:
        with super().creating(name) as draft:
            yield draft
            target = f"{self._base}/{name}"
            with self._translating_errors():
                if self._uploads_atomically:
                    self._system.put_file(str(draft), target)
                else:
                    parent = target.rpartition("/")[0]
                    self._system.makedirs(parent, exist_ok=True)
                    self._system.put_file(str(draft), f"{parent}/{draft.name}")
                    self._system.mv(f"{parent}/{draft.name}", target)

    def create_first(self, name: str, content: bytes) -> bytes:
        target = f"{self._base}/{name}"
        with self._translating_errors():
            if not self._uploads_atomically:
                self._system.makedirs(target.rpartition("/")[0], exist_ok=True)
            try:
                self._system.pipe_file(target, content, mode="create")
            except OSError:
                # s3fs gives FileExistsError only for AWS's own wording of the refusal, which other servers lack.
                with suppress(FileNotFoundError):
                    return bytes(self._system.cat_file(target))
                raise
        return content

    def exists(self, name: str) -> bool:
        with suppress(FileNotFoundError), self._translating_errors():
            self._system.invalidate_cache()
            return bool(self._system.info(f"{self._base}/{name}"))  # `exists` takes any error for a no
        return False

    def remove(self, names: list[str]) -> None:
        paths = [f"{self._base}/{name}" for name in names]
        # s3fs passes over the files that a bulk deletion was denied, so one is deleted by itself.
        for path in paths[:1]:
            with suppress(FileNotFoundError), self._translating_errors():
                self._system.rm_file(path)
        if paths[1:]:
            with suppress(FileNotFoundError), self._translating_errors():
                self._system.rm(paths[1:])
        super().remove(names)
