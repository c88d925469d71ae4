"""Immutable files in a folder or behind an fsspec URL."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from nightbench.errors import InputError, StoreError
from nightbench.paths import cache_folder, digest
from nightbench.redaction import redact, without_credentials

_ATOMIC_UPLOADS = {"s3", "gs", "gcs", "abfs", "az"}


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

    def names(self, folder: str) -> list[str]:
        def fail(error: OSError) -> None:
            # A folder that cannot be read must not pass for an empty one.
            if not isinstance(error, FileNotFoundError):
                raise error

        start = len(str(self.root)) + 1
        walked = os.walk(self.root / folder, onerror=fail)
        return [f"{parent[start:]}/{name}" for parent, _, names in walked for name in names if name[0] != "."]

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
        import fsspec

        super().__init__(cache_folder("stores", digest(url), "mirror"))
        self._url = without_credentials(url)
        self._uploads_atomically = url.partition("://")[0] in _ATOMIC_UPLOADS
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

    def names(self, folder: str) -> list[str]:
        with self._translating_errors():
            self._system.invalidate_cache()
            found = [path[len(self._base) + 1 :] for path in self._system.find(f"{self._base}/{folder}")]
        names = [name for name in found if "/." not in name]
        super().remove(list(set(super().names(folder)).difference(names)))
        return names

    def fetch(self, names: list[str]) -> list[Path]:
        if absent := [name for name in names if not (self.root / name).exists()]:
            drafts = self.root / f".{secrets.token_hex(8)}"
            paths = [str(drafts / str(index)) for index in range(len(absent))]
            try:
                with self._translating_errors():
                    self._system.get([f"{self._base}/{name}" for name in absent], paths)
                for name, path in zip(absent, paths, strict=True):
                    (self.root / name).parent.mkdir(parents=True, exist_ok=True)
                    Path(path).replace(self.root / name)
            finally:
                shutil.rmtree(drafts, ignore_errors=True)
        return super().fetch(names)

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
            except FileExistsError:
                return bytes(self._system.cat_file(target))
        return content

    def exists(self, name: str) -> bool:
        with suppress(FileNotFoundError), self._translating_errors():
            self._system.invalidate_cache()
            return bool(self._system.info(f"{self._base}/{name}"))  # `exists` takes any error for a no
        return False

    def remove(self, names: list[str]) -> None:
        if not names:
            return
        with suppress(FileNotFoundError), self._translating_errors():
            self._system.rm([f"{self._base}/{name}" for name in names])
        super().remove(names)
