"""The script that a measured interpreter starts with. It takes the number of its channel's socket.

It makes nightbench importable by its location. Putting its folder on the path instead would let the controller's
other packages into the measurement.
"""

import importlib.util
import os
import sys
from pathlib import Path

if __name__ in ("__main__", "__mp_main__"):
    if sys.version_info < (3, 10):  # noqa: UP036
        sys.exit(f"{sys.executable} is Python {sys.version.split()[0]}, and benchmarks need 3.10 or later.")
    harness = Path(__file__).resolve().parent
    sys.path[:] = [folder for folder in sys.path if Path(folder).resolve() != harness]
    spec = importlib.util.spec_from_file_location("nightbench", harness.parent / "__init__.py")
    assert spec is not None
    assert spec.loader is not None
    sys.modules["nightbench"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["nightbench"])

    from nightbench.harness import loading, parent

    if __name__ == "__main__":
        parent.serve(int(sys.argv.pop()))
    elif suite := os.environ.get(loading.SUITE_VARIABLE):
        # A child that multiprocessing has spawned must find the suite's functions.
        loading.import_file(Path(suite), str(Path.cwd()))
