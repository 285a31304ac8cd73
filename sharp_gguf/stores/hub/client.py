"""One repository on the hub, through `huggingface_hub`'s own session, token and retries."""

import os
import re
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from sharp_gguf.errors import DroppedError, SharpError, StorageError, UsageError
from sharp_gguf.lazy import lazy

_TIMEOUT_SECONDS = 30
_LARGE_BYTES = 256 << 10
_PAUSES_SECONDS = (0.2, 1)
Answer = TypeVar("Answer")
_BUSY = (429, 500, 502, 503, 504)


class FetchedRange(NamedTuple):
    """The answer to a request for some bytes of a file."""

    data: bytes
    file_size_bytes: int


class OfferedFile(NamedTuple):
    """A file that can be downloaded."""

    size_bytes: int
    digest: str
    """Its SHA-256, or git's SHA-1 for a small file that git keeps itself."""
    stream: Callable[[int], Iterable[bytes]]
    """A function that yields its bytes from an offset on."""
    cached: Path | None = None
    """A file in the cache that may be a copy of it. Its hash has not been checked."""


@dataclass(eq=False)
class Repo:
    """One revision of a repository, and what has been learnt of its files."""

    name: str
    revision: str | None
    sizes: dict[str, int | None] = field(default_factory=dict)
    """What is known so far of each path: a file's size, or None for no such file."""

    @lazy
    def files(self) -> dict[str, int]:
        """Ask once for the size of every file, by its path."""
        return _with_retries(self._list)

    def _list(self) -> dict[str, int]:
        with _hub_errors():
            from huggingface_hub import HfApi
            from huggingface_hub.hf_api import RepoFile

            tree = HfApi().list_repo_tree(self.name, recursive=True, revision=self.revision)
            return {entry.path: entry.size for entry in tree if isinstance(entry, RepoFile)}

    def size_of(self, path: str) -> int | None:
        """Return a file's size, or None if there is no such file. It needs no listing."""
        if "files" in vars(self):  # they have been listed already
            return self.files.get(path)
        if path not in self.sizes:
            try:
                self.sizes[path] = self.fetch(path, offset=0, count_bytes=1).file_size_bytes
            except FileNotFoundError:
                self.sizes[path] = None
        return self.sizes[path]

    def fetch(self, path: str, offset: int, count_bytes: int) -> FetchedRange:
        """Return some bytes of a file, and its size. No more is read, whatever the server sends."""
        if count_bytes >= _LARGE_BYTES:
            return _large_part(self, path, offset, count_bytes)
        return _with_retries(partial(self._fetch, path, offset, count_bytes))

    def _fetch(self, path: str, offset: int, count_bytes: int) -> FetchedRange:
        with self._get(path, f"{offset}-{offset + count_bytes - 1}") as reply:
            if reply.status_code == 416:
                return FetchedRange(b"", 0)
            content_range = reply.headers.get("Content-Range", "")
            as_asked = re.fullmatch(rf"bytes {offset}-\d+/(\d+)", content_range)
            if as_asked:
                size_bytes = int(as_asked[1])
            elif offset == 0 and not content_range and "Content-Length" in reply.headers:
                size_bytes = int(reply.headers["Content-Length"])
            else:
                raise StorageError(
                    "the server ignores range requests, so a part of the file cannot be read",
                    advice="Download the file, and give its local path.",
                )
            data = bytearray()
            for chunk in reply.iter_bytes():
                data += chunk
                if len(data) > count_bytes:
                    break
            if len(data) < min(count_bytes, size_bytes - offset):
                raise DroppedError("the hub ended its answer early", advice="Try again.")
            return FetchedRange(bytes(data[:count_bytes]), size_bytes)

    def offer(self, path: str) -> OfferedFile:
        """Ask for a file's size and hash, and look for a copy of it in the cache."""
        with _hub_errors():
            from huggingface_hub import get_hf_file_metadata, hf_hub_url

            url = hf_hub_url(self.name, path, revision=self.revision)
            metadata = get_hf_file_metadata(url, timeout=_TIMEOUT_SECONDS, retry_on_errors=True)
        digest = metadata.etag or ""
        if not re.fullmatch(r"[0-9a-f]{40}|[0-9a-f]{64}", digest):
            cause = "the hub gives no hash for this file, so a download cannot be checked"
            raise StorageError(cause)
        size_bytes = metadata.size or self.size_of(path) or 0
        return OfferedFile(
            size_bytes=size_bytes,
            digest=digest,
            stream=partial(self._stream, path, size_bytes),
            cached=self._in_cache(path, digest, metadata.commit_hash or self.revision),
        )

    def _in_cache(self, path: str, digest: str, revision: str | None) -> Path | None:
        """Return the cache's blob of this hash, or else its file of this path and revision."""
        from huggingface_hub import constants, try_to_load_from_cache

        folder = f"models--{self.name.replace('/', '--')}"
        blob = Path(constants.HF_HUB_CACHE, folder, "blobs", digest)
        if os.path.isfile(blob):
            return blob
        with suppress(ValueError):  # a name that the cache cannot hold
            file = try_to_load_from_cache(self.name, path, revision=revision)
            if isinstance(file, str):
                return Path(file)
        return None

    def _stream(self, path: str, size_bytes: int, offset: int) -> Iterator[bytes]:
        """Yield a file from an offset on. `hf_hub_download` would start again after a stop."""
        with self._get(path, f"{offset}-{size_bytes - 1}") as reply:
            skipped_bytes = 0 if reply.status_code == 206 else offset
            for chunk in reply.iter_bytes():
                yield chunk[skipped_bytes:]
                skipped_bytes = max(skipped_bytes - len(chunk), 0)

    @contextmanager
    def _get(self, path: str, span: str) -> Iterator[Any]:
        """Open the reply to a request for a span of a file, which is given as `FIRST-LAST`."""
        with _hub_errors():
            from huggingface_hub import hf_hub_url
            from huggingface_hub.utils import (
                build_hf_headers,
                hf_raise_for_status,
                http_stream_backoff,
            )

            with http_stream_backoff(
                "GET",
                hf_hub_url(self.name, path, revision=self.revision),
                headers=build_hf_headers()
                | {"Range": f"bytes={span}", "Accept-Encoding": "identity"},
                timeout=_TIMEOUT_SECONDS,
                retry_on_exceptions=(),
                retry_on_status_codes=_BUSY,
            ) as reply:
                if not (reply.status_code == 416 and span.startswith("0-")):  # an empty file
                    hf_raise_for_status(reply)
                yield reply


