"""[project] and [environments.*]."""

from pydantic import field_validator

from nightbench.config.base import Section, Strings


class ProjectConfig(Section):
    repo: str
    ref: str = "HEAD"
    subdirectory: str = ""
    build_isolation: bool = True


class EnvironmentConfig(Section):
    requirements: Strings = []
    python: str | None = None
    extra_index: Strings = []
    find_links: Strings = []
    prerelease: bool = False
    platforms: Strings = []  # empty means any

    @field_validator("requirements")
    @classmethod
    def _refuse_options(cls, requirements: list[str]) -> list[str]:
        for requirement in requirements:
            if requirement.startswith("-") or "\n" in requirement:
                raise ValueError(
                    f"{requirement!r} is not one requirement. For pip's options use the keys "
                    "extra_index, find_links and prerelease, and for your own code use [project]."
                )
        return requirements
