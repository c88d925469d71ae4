"""Turns nightbench.toml into a checked configuration, with the built-in suites and environments filled in."""

import re
import tomllib
from importlib.resources import files
from pathlib import Path
from typing import Any, Self

from pydantic import PositiveInt, ValidationError
from pydantic_core import ErrorDetails

from nightbench.config import discovery
from nightbench.config.base import Section
from nightbench.config.compare import CompareConfig
from nightbench.config.detect import DetectConfig
from nightbench.config.environments import EnvironmentConfig, ProjectConfig
from nightbench.config.fleet import FleetConfig
from nightbench.config.gate import GateConfig
from nightbench.config.report import ReportConfig
from nightbench.config.slack import SlackConfig
from nightbench.config.suites import SuiteConfig
from nightbench.errors import InputError, suggest
from nightbench.harness.processor import has_tpu
from nightbench.redaction import redact

_BUILT_IN = tomllib.loads(files("nightbench.suites").joinpath("builtin.toml").read_text())
_FALLBACK_ENVIRONMENT = "torch"


class Config(Section):
    folder: Path  # relative paths start here, and benchmarks run here
    store: str
    keep_environments: PositiveInt = 8
    project: ProjectConfig | None = None
    environments: dict[str, EnvironmentConfig] = {}
    suites: dict[str, SuiteConfig] = {}
    detect: DetectConfig = DetectConfig()
    compare: CompareConfig = CompareConfig()
    gate: GateConfig = GateConfig()
    slack: SlackConfig = SlackConfig()
    fleet: FleetConfig = FleetConfig()
    report: ReportConfig = ReportConfig()

    def choose(self, names: list[str] | None) -> dict[str, SuiteConfig]:
        """The named suites, or else the enabled ones."""
        for name in names or ():
            if name not in self.suites:
                raise InputError(f"There is no suite or file '{name}'. {suggest(name, [*self.suites, *built_in()])}")
        return {name: self.suites[name] for name in names or self.suites if names or self.suites[name].enabled}

    def overriding(self, **settings: object) -> Self:
        """With these keys of every suite replaced, where they are not None."""
        given = {key: value for key, value in settings.items() if value is not None}
        suites = {name: suite.model_copy(update=given) for name, suite in self.suites.items()}
        return self.model_copy(update={"suites": suites})


def built_in() -> list[str]:
    return list(_BUILT_IN["suites"])


def load_config(path: Path | None = None) -> Config:
    """The configuration in the given or the nearest file, or the built-in one where there is none."""
    return load_with_suites([], path)[0]


def load_with_suites(wanted: list[str], path: Path | None = None) -> tuple[Config, list[str]]:
    """As load_config, adding the wanted files and built-in suites that it lacks. Also gives their names."""
    path = path or discovery.find_file()
    settings = discovery.read_file(path) if path else {}
    folder = path.absolute().parent if path else Path.cwd()
    settings |= {"store": discovery.store_location(settings.get("store", discovery.DEFAULT_STORE), folder)}
    try:
        config = Config.model_validate(settings | {"folder": folder})
        suites = dict(config.suites) or {name: SuiteConfig(source=name) for name in built_in()}
        names = [_adopt(name, suites, folder) for name in wanted]
        return _complete(config, suites), names
    except ValidationError as error:
        raise InputError("\n".join(f"{path}: {_explain(problem)}" for problem in error.errors())) from None
    except InputError as error:
        raise InputError(f"{path}: {error}" if path else str(error)) from None


def _adopt(wanted: str, suites: dict[str, SuiteConfig], folder: Path) -> str:
    if wanted in suites:
        return wanted
    if wanted in built_in():
        suites[wanted] = SuiteConfig(source=wanted)
    elif Path(wanted).is_file():
        file = discovery.locate(wanted, Path.cwd())
        for name, suite in suites.items():
            if suite.source and discovery.locate(suite.source, folder) == file:
                return name
        wanted = re.sub(r"[^\w.-]", "_", Path(file).stem)
        if wanted in suites or wanted in built_in():
            raise InputError(f"{file} would share the name '{wanted}' with another suite. Name it under [suites.*].")
        suites[wanted] = SuiteConfig(source=file)
    return wanted


def _complete(config: Config, suites: dict[str, SuiteConfig]) -> Config:
    environments = {name: EnvironmentConfig(**table) for name, table in _BUILT_IN["environments"].items()}
    for name, environment in config.environments.items():
        links = [discovery.locate(link, config.folder) for link in environment.find_links]
        environments[name] = environment.model_copy(update={"find_links": links})
    completed = {name: _complete_suite(name, suite, config) for name, suite in suites.items()}
    _share_torchbench(completed)
    for name, suite in completed.items():
        if suite.environment not in environments:
            fix = suggest(suite.environment, environments)
            raise InputError(f"suites.{name}.environment: there is no [environments.{suite.environment}]. {fix}")
    project = config.project and config.project.model_copy(
        update={"repo": discovery.locate(config.project.repo, config.folder)}
    )
    return config.model_copy(update={"environments": environments, "suites": completed, "project": project})


def _share_torchbench(suites: dict[str, SuiteConfig]) -> None:
    """The xla suite runs TorchBench's models too, from the same setting."""
    options = next((suite.options for suite in suites.values() if suite.source == "torchbench"), {})
    for name, suite in suites.items():
        if suite.source == "xla" and "repo" not in suite.options:
            suites[name] = suite.model_copy(update={"options": options | suite.options})


def _complete_suite(name: str, suite: SuiteConfig, config: Config) -> SuiteConfig:
    if not re.fullmatch(r"\w[\w.-]*", name):
        raise InputError(f"suites.{name}: a suite's name has letters, digits, '_', '.' and '-' only.")
    source = None if suite.command else suite.source or name
    if source in built_in():
        given = suite.model_dump(exclude_unset=True)
        if source == "xla" and (suite.device == "tpu" or (not suite.device and has_tpu())):
            given.setdefault("environment", "tpu")
        return SuiteConfig(**_BUILT_IN["suites"][source] | given | {"source": source})
    if source and not Path(source := discovery.locate(source, config.folder)).is_file():
        if not suite.source:
            raise InputError(f'suites.{name}: add source = "path/to/file.py", or name a built-in suite.')
        nearby = [str(file.relative_to(config.folder)) for file in config.folder.glob("*/*.py")]
        fix = suggest(suite.source, [*built_in(), *nearby[:20]])
        raise InputError(f"suites.{name}.source: '{suite.source}' is neither a file nor a built-in suite. {fix}")
    if not suite.environment and len(config.environments) > 1:
        raise InputError(f"suites.{name}: add `environment`. {suggest('', config.environments)}")
    environment = suite.environment or next(iter(config.environments), _FALLBACK_ENVIRONMENT)
    return suite.model_copy(update={"source": source, "environment": environment})


def _explain(problem: ErrorDetails) -> str:
    place: list[Any] = list(problem["loc"])
    message = problem["msg"].removeprefix("Value error, ")
    if problem["type"] == "unknown_key":
        place.append(problem["ctx"]["key"])
    elif problem["type"] == "missing":
        message = "this key is required."
    elif problem["type"] in ("model_type", "dict_type"):
        message = f"this should be a table. Write it under a heading, [{'.'.join(map(str, place))}]."
    elif problem["type"] != "value_error":
        message = f"{message.replace('Input should', 'this should')}, not {problem['input']!r:.80}."
    return redact(f"{'.'.join(map(str, place))}: {message}")
