"""A git repository, read without touching its working tree. One behind a URL is mirrored in the cache."""

import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

from nightbench.errors import InputError, NightbenchError
from nightbench.paths import cache_folder, digest
from nightbench.redaction import redact, without_credentials
from nightbench.runner.locks import locked

_GIT_SECONDS = 3600


class GitError(NightbenchError):
    pass


@dataclass(frozen=True)
class Revision:
    commit: str
    ref: str  # the branch, where HEAD was asked for


class Repository:
    def __init__(self, address: str) -> None:
        self._address = address.removeprefix("git+")
        self._is_local = Path(address).is_absolute()
        self._fetched = self._is_local
        self.name = without_credentials(self._address)
        self.folder = Path(address) if self._is_local else cache_folder("repositories", digest(self.name))
        if self._is_local and not ((self.folder / ".git").exists() or (self.folder / "HEAD").exists()):
            raise InputError(f"{address} is not the top folder of a git repository. Give such a folder, or a git URL.")

    def git(self, *arguments: str | Path, folder: Path | None = None, given: str = "") -> str:
        return self.piped(*arguments, folder=folder, given=given.encode()).decode(errors="replace").strip()

    def piped(self, *arguments: str | Path, folder: Path | None = None, given: bytes = b"") -> bytes:
        # A git hook's variables would point git at another repository.
        variables = {k: v for k, v in os.environ.items() if k not in ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")}
        try:
            done = subprocess.run(
                ["git", "-C", folder or self.folder, *arguments],
                env=variables | {"GIT_TERMINAL_PROMPT": "0"},
                input=given,
                capture_output=True,
                timeout=_GIT_SECONDS,
            )
        except FileNotFoundError:
            raise GitError("git is not installed.") from None
        except subprocess.TimeoutExpired:
            raise GitError(f"git {arguments[0]} of {self.name} took over {_GIT_SECONDS} s.") from None
        if done.returncode:
            said = done.stderr.decode(errors="replace").strip()
            raise GitError(redact(f"git {arguments[0]} of {self.name} failed: {said}"))
        return done.stdout

    def resolve(self, ref: str) -> Revision:
        """The commit that a branch, tag or commit names right now."""
        self.fetch()
        if not (commit := self._find(ref) or self._find(f"origin/{ref}")):
            raise InputError(f"{self.name} has no branch, tag or commit '{ref}'.")
        return Revision(commit, self.git("rev-parse", "--abbrev-ref", "HEAD") if ref == "HEAD" else ref)

    def fetch(self) -> None:
        if self._fetched:
            return
        with locked(self.folder.with_suffix(".lock")):
            self.git("init", "--bare", "--quiet")
            refs = ["+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*"]
            # The address is not saved in the mirror, since it may hold a password.
            self.git("fetch", "--quiet", "--prune", "--", self._address, *refs)
            head = self.git("ls-remote", "--symref", "--", self._address, "HEAD").split()
            if head[:1] == ["ref:"]:
                self.git("symbolic-ref", "HEAD", head[1])
        self._fetched = True

    def check_out(self, commit: str, target: Path) -> None:
        """Make a working tree of the commit, with its tags and submodules, in an empty folder."""
        if not self._find(commit):
            self.fetch()
        self.git("clone", "--quiet", "--shared", "--no-checkout", "--", self.folder, target)
        if self.git("rev-parse", "--is-shallow-repository") == "true":  # its clone has only its branches
            self.git("fetch", "--quiet", "--update-shallow", "origin", commit, folder=target)
        elif "promisor=true" in self.git("config", "--list"):  # a partial clone downloads files as they are read
            self.git("archive", "--output", os.devnull, commit)
        self.git("checkout", "--quiet", "--detach", commit, folder=target)
        if absent := self.git("ls-files", "--deleted", folder=target):
            raise GitError(f"{self.name} lacks the file {absent.splitlines()[0]} of {commit[:10]}. Use a full clone.")
        if (target / ".gitmodules").exists():
            # Relative addresses of submodules start from the real origin.
            origin = self.git("config", "--default", self.name, "remote.origin.url") if self._is_local else self.name
            self.git("remote", "set-url", "origin", origin, folder=target)
            self.git("submodule", "update", "--quiet", "--init", "--recursive", folder=target)

    def _find(self, ref: str) -> str | None:
        try:
            return self.git("rev-parse", "--verify", "--quiet", "--end-of-options", f"{ref}^{{commit}}")
        except GitError as error:
            if "dubious ownership" in str(error):
                raise
            return None
