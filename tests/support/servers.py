"""Small HTTP servers on loopback."""

import hashlib
import json
import re
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import takewhile
from urllib.parse import unquote, urlsplit

from tests.support.files import ollama_model, stored_template


@contextmanager
def serving(answer):
    """`answer(request)` gives a status, headers, and the body in chunks. Yields the address."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            status, headers, chunks = answer(self)
            with suppress(ConnectionError):
                self.send_response(status)
                for name, value in headers.items():
                    self.send_header(name, str(value))
                self.end_headers()
                self.wfile.writelines(chunks)

        do_POST = do_HEAD = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


class Hub:
    """Serves `folder` as `acme/model`, through a redirect as the real hub does."""

    def __init__(self, folder):
        self.folder, self.ranges, self.sent_bytes = folder, True, 0
        self.busy, self.revision = [], "main"
        self.digest, self.cut_at = None, None

    def __call__(self, request):
        path = unquote(urlsplit(request.path).path)
        if self.busy and (status := self.busy.pop(0)):
            return status, {}, []
        path = (
            path.replace(f"/{self.revision}", "/main", 1)
            if self.revision in path
            else path.replace("/main", "/other")
        )
        if "/acme/gated/" in path:
            return 401, {"X-Error-Code": "GatedRepo"}, []
        if path.startswith("/api/models/acme/model/tree/main"):
            files = (file for file in self.folder.rglob("*") if file.is_file())
            return 200, {}, [json.dumps([self._listed(file) for file in files]).encode()]
        if path.startswith("/acme/model/resolve/main/"):
            name = path.removeprefix("/acme/model/resolve/main/")
            if not (self.folder / name).is_file():
                return 404, {"X-Error-Code": "EntryNotFound"}, []
            with (self.folder / name).open("rb") as file:
                digest = hashlib.file_digest(file, "sha256") if request.command == "HEAD" else None
            linked = {
                "X-Linked-Size": (self.folder / name).stat().st_size,
                "X-Repo-Commit": "c" * 40,
            }
            linked |= {"X-Linked-Etag": self.digest or digest.hexdigest()} if digest else {}
            return (
                302,
                {"Location": f"http://localhost:{request.server.server_port}/cdn/{name}", **linked},
                [],
            )
        if path.startswith("/cdn/") and request.command == "HEAD":
            return 404, {}, []
        if path.startswith("/cdn/"):
            return self._file(self.folder / path.removeprefix("/cdn/"), request.headers["Range"])
        return 401, {"X-Error-Code": "RepoNotFound"}, []

    def _listed(self, file):
        name = file.relative_to(self.folder).as_posix()
        return {"type": "file", "path": name, "size": file.stat().st_size, "oid": "0"}

    def _file(self, file, asked):
        size = file.stat().st_size
        if not self.ranges:
            return 200, {"Content-Length": size}, self._chunks(file, 0, size)
        start, last = map(int, re.findall(r"\d+", asked))
        end = min(last + 1, size)
        headers = {"Content-Range": f"bytes {start}-{end - 1}/{size}"}
        return 206, headers | {"Content-Length": end - start}, self._chunks(file, start, end)

    def _chunks(self, file, start, end):
        end = min(end, self.cut_at or end)
        with file.open("rb") as stream:
            stream.seek(start)
            while chunk := stream.read(max(min(1 << 16, end - stream.tell()), 0)):
                self.sent_bytes += len(chunk)
                yield chunk


class NewOllama:
    """Stands in for Ollama 0.30 and later, as its source says that it behaves.

    It runs the embedded template, unless the architecture has a renderer, or the template is so
    near one in `known` that `create` attaches a Go template. With a `store`, it keeps models there.
    """

    def __init__(self, folder, render, store=None):
        self.folder, self.render, self.store, self.models = folder, render, store, {}
        self.version, self.known, self.uploads, self.full, self.forbids = "0.33.0", [], 0, False, ""

    def __call__(self, request):
        status, fields = self._answer(request)
        return status, {}, [] if request.command == "HEAD" else [json.dumps(fields).encode()]

    def _answer(self, request):
        if self.forbids:
            return 403, {"error": self.forbids}
        if request.path == "/api/version":
            return 200, {"version": self.version}
        if request.path.startswith("/api/blobs/"):
            blob = self.folder / request.path.rpartition(":")[2]
            if request.command == "HEAD":
                return 200 if blob.exists() else 404, {}
            if self.full:
                return 500, {"error": "write blobs/sha256-0: no space left on device"}
            assert hashlib.sha256(request.body).hexdigest() == blob.name
            self.uploads += 1
            blob.write_bytes(request.body)
            return 201, {}
        body = json.loads(request.body)
        if request.path == "/api/create":
            self.models[body["model"]] = body
        if body["model"] not in self.models:
            return 404, {"error": "not found"}
        blob = self.folder / self.models[body["model"]]["files"]["model.gguf"].partition(":")[2]
        if request.path == "/api/create" and self.store:
            ollama_model(
                self.store, f"library/{body['model'].replace(':', '/')}", blob.read_bytes()
            )
        template = stored_template(blob).decode()
        is_hidden = any(_is_near(template, one) for one in self.known)
        if request.path == "/api/show":
            return 200, {"template": "{{ range .Messages }}{{ end }}" if is_hidden else template}
        has_renderer = re.search(
            rb"general\.architecture.{12}(gemma4|laguna|nemotron_h)", blob.read_bytes(), re.S
        )
        prompt = "its own" if is_hidden or has_renderer else self.render(blob, body.get("messages"))
        return 200, {"_debug_info": {"rendered_template": prompt}}


def _is_near(one, other):
    """Within 100 edits, for texts that differ in one stretch."""
    pairs = (zip(one[::step], other[::step], strict=False) for step in (1, -1))
    same = sum(1 for each in pairs for _ in takewhile(lambda pair: pair[0] == pair[1], each))
    return max(len(one), len(other)) - same < 100
