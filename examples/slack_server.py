"""A local stand-in for Slack's Web API and incoming webhooks, which enforces the documented limits.

with SlackServer() as slack:
    # webhook: SLACK_WEBHOOK_URL=slack.webhook()
    # bot:     SLACK_BOT_TOKEN=TOKEN, NIGHTBENCH_SLACK_CHANNEL="#perf", and [slack] api_url = slack.api_url
    slack.fail("429", "503")  # the next two requests
    ...
    slack.messages[0].text
"""

import json
import re
import threading
import time
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl

TOKEN = "xoxb-test-not-a-real-token"
WEBHOOK_SECRET = "NotARealWebhookSecret"
CHANNELS = {"perf": "C0000001", "ops": "C0000002", "kernels": "C0000003", "releases": "C0000004"}


@dataclass
class Received:
    channel: str
    ts: str
    payload: dict

    @property
    def thread(self):
        return self.payload.get("thread_ts")

    @property
    def paragraphs(self):
        return [
            "".join(part["text"] for part in _objects(block) if isinstance(part.get("text"), str))
            for block in self.payload.get("blocks", [])
        ]

    @property
    def text(self):
        """What a reader sees."""
        return "".join(self.paragraphs) or self.payload["text"]

    @property
    def links(self):
        return [part["url"] for part in _objects(self.payload.get("blocks", [])) if part.get("type") == "link"]

    @property
    def mentions(self):
        """Everyone whom it could notify, also if some text were parsed as markup."""
        found = re.findall(r"<[!@#][^>]*>|@(?:here|channel|everyone)", json.dumps(self.payload))
        for part in _objects(self.payload.get("blocks", [])):
            found += [part[key] for key in ("user_id", "usergroup_id", "range") if key in part]
        return found


class SlackServer:
    def __init__(self, pace=0.0):
        """`pace` is the least time between two messages to a channel. A sooner one gets a 429."""
        self.pace = pace
        self.messages, self.files, self.requests, self.violations = [], [], [], []
        self._faults, self._uploads, self._last_post = [], {}, {}
        self._not_before = 0.0
        self._lock = threading.Lock()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.slack = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        self.api_url = f"{self.url}/api/"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def webhook(self, channel="perf"):
        return f"{self.url}/services/T000/{channel}/{WEBHOOK_SECRET}"

    def fail(self, *faults):
        """One for each coming request: None for no fault, "429" or "429 SECONDS", another status, an error's name,
        "drop" (the connection closes and the request is lost) or "drop after" (it closes once the work is done).
        """
        self._faults = list(faults)

    def answer(self, path, headers, body):
        """A status, headers and a body; or None to drop the connection."""
        with self._lock:
            self.requests.append(path)
            if time.monotonic() < self._not_before:
                self.violations.append("a request came before Retry-After was over")
            fault = self._faults.pop(0) if self._faults else None
            if fault == "drop after":
                self._serve(path, headers, body)
            if fault is None:
                return self._serve(path, headers, body)
            if fault.startswith("drop"):
                return None
            if fault.startswith("429"):
                seconds = int(fault[4:] or 1)
                self._not_before = time.monotonic() + seconds
                return 429, {"Retry-After": str(seconds)}, {"ok": False, "error": "ratelimited"}
            return (int(fault), {}, "<html>Server error</html>") if fault.isdigit() else _refusal(path, fault)

    def _serve(self, path, headers, body):
        if path.startswith("/upload/"):
            self._uploads[path.rpartition("/")[2]] = body
            return 200, {}, "OK"
        is_json = "json" in headers.get("Content-Type", "")
        fields = json.loads(body) if is_json else dict(parse_qsl(body.decode()))
        if path.startswith("/services/"):
            channel, secret = path.split("/")[-2:]
            return self._post(path, channel, fields) if secret == WEBHOOK_SECRET else (403, {}, "invalid_token")
        if headers.get("Authorization") != f"Bearer {TOKEN}":
            return _refusal(path, "invalid_auth")
        if path == "/api/chat.postMessage":
            return self._post(path, fields["channel"], fields)
        if path == "/api/files.getUploadURLExternal":
            name = f"F{len(self.requests)}"
            return 200, {}, {"ok": True, "file_id": name, "upload_url": f"{self.url}/upload/{name}"}
        if path == "/api/files.completeUploadExternal":
            if fields["channel_id"] not in CHANNELS.values():  # a name does not do here
                return _refusal(path, "invalid_arguments")
            files = json.loads(fields["files"])
            self.files += [file | fields | {"content": self._uploads[file["id"]]} for file in files]
            return 200, {}, {"ok": True, "files": files}
        return _refusal(path, "unknown_method")

    def _post(self, path, channel, payload):
        name = next((name for name, id_ in CHANNELS.items() if channel in (name, f"#{name}", id_)), None)
        if not name:
            return _refusal(path, "channel_not_found")
        if problem := broken_limit(payload):
            self.violations.append(problem)
            return _refusal(path, "invalid_blocks")
        thread = payload.get("thread_ts")
        if thread and not any((one.channel, one.ts) == (name, thread) for one in self.messages):
            return _refusal(path, "thread_not_found")
        if name in self._last_post and time.monotonic() - self._last_post[name] < self.pace:
            self.violations.append("messages came too fast")
            return 429, {"Retry-After": "1"}, {"ok": False, "error": "ratelimited"}
        self._last_post[name] = time.monotonic()
        ts = f"1700000000.{len(self.requests):06}"
        self.messages.append(Received(name, ts, payload))
        return 200, {}, "ok" if path.startswith("/services/") else {"ok": True, "channel": CHANNELS[name], "ts": ts}


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if answer := self.server.slack.answer(self.path, self.headers, body):
            status, headers, content = answer
            encoded = (content if isinstance(content, str) else json.dumps(content)).encode()
            self.send_response(status)
            for name, value in (headers | {"Content-Length": str(len(encoded))}).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(encoded)

    def log_message(self, *_):
        pass


def _refusal(path, error):
    return (200, {}, {"ok": False, "error": error}) if path.startswith("/api/") else (400, {}, error)


def _objects(value):
    if isinstance(value, dict):
        yield value
    for part in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _objects(part)


def broken_limit(payload):
    blocks = payload.get("blocks", [])
    if not 0 < len(payload.get("text", "")) <= 4000:
        return "the text is empty or over 4,000 characters"
    if len(blocks) > 50:
        return "over 50 blocks"
    # Not documented, but reported by the SDKs' maintainers.
    if len(json.dumps(blocks, ensure_ascii=False)) > 12_000:
        return "the blocks total over 12,000 characters"
    for part in _objects(blocks):
        if part.get("type") == "header" and len(part["text"]["text"].encode("utf-16-le")) > 2 * 150:
            return "a header is over 150 characters"
        if isinstance(part.get("text"), str) and not 0 < len(part["text"]) <= 3000:
            return "a text is empty or over 3,000 characters"
        if part.get("elements") == [] or len(part.get("fields", ())) > 10:
            return "a block has no elements, or over 10 fields"
        if part.get("type") == "link" and not re.match(r"https?://\S{1,3000}$", part["url"]):
            return "a link is not a URL"
    return None
