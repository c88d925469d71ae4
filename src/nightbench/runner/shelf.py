"""Folders that are built once, shared between processes, and deleted when they have been idle longest."""

import os
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from nightbench.paths import cache_folder, digest
from nightbench.runner.locks import Busy, locked

_READY = ".ready"
_PIN_SECONDS = 366 * 86400  # or a renamed environment, or a store that is gone, would hold its space forever


class Shelf:
    def __init__(self, name: str, capacity: int) -> None:
        self.root = cache_folder(name)
        self._locks = cache_folder(name, ".locks")
        self._pins = cache_folder(name, ".pins")
        self._capacity = capacity

    @contextmanager
    def using(self, key: str, build: Callable[[Path], object]) -> Iterator[Path]:
        """Yield the folder, which `build` fills first if need be. It is not pruned meanwhile."""
        folder = self.root / key
        with locked(self._locks / f"{key}.use", shared=True):
            with locked(self._locks / f"{key}.build"):
                if not (folder / _READY).exists():
                    shutil.rmtree(folder, ignore_errors=True)  # what a killed build left
                    folder.mkdir()
                    try:
                        build(folder)
                    except BaseException:
                        shutil.rmtree(folder, ignore_errors=True)
                        raise
                (folder / _READY).touch()
            yield folder

    def pin(self, key: str, purpose: str, newest: int = 1) -> None:
        """Keep this folder beyond the capacity, while it is among the `newest` that were pinned for the purpose."""
        pins = self._pins / digest(purpose, newest)
        with locked(self._locks / "pins"):
            pins.mkdir(exist_ok=True)
            (pins / key).touch()
            os.utime(pins / key, ns=(time.time_ns(),) * 2)  # the file system's own clock is too coarse to give an order
            for older in sorted(pins.iterdir(), key=lambda pin: pin.stat().st_mtime_ns)[:-newest]:
                older.unlink()

    def prune(self, before_deleting: Callable[[Path], object] = lambda folder: None) -> None:
        with locked(self._locks / "pins"):
            pinned = {pin.name for pin in self._pins.glob("*/*") if time.time() - pin.stat().st_mtime < _PIN_SECONDS}
        folders = [path for path in self.root.iterdir() if path.name[0] != "." and path.name not in pinned]
        for folder in sorted(folders, key=_last_use, reverse=True)[self._capacity :]:
            with suppress(Busy), locked(self._locks / f"{folder.name}.use", patience=0):
                if (folder / _READY).exists():
                    before_deleting(folder)
                    (folder / _READY).unlink()
                shutil.rmtree(folder, ignore_errors=True)


def _last_use(folder: Path) -> float:
    with suppress(FileNotFoundError):
        return (folder / _READY).stat().st_mtime
    return 0
