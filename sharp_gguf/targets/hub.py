"""`hf://owner/repo[@revision][/path]`: a read-only path whose files are read by range."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, Self
from urllib.parse import unquote

from sharp_gguf.errors import SharpError, StorageError, UsageError

_ADDRESS = re.compile(
    r"hf://(?:models/(?=[^/]+/[^/]))?([\w.-]+/[\w.-]+)"
    r"(?:@(refs/pr/\d+|refs/convert/[\w.-]+|[^/]+))?(?:/(.*?))?/*"
)
_TIMEOUT_SECONDS = 30
_BUSY = (429, 500, 502, 503, 504)


@dataclass
class _Repo:
    name: str
    revision: str | None
    sizes: dict[str, int | None] = field(default_factory=dict)
    """What is known so far of each path: a file's size, or None for no such file."""

    @cached_property
    def files(self) -> dict[str, int]:
        with _hub_errors():
            from huggingface_hub import HfApi
            from huggingface_hub.hf_api import RepoFile

            tree = HfApi().list_repo_tree(self.name, recursive=True, revision=self.revision)
            return {entry.path: entry.size for entry in tree if isinstance(entry, RepoFile)}

    def size_of(self, path: str) -> int | None:
        if "files" in vars(self):
            return self.files.get(path)
        if path not in self.sizes:
            try:
                self.sizes[path] = self.fetch(path, 0, 1)[1]
            except FileNotFoundError:
                self.sizes[path] = None
        return self.sizes[path]

    def fetch(self, path: str, offset: int, count_bytes: int) -> tuple[bytes, int]:
        """Some bytes of a file, and its size. No more is read, whatever the server sends."""
        with _hub_errors():
            from huggingface_hub import hf_hub_url
            from huggingface_hub.utils import (
                build_hf_headers,
                hf_raise_for_status,
                http_stream_backoff,
            )

            url = hf_hub_url(self.name, path, revision=self.revision)
            wanted = f"bytes={offset}-{offset + count_bytes - 1}"
            headers = build_hf_headers() | {"Range": wanted, "Accept-Encoding": "identity"}
            with http_stream_backoff(
                "GET",
                url,
                headers=headers,
                timeout=_TIMEOUT_SECONDS,
                retry_on_exceptions=(),
                retry_on_status_codes=_BUSY,
            ) as reply:
                if reply.status_code == 416 and offset == 0:
                    return b"", 0
                hf_raise_for_status(reply)
                given = reply.headers.get("Content-Range", "")
                if sent := re.fullmatch(rf"bytes {offset}-\d+/(\d+)", given):
                    size_bytes = int(sent[1])
                elif offset == 0 and not given and "Content-Length" in reply.headers:
                    size_bytes = int(reply.headers["Content-Length"])
                else:
                    raise StorageError(
                        "the server ignores range requests, so the header cannot be read alone",
                        advice="Download the file, and give its local path.",
                    )
                data = bytearray()
                for chunk in reply.iter_bytes():
                    data += chunk
                    if len(data) > count_bytes:
                        break
                return bytes(data[:count_bytes]), size_bytes


class HubFile:
    """The part of a binary file's interface that our readers use. Each read is one request."""

    def __init__(self, repo: _Repo, path: str, size_bytes: int) -> None:
        self._repo, self._path, self._size_bytes, self._offset = repo, path, size_bytes, 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        pass

    def seek(self, offset: int, whence: int = os.SEEK_SET, /) -> int:
        self._offset = offset + (self._size_bytes if whence == os.SEEK_END else 0)
        return self._offset

    def read(self, count_bytes: int, /) -> bytes:
        count_bytes = min(count_bytes, self._size_bytes - self._offset)
        if count_bytes <= 0:
            return b""
        data = self._repo.fetch(self._path, self._offset, count_bytes)[0]
        self._offset += len(data)
        return data


@dataclass(frozen=True)
class HubPath:
    """The part of `pathlib.Path`'s interface that our readers use."""

    repo: _Repo
    path: str

    @classmethod
    def parse(cls, address: str) -> Self:
        found = _ADDRESS.fullmatch(address)
        if not found:
            raise UsageError("is not of the form hf://owner/repo[/file]", path=address)
        return cls(_Repo(found[1], found[2] and unquote(found[2])), found[3] or "")

    def __str__(self) -> str:
        revision = f"@{self.repo.revision}" if self.repo.revision else ""
        return f"hf://{self.repo.name}{revision}/{self.path}".rstrip("/")

    def __truediv__(self, name: str) -> Self:
        return replace(self, path=f"{self.path}/{name}".lstrip("/"))

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def parent(self) -> Self:
        return replace(self, path=self.path.rpartition("/")[0])

    def is_file(self) -> bool:
        return bool(self.path) and self.repo.size_of(self.path) is not None

    def is_dir(self) -> bool:
        return not self.is_file() and bool(self.iterdir())

    def iterdir(self) -> list[Self]:
        prefix = f"{self.path}/".lstrip("/")
        below = (path.removeprefix(prefix) for path in self.repo.files if path.startswith(prefix))
        return [self / name for name in {path.partition("/")[0] for path in below}]

    def open(self, _mode: Literal["rb"]) -> HubFile:
        size_bytes = self.repo.size_of(self.path)
        if size_bytes is None:
            raise FileNotFoundError("no such file in that repository")
        return HubFile(self.repo, self.path, size_bytes)


@contextmanager
def _hub_errors() -> Iterator[None]:
    try:
        from huggingface_hub import errors
    except ImportError:
        raise StorageError(
            "hf:// needs the huggingface_hub package",
            advice="Install sharp-gguf with its `hub` extra, or `pip install huggingface_hub` "
            "beside it.",
        ) from None
    try:
        yield
    except SharpError:
        raise
    except errors.GatedRepoError as error:
        advice = "Accept its terms on its page, then run `hf auth login` or set HF_TOKEN."
        raise StorageError("the repository is gated", advice=advice) from error
    except errors.RepositoryNotFoundError as error:
        advice = "Check the name. For a private one, run `hf auth login` or set HF_TOKEN."
        raise StorageError("repository not found", advice=advice) from error
    except errors.RevisionNotFoundError as error:
        raise StorageError("revision not found in that repository") from error
    except errors.OfflineModeIsEnabled as error:
        raise StorageError("offline mode is on", advice="Unset HF_HUB_OFFLINE.") from error
    except errors.HfHubHTTPError as error:
        if error.response.status_code == 404:
            raise FileNotFoundError("not found on the hub") from error
        reply = f"{error.response.status_code} {error.response.reason_phrase}"
        advice = "Check the name and your token, or try again later."
        raise StorageError(f"the hub answered {reply}", advice=advice) from error
    except errors.HFValidationError as error:
        raise UsageError(str(error)) from error
    except Exception as error:  # the HTTP client, and so its errors, differ between versions
        advice = "Check that this machine is not offline, or give a local file."
        raise StorageError(f"cannot reach the hub: {error}", advice=advice) from error