@lru_cache(maxsize=4)
def _large_part(repo: Repo, path: str, offset: int, count_bytes: int) -> FetchedRange:
    """Fetch a large part only once, since one command may ask for a vocabulary several times."""
    return _with_retries(partial(repo._fetch, path, offset, count_bytes))


def _with_retries(ask: Callable[[], Answer]) -> Answer:
    """Call `ask`, and call it again after a pause if the connection was dropped."""
    for pause_seconds in _PAUSES_SECONDS:
        with suppress(DroppedError):
            return ask()
        time.sleep(pause_seconds)
    return ask()


@contextmanager
def _hub_errors() -> Iterator[None]:
    """Require `huggingface_hub` and a usable token, and turn its errors into ours."""
    try:
        from huggingface_hub import get_token
    except ImportError:
        raise StorageError(
            "hf:// needs the huggingface_hub package",
            advice="Install sharp-gguf with its `hub` extra, or `pip install huggingface_hub` "
            "beside it.",
        ) from None
    try:
        # The HTTP client would put such a token in its error.
        if not re.fullmatch(r"[!-~]*", get_token() or ""):
            advice = "Correct HF_TOKEN, or run `hf auth login` again."
            raise StorageError("the token holds characters that HTTP cannot carry", advice=advice)
        yield
    except SharpError:
        raise
    except Exception as error:  # the HTTP client, and so its errors, differ between versions
        raise _in_our_words(error) from error


def _in_our_words(error: Exception) -> Exception:
    """Return our error for one of `huggingface_hub`'s, or of the HTTP client below it."""
    from huggingface_hub import errors

    if isinstance(error, errors.GatedRepoError):
        advice = "Accept its terms on its page, then run `hf auth login` or set HF_TOKEN."
        return StorageError("the repository is gated", advice=advice)
    if isinstance(error, errors.RepositoryNotFoundError):
        advice = "Check the name. For a private one, run `hf auth login` or set HF_TOKEN."
        return StorageError("repository not found", advice=advice)
    if isinstance(error, errors.RevisionNotFoundError):
        return StorageError("revision not found in that repository")
    if isinstance(error, errors.OfflineModeIsEnabled):
        return StorageError("offline mode is on", advice="Unset HF_HUB_OFFLINE.")
    if isinstance(error, errors.HfHubHTTPError):
        if error.response.status_code == 404:
            return FileNotFoundError("not found on the hub")
        reply = f"{error.response.status_code} {error.response.reason_phrase}"
        advice = "Check the name and your token, or try again later."
        return StorageError(f"the hub answered {reply}", advice=advice)
    if isinstance(error, errors.HFValidationError):
        return UsageError(str(error))
    advice = "Check that this machine is not offline, or give a local file."
    return DroppedError(f"cannot reach the hub: {error}", advice=advice)
