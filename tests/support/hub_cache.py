"""A hub on loopback, from which the real clients fill a cache."""

import base64
import hashlib
import json
import os
import re
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from urllib.parse import unquote, urlsplit

from tests.support.programs import llama_server

_ROUTE = re.compile(
    r"(?:/api/models)?/([^/]+/[^/]+)(?:/(refs|tree|revision|resolve)(?:/([^/]+)/?(.*))?)?"
)


class Repositories:
    """It serves each `owner/repo` below `folder`. Any change to the files is a new commit."""

    def __init__(self, folder):
        self.folder, self.downloads = folder, []

    def __call__(self, request):
        name, what, _, inner = _ROUTE.fullmatch(unquote(urlsplit(request.path).path)).groups()
        root = self.folder / name
        files = {
            path.relative_to(root).as_posix(): path for path in root.rglob("*") if path.is_file()
        }
        digests = {inside: _digest(path, path.stat().st_mtime_ns) for inside, path in files.items()}
        commit = hashlib.sha1(json.dumps(digests, sort_keys=True).encode()).hexdigest()
        if what == "resolve" and inner not in files:
            return (
                404,
                {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit, "Content-Length": 0},
                [],
            )
        if what == "resolve":
            headers = {
                "X-Repo-Commit": commit,
                "ETag": f'"{digests[inner]}"',
                "Content-Length": files[inner].stat().st_size,
            }
            if request.command == "HEAD":
                return 200, headers, []
            self.downloads.append(inner)
            return 200, headers, _chunks(files[inner])
        answer = {"id": name, "sha": commit, "siblings": [{"rfilename": path} for path in files]}
        if what == "refs":
            answer = {
                "branches": [{"name": "main", "ref": "refs/heads/main", "targetCommit": commit}]
            }
        elif what == "tree":
            sizes = {
                path: {"oid": digests[path], "size": files[path].stat().st_size} for path in files
            }
            answer = [
                {"type": "file", "path": path, **size, "lfs": {**size, "pointerSize": 1}}
                for path, size in sizes.items()
            ]
        body = json.dumps(answer).encode()
        return 200, {"Content-Length": len(body)}, [body]

    def publish(self, name):
        """The path at which a file is to be written."""
        (path := self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        return path

    def download(self, name, **options):
        """As `hf download` does. It gives the snapshot."""
        from huggingface_hub import snapshot_download

        return Path(
            snapshot_download(
                name,
                cache_dir=cache(),
                endpoint=os.environ["HF_ENDPOINT"],
                max_workers=1,
                **options,
            )
        )


@lru_cache
def _digest(path, _changed_at):
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _chunks(path):
    with path.open("rb") as file:
        while chunk := file.read(1 << 20):
            yield chunk


def cache():
    return Path.home() / ".cache/huggingface/hub"


def tree(folder):
    """Every folder, link and file, as it is."""
    return {
        path.relative_to(folder).as_posix(): os.readlink(path)
        if path.is_symlink()
        else path.is_file() and hashlib.sha256(path.read_bytes()).hexdigest()
        for path in folder.rglob("*")
    }


def unpacked(release, state, folder):
    """Lay out a frozen sample of a cache, as a release left it."""
    sample = json.loads(
        (Path(__file__).parents[1] / "storage/data" / f"cache-{release}.json").read_bytes()
    )
    for name, held in sample[state].items():
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        if "link" in held:
            path.symlink_to(held["link"])
        else:
            path.write_bytes(base64.b64decode(held["base64"]))
    return tree(folder)


@contextmanager
def by_name(*words):
    """`llama-server` with no file named: with `-hf`, or as a router."""
    with llama_server(Path.cwd() / "log", *words, router=True, variables={}) as server:
        yield server
