"""Where a command's --output goes."""

import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import duckdb

from nightbench.errors import InputError
from nightbench.store.files import replacing


@contextmanager
def writing(output: Path | None, *, binary: bool) -> Iterator[Path]:
    """Yield a path to write. Once it is whole it becomes the file, or else is copied to standard output."""
    if output == Path("-"):
        output = None
    if output is None and binary and sys.stdout.isatty():
        raise InputError("This format cannot be shown in a terminal. Give --output FILE.")
    try:
        if output and (output.is_file() or not output.exists()) and not output.is_symlink():
            with replacing(output) as draft:
                yield draft
            return
        # A pipe, a device or a link is written through, not replaced.
        with tempfile.TemporaryDirectory(prefix="nightbench-") as folder:
            yield Path(folder, "output")
            with Path(folder, "output").open("rb") as source:
                if output:
                    with output.open("wb") as target:
                        shutil.copyfileobj(source, target)
                else:
                    shutil.copyfileobj(source, sys.stdout.buffer)
    except BrokenPipeError:
        raise
    except (OSError, duckdb.IOException) as error:
        raise InputError(f"{output or 'The output'} cannot be written: {getattr(error, 'strerror', error)}.") from None
