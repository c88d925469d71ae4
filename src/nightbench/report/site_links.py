"""The addresses of the dashboard's pages, and of commits."""

import re
from urllib.parse import quote

from nightbench.config.loading import Config

_HOSTED = re.compile(
    r"(?:\w+://)?(?:[^/]*@)?(?P<host>(?:github|gitlab)\.[\w.-]+|codeberg\.org)(?::\d+)?[:/](?P<path>[\w./-]+?)(?:\.git)?/?"
)


def page_url(config: Config, *route: str) -> str | None:
    """Such as `page_url(config, "finding", id)`. None until [report] says where the site is."""
    if not config.report.url:
        return None
    base = config.report.url.partition("#")[0]
    # A bucket has no default page.
    page = base if base.endswith(".html") else f"{base.rstrip('/')}/index.html"
    return f"{page}#/{'/'.join(quote(part, safe='') for part in route)}"


def commit_template(config: Config) -> str | None:
    """A commit's address, with `{commit}` in place of its hash."""
    hosted = _HOSTED.fullmatch(config.project.repo) if config.project else None
    return config.report.commit_url or (hosted and f"https://{hosted['host']}/{hosted['path']}/commit/{{commit}}")


def commit_url(config: Config, commit: str | None) -> str | None:
    template = commit_template(config)
    return template.replace("{commit}", quote(commit[:64], safe="")) if template and commit else None
