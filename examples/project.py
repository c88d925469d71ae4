"""A copy of tinyformer in git, and an index that serves its dependency tinyact."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import month

TINYACT_PROJECT = """
build-system = {{requires = ["uv_build"], build-backend = "uv_build"}}
project = {{name = "tinyact", version = "{version}"}}
"""


class Project:
    def __init__(self, root: Path) -> None:
        self.folder, self.index = root / "tinyformer", root / "index"
        shutil.copytree(Path(__file__).with_name("tinyformer"), self.folder)
        self.git("init", "--initial-branch=main")
        self.replace("pyproject.toml", '"torch"]', '"torch", "tinyact"]')
        # An extra index is asked before the default one, so no public package can take the name.
        self.replace(
            "nightbench.toml", "[environments.main]", f'[environments.main]\nextra_index = "{self.index.as_uri()}"\n'
        )
        self.edit(month.USE_TINYACT)
        self.git("tag", "v1.0")
        self.publish_tinyact("1.0")
        self.planted: dict[int, str] = {}  # commits, by night

    def day(self, night: int) -> None:
        """What the team, and the authors of tinyact, do before this night."""
        self.add_note(f"Morning {night}")
        if night in month.EDITS:
            self.planted[night] = self.edit(month.EDITS[night])
        if night == month.REVERT:
            self.planted[night] = self.revert(self.planted[month.SLOWDOWN])
        if night >= month.DRIFT:
            self.edit(month.drift_edit(night))
        if night == month.UPGRADE:
            self.publish_tinyact("1.1")
        self.add_note(f"Evening {night}")

    def git(self, *arguments: str) -> str:
        identity = ["-c", "user.name=rehearsal", "-c", "user.email=rehearsal@example.invalid"]
        unsigned = ["-c", "commit.gpgSign=false", "-c", "tag.gpgSign=false"]
        return subprocess.check_output(["git", "-C", self.folder, *identity, *unsigned, *arguments], text=True).strip()

    def replace(self, name: str, old: str, new: str) -> None:
        text = (self.folder / name).read_text()
        if text.count(old) != 1:
            raise ValueError(f"{name} must have {old!r} once.")
        (self.folder / name).write_text(text.replace(old, new))

    def commit(self, message: str) -> str:
        self.git("add", "--all")
        self.git("commit", "--message", message)
        return self.git("rev-parse", "HEAD")

    def edit(self, edit: month.Edit) -> str:
        self.replace("src/tinyformer/__init__.py", edit.old, edit.new)
        return self.commit(edit.message)

    def revert(self, commit: str) -> str:
        self.git("revert", "--no-edit", commit)
        return self.git("rev-parse", "HEAD")

    def add_note(self, text: str) -> None:
        """A harmless commit, which a bisection has to pass over."""
        with (self.folder / "NOTES.md").open("a") as notes:
            print(f"- {text}", file=notes)
        self.commit("Update the notes")

    def publish_tinyact(self, version: str) -> None:
        page = self.index / "tinyact"
        with tempfile.TemporaryDirectory() as source:
            Path(source, "src/tinyact").mkdir(parents=True)
            Path(source, "src/tinyact/__init__.py").write_text(month.TINYACT[version])
            Path(source, "pyproject.toml").write_text(TINYACT_PROJECT.format(version=version))
            build = [sys.executable, "-m", "uv", "build", "--quiet", "--wheel", "--out-dir", page, source]
            subprocess.run(build, check=True)
        (page / "index.html").write_text("".join(f'<a href="{one.name}">{one.name}</a>' for one in page.glob("*.whl")))
