"""The project's history through the store, where workers could not fetch it themselves.

Each git pack holds only what the earlier ones lack, so all of them together are about the size of the repository.
A pack is a blob, with a note of kind `pack` under the repository's digest: {blob, commits}.
"""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from nightbench.paths import digest
from nightbench.records import Note
from nightbench.redaction import without_credentials
from nightbench.runner.locks import locked
from nightbench.runner.repository import Repository
from nightbench.store import Store


def pack_project(store: Store, address: str, commits: Sequence[str]) -> dict[str, Any] | None:
    """Store the commits with their history, and return what `unpack_project` needs. None for a plain URL."""
    if not Path(address).is_absolute() and without_credentials(address) == address:
        return None
    repository = Repository(address)
    shallow = repository.folder / repository.git("rev-parse", "--git-path", "shallow")
    boundary = shallow.read_text() if shallow.exists() else ""
    key = digest(repository.name, boundary)  # a deepened clone has history behind the commits that were packed
    with store.connect() as connection:
        notes = connection.execute(f"SELECT body FROM notes WHERE kind = 'pack' AND key = '{key}' ORDER BY written_at")
        packs = [json.loads(body) for (body,) in notes.fetchall()]
    packed = {commit for pack in packs for commit in pack["commits"]}
    if new := sorted(set(commits) - packed):
        # A commit that was rebased away may be gone from the repository.
        found = repository.git("cat-file", "--batch-check", given="\n".join(packed))
        known = [f"^{line.split()[0]}" for line in found.splitlines() if not line.endswith("missing")]
        revisions = "".join(f"{revision}\n" for revision in [*new, *known]).encode()
        content = repository.piped("pack-objects", "--quiet", "--revs", "--stdout", given=revisions)
        packs.append({"blob": store.put_blob(content), "commits": new})
        store.add(None, Note("pack", key, packs[-1]))
    # Builds often take their version from the nearest tag.
    merged = [f"--merged={commit}" for commit in commits]
    tags = repository.git("tag", *merged, "--format=%(refname) %(*objectname) %(objectname)").splitlines()
    return {
        "key": key,
        "packs": [pack["blob"] for pack in packs],
        "refs": {f"refs/heads/carried/{one}": one for one in commits} | dict(line.split()[:2] for line in tags),
        "shallow": boundary,
        "origin": without_credentials(repository.git("config", "--default", repository.name, "remote.origin.url")),
    }


def unpack_project(store: Store, carried: dict[str, Any]) -> Path:
    """A bare repository on this machine that holds what was packed."""
    repository = Repository(f"carried:{carried['key']}")  # a mirror that is never fetched
    folder = repository.folder
    with locked(folder.with_suffix(".lock")):
        repository.git("init", "--bare", "--quiet")
        if carried["shallow"]:
            (folder / "shallow").write_text(carried["shallow"])
        (unpacked := folder / "unpacked").mkdir(exist_ok=True)
        for blob in carried["packs"]:
            if not (unpacked / blob).exists():
                repository.piped("index-pack", "--stdin", given=store.get_blob(blob))
                (unpacked / blob).touch()
        repository.git("config", "remote.origin.url", carried["origin"])
        updates = "".join(f"update {ref} {commit}\n" for ref, commit in carried["refs"].items())
        repository.git("update-ref", "--stdin", given=updates)
    return folder
