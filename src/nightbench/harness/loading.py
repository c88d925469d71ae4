"""Imports a suite, and lists its cases."""

from __future__ import annotations

import ast
import copy
import hashlib
import importlib
import importlib.util
import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

from nightbench.harness.api import Benchmark, Grid
from nightbench.harness.channel import Message
from nightbench.harness.devices import DEVICES
from nightbench.harness.failures import SuiteError

SUITE_VARIABLE = "NIGHTBENCH_SUITE_FILE"


class Suite:
    def __init__(self, source: str, folder: str, options: Mapping[str, Any], working_tree: str | None) -> None:
        built_in = not Path(source).is_absolute()
        module = (
            importlib.import_module(f"nightbench.suites.{source}") if built_in else import_file(Path(source), folder)
        )
        self.path = str(module.__file__)
        self.options = options
        self._working_tree = working_tree
        self.devices: list[str] = list(getattr(module, "DEVICES", DEVICES))
        self.benchmarks: dict[str, Benchmark] = {}
        for found in _benchmarks_in(vars(module).values()):
            if self.benchmarks.setdefault(found.name, found) is not found:
                raise SuiteError(f"{_place(found)}: two benchmarks are named '{found.name}'. Rename one.")
        if not self.benchmarks:
            raise SuiteError(f"{self.path} has no benchmark. Put @benchmark above a function that returns a callable.")

    def refuse_working_tree(self) -> None:
        """A module of the project that comes from its checkout would be the same at every revision."""
        if not self._working_tree:
            return
        own = [Path(self.path).parent, Path(__file__).parents[1], sys.prefix, os.environ.get("PYTHONPATH", sys.prefix)]
        allowed = tuple(f"{folder}/" for folders in own for folder in str(folders).split(os.pathsep))
        for file in _imported_files():
            if file.startswith(f"{self._working_tree}/") and not file.startswith(allowed):
                raise SuiteError(
                    f"{file} was imported from the project's working tree, not from the revision under test. Import it "
                    "as the project installs it or, if it is a helper of the benchmarks, move it beside the suite."
                )

    def given(self, device: str) -> dict[str, Any]:
        """The arguments that a benchmark can ask for beside its parameters."""
        return {"device": DEVICES[device].torch_name, "options": self.options}

    def listing(self, device: str, overrides: Grid) -> list[Message]:
        listed: list[Message] = []
        hashes = self._code_hashes()
        for name, benchmark in self.benchmarks.items():
            try:
                cases = benchmark.cases(overrides, **self.given(device))
            except ValueError as error:
                raise SuiteError(f"{_place(benchmark)}: {name}: {error}") from None
            listed += [
                {"benchmark": name, "params": params, "nightly": nightly, "code_hash": hashes[name]}
                for params, nightly in cases
            ]
        known = {name for case in listed for name in case["params"]}
        if listed and (unknown := set(overrides) - known):
            raise SuiteError(
                f"nightbench.toml sets params.{min(unknown)}, but no benchmark in {self.path} has that parameter. "
                f"They have: {', '.join(sorted(known)) or 'none'}."
            )
        return listed

    def _code_hashes(self) -> dict[str, str]:
        """A hash covers a benchmark, the rest of its file but for other benchmarks, and the helpers beside it."""
        path = Path(self.path)
        beside = sorted(
            {file for file in _imported_files() if file.rpartition("/")[0] == str(path.parent)} - {self.path}
        )
        helpers = b"".join(Path(file).read_bytes() for file in beside)
        tree = ast.parse(path.read_bytes())
        functions = {benchmark.function.__name__ for benchmark in self.benchmarks.values()}
        statements = [(getattr(node, "name", None), _text(node, functions)) for node in tree.body]
        for name in functions:
            # The second definition has replaced the first, which would silently go unmeasured.
            if again := [node.lineno for node in tree.body if getattr(node, "name", None) == name][1:]:
                raise SuiteError(f"{self.path}, line {again[0]}: two benchmarks are named '{name}'. Rename one.")
        hashes = {}
        for name, benchmark in self.benchmarks.items():
            own = [text for owner, text in statements if owner == benchmark.function.__name__ or owner not in functions]
            hashes[name] = hashlib.sha256("\n".join(own).encode() + helpers).hexdigest()[:16]
        return hashes


def _imported_files() -> list[str]:
    # Plain modules only: asking a lazy one for an attribute would import it.
    modules = [module for module in list(sys.modules.values()) if type(module) is ModuleType]
    return [file for module in modules if (file := vars(module).get("__file__"))]


def _benchmarks_in(values: Iterable[object]) -> Iterator[Benchmark]:
    """A module holds benchmarks by name, or in a list where it makes them in a loop."""
    for value in values:
        if isinstance(value, Benchmark):
            yield value
        elif isinstance(value, list):
            yield from (item for item in value if isinstance(item, Benchmark))


def _text(node: ast.stmt, benchmarks: set[str]) -> str:
    """Without comments and layout, and without a benchmark's grid: a new size does not edit the other cases."""
    if isinstance(node, ast.FunctionDef) and node.name in benchmarks:
        node = copy.deepcopy(node)
        for call in node.decorator_list:
            if isinstance(call, ast.Call):
                call.keywords = [keyword for keyword in call.keywords if keyword.arg not in ("params", "nightly")]
    return ast.unparse(node)


def import_file(path: Path, folder: str) -> ModuleType:
    # Last on the path, so that the project as it was installed wins over the working tree.
    sys.path += [str(path.parent), folder]
    sys.dont_write_bytecode = True  # the user's working tree is not ours to write in
    os.environ[SUITE_VARIABLE] = str(path)
    spec = importlib.util.spec_from_file_location(f"nightbench_suite_{path.stem}", path)
    if spec is None or spec.loader is None:
        raise SuiteError(f"{path} is not a Python file. A suite's `source` ends in .py.")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _place(benchmark: Benchmark) -> str:
    code = benchmark.function.__code__
    return f"{code.co_filename}, line {code.co_firstlineno}"
