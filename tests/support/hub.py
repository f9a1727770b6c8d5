"""A small server on the loopback interface that speaks the hub's protocol, and fails on demand."""

import hashlib
import json
import threading
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

from huggingface_hub import constants

COMMIT = "0123456789abcdef0123456789abcdef01234567"
DROP = 0
"""In place of a status: close the connection without an answer."""


@dataclass
class Fault:
    """The answer to the next `times` requests whose "METHOD path" holds `where`."""

    where: str
    status: int
    headers: dict = field(default_factory=dict)
    times: float = float("inf")


class Handler(BaseHTTPRequestHandler):
    """Serves ROOT/owner/name/FILE as the repository owner/name. The refusals are those that the client tells apart."""

    def do_GET(self):
        server, path = self.server, unquote(urlsplit(self.path).path)
        server.asked.append(request := f"{self.command} {path}")
        for fault in server.faults:
            if fault.where in request and fault.times > 0:
                fault.times -= 1
                return self.answer(fault.status, fault.headers) if fault.status != DROP else None
        parts = path.strip("/").split("/")
        is_api = parts[0] == "api"
        name, (revision, *rest) = (parts[2:4], parts[5:] or ["main"]) if is_api else (parts[:2], parts[3:] or [""])
        repository = server.root.joinpath(*name)
        if len(name) < 2 or not repository.is_dir():
            return self.answer(404, {"X-Error-Code": "RepoNotFound"})
        if revision not in ("main", "v1", server.commit):
            return self.answer(404, {"X-Error-Code": "RevisionNotFound"})
        file, headers = repository.joinpath(*rest), {"X-Repo-Commit": server.commit}
        if not is_api and not file.is_file():
            return self.answer(404, headers | {"X-Error-Code": "EntryNotFound"})
        body = json.dumps(self.describe(repository, parts)).encode() if is_api else file.read_bytes()
        if self.command == "GET" and not is_api:
            server.sent.append(file.relative_to(server.root).as_posix())
        return self.answer(200, headers | {"ETag": hashlib.sha1(body).hexdigest()}, body)

    do_HEAD = do_GET

    def answer(self, status, headers, body=b""):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body[: self.server.cut_at])

    def describe(self, repository, parts):
        paths = [path for path in repository.rglob("*") if path.is_file()]
        files = {path.relative_to(repository).as_posix(): path.read_bytes() for path in paths}
        if "tree" in parts:
            return [
                {"type": "file", "path": name, "size": len(data), "oid": hashlib.sha1(data).hexdigest()}
                for name, data in files.items()
            ]
        siblings = [{"rfilename": name, "size": len(data)} for name, data in files.items()]
        return {"id": "/".join(parts[2:4]), "sha": self.server.commit, "siblings": siblings} | self.server.details

    def log_message(self, *_):
        pass


@contextmanager
def serve_hub(folder, monkeypatch):
    """The server, with both caches moved into `folder`, and the hub's client pointed at it here and in subprocesses."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.root, server.commit, server.cut_at = folder / "served", COMMIT, None
        server.asked, server.sent, server.faults = [], [], []
        server.details = {}  # more that the API says of each repository
        server.url = url = f"http://127.0.0.1:{server.server_port}"
        home, cache = folder / "hub", str(folder / "hub/hub")
        variables = {"XDG_CACHE_HOME": folder / "cache", "HF_HOME": home, "HF_HUB_CACHE": cache, "HF_ENDPOINT": url}
        for name, value in (variables | {"no_proxy": "127.0.0.1"}).items():
            monkeypatch.setenv(name, str(value))
        for name in ("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN", "HF_HUB_OFFLINE", "HF_HUB_DISABLE_PROGRESS_BARS"):
            monkeypatch.delenv(name, raising=False)
        settings = {  # The client read these from the environment when it was imported.
            "ENDPOINT": url,
            "HUGGINGFACE_CO_URL_TEMPLATE": url + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": cache,
            "HF_TOKEN_PATH": str(home / "token"),
            "HF_HUB_OFFLINE": False,
        }
        for name, value in settings.items():
            monkeypatch.setattr(constants, name, value)
        server.go_offline = lambda: monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield server
        finally:
            server.shutdown()
