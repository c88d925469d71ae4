"""The store on S3, where s3fs or a server does not do what one would assume."""

import pytest
from botocore.exceptions import ClientError
from s3fs import S3FileSystem
from s3fs.errors import translate_boto_error

from fleet_support import LocalS3
from nightbench.errors import NightbenchError, StoreError
from nightbench.records import Note, Run
from nightbench.report.site import build_site
from nightbench.store.shared import SharedStore
from report_support import configured

pytestmark = pytest.mark.xdist_group("s3")


@pytest.fixture(scope="module")
def server():
    yield (server := LocalS3())
    server.stop()


@pytest.fixture
def bucket(server, monkeypatch, tmp_path):
    server.use(monkeypatch)
    return SharedStore(f"{server.url}/{tmp_path.name}", 0)


def intercept(monkeypatch, answer):
    """Each request goes to `answer(method, send)`."""
    call = S3FileSystem._call_s3

    async def intercepted(self, method, *more, **options):
        return await answer(method, lambda: call(self, method, *more, **options))

    monkeypatch.setattr(S3FileSystem, "_call_s3", intercepted)


def refusal(code):
    return translate_boto_error(ClientError({"Error": {"Code": code, "Message": code}}, "request"))


def sealed_run(store, notes=1):
    run = Run.begin("run")
    for number in range(notes):
        store.add(run, Note("run", str(number), {}))
    store.seal(run.id)
    return run


def test_reading_a_run_lists_no_other(bucket, monkeypatch):
    run, _ = sealed_run(bucket), sealed_run(bucket)
    requests = []

    async def noting(method, send):
        requests.append((method, (reply := await send()).get("KeyCount")))
        return reply

    intercept(monkeypatch, noting)
    assert bucket.read_run(run.id).run == run
    assert requests == [("list_objects_v2", 0), ("list_objects_v2", 1)]


def test_a_claim_is_settled_by_a_server_that_words_its_refusal_otherwise(bucket, monkeypatch):
    assert bucket.claim("case", b"first") == b"first"

    async def reworded(method, send):
        try:
            return await send()
        except FileExistsError:
            raise refusal("PreconditionFailed") from None

    intercept(monkeypatch, reworded)
    assert bucket.claim("case", b"second") == b"first"


def test_a_deletion_that_is_denied_does_not_pass_for_done(bucket, monkeypatch):
    async def denying(method, send):
        if method == "delete_object":
            raise refusal("AccessDenied")
        return {"Errors": [{"Code": "AccessDenied"}]} if method == "delete_objects" else await send()

    intercept(monkeypatch, denying)
    with pytest.raises(StoreError, match="AccessDenied"):
        sealed_run(bucket, notes=2)


def test_a_site_that_cannot_be_uploaded_gets_a_message(bucket, store, monkeypatch):
    async def failing(method, send):
        raise RuntimeError("Unable to locate credentials")

    intercept(monkeypatch, failing)
    with pytest.raises(NightbenchError, match=r"cannot be written to s3://.*credentials"):
        build_site(configured(), store, f"{bucket.location}/site")
