"""Locks name local wheels by their paths on the flow's machine. A worker has its copies under a folder of its own."""

import re
from pathlib import Path
from urllib.parse import unquote

from nightbench.paths import cache_folder

SHELF = "carried"


class CarriedPaths:
    """It changes nothing unless the configuration's folder is a carried one."""

    def __init__(self, folder: Path) -> None:
        shelf = cache_folder() / SHELF
        self._root = next((one for one in (folder, *folder.parents) if one.parent == shelf), None)

    def here(self, path: str) -> Path:
        return copy if self._root and (copy := Path(f"{self._root}{path}")).exists() else Path(path)

    def urls_here(self, text: str) -> str:
        def moved(url: re.Match[str]) -> str:
            was_carried = self._root and self.here(unquote(url[1])).is_relative_to(self._root)
            return f"{self._root.as_uri()}{url[1]}" if self._root and was_carried else url[0]

        return re.sub(r"file://([^\s#]+)", moved, text)

    def urls_at_origin(self, text: str) -> str:
        return text.replace(self._root.as_uri(), "file://") if self._root else text
