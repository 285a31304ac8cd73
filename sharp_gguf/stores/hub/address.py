"""`hf://owner/repo`: a read-only path whose files are read by range."""

import os
import re
from dataclasses import dataclass, replace
from typing import Literal, Self
from urllib.parse import parse_qs, unquote, urlsplit

from sharp_gguf.container.shards import with_quant
from sharp_gguf.errors import StorageError, UsageError
from sharp_gguf.models.locations import Remote
from sharp_gguf.phrases import shell_word
from sharp_gguf.stores.hub.client import Repo

_REPO = r"(?P<repo>[\w.-]+/[\w.-]+)"
_REVISION = r"(?P<revision>refs/pr/\d+|refs/convert/[\w.-]+|[^/:]+)"
_ENDING = r"(?::(?P<quant>[\w.-]+)|/(?P<path>.*?))?/*"
_ADDRESS = re.compile(rf"hf://(?:models/(?=[^/]+/[^/]))?{_REPO}(?:@{_REVISION})?{_ENDING}")
_PAGE = re.compile(rf"/{_REPO}(?:/(?:blob|resolve|tree|raw)/{_REVISION})?{_ENDING}")
_PROJECTOR = re.compile(r"(?i)mmproj[^/]*\.gguf$")


def parse(address: str) -> "HubPath":
    """Read an `hf://` address, or the address of a repository's or a file's web page."""
    file_in_query = ""
    if address.startswith("hf://"):
        match = _ADDRESS.fullmatch(address)
    else:
        parts = urlsplit(address if "://" in address else f"https://{address}")
        match = _PAGE.fullmatch(unquote(parts.path))
        file_in_query = parse_qs(parts.query).get("show_file_info", [""])[0]
    if not match:
        raise UsageError("is not of the form hf://owner/repo[:QUANT or /file]", path=address)
    revision = match["revision"] and unquote(match["revision"])
    return HubPath(Repo(match["repo"], revision), match["path"] or file_in_query, match["quant"])


class HubFile:
    """The part of a binary file's interface that our readers use. Each read is one request."""

    def __init__(self, repo: Repo, path: str, size_bytes: int) -> None:
        self._repo = repo
        self._path = path
        self._size_bytes = size_bytes
        self._offset = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        pass

    def seek(self, offset: int, whence: int = os.SEEK_SET, /) -> int:
        """Go to an offset from the start or from the end, without a request."""
        self._offset = offset + (self._size_bytes if whence == os.SEEK_END else 0)
        return self._offset

    def read(self, count_bytes: int, /) -> bytes:
        """Fetch up to that many bytes, in one ranged request."""
        count_bytes = min(count_bytes, self._size_bytes - self._offset)
        if count_bytes <= 0:
            return b""
        data = self._repo.fetch(self._path, self._offset, count_bytes).data
        self._offset += len(data)
        return data


@dataclass(frozen=True)
class HubPath(Remote):
    """A file or a folder in one revision of a repository."""

    repo: Repo
    path: str
    quant: str | None = None
    """A quant's name, which stands for a file until the path is resolved."""

    def __str__(self) -> str:
        revision = f"@{self.repo.revision}" if self.repo.revision else ""
        ending = f":{self.quant}" if self.quant else f"/{self.path}"
        return f"hf://{self.repo.name}{revision}{ending}".rstrip("/")

    def resolve(self) -> Self:
        """Return the file that a quant's name stands for, or else the path itself."""
        return self.only_model() if self.quant else self

    def as_model(self) -> Self:
        """Return the one model that the address stands for, where only one will do."""
        return self.only_model() if self.quant or self.is_dir() else self

    def projector(self) -> str | None:
        """Return the path of the repository's projector, which a model needs to see images."""
        return min(filter(_PROJECTOR.search, self.repo.files), key=len, default=None)

    def only_model(self) -> Self:
        """Return the GGUF below it that has the quant's name, as `llama-server -hf` picks it."""
        below = [path for path in self.repo.files if path.startswith(f"{self.path}/".lstrip("/"))]
        models = with_quant(below, None)
        matches = with_quant(below, self.quant)
        if len(matches) == 1:
            return replace(self, path=matches[0], quant=None)
        choices = [shell_word(HubPath(self.repo, path)) for path in matches or models]
        if not choices:
            advice = "For a model folder: `hf download OWNER/REPO --local-dir DIR`, then patch DIR."
            raise StorageError("holds no GGUF model", path=self, advice=advice)
        cause = f"{len(matches)} files match" if matches else "no file has that quant in its name"
        raise StorageError(cause, path=self, advice="\n".join(["Name one of these:", *choices]))

    def __truediv__(self, name: str) -> Self:
        return replace(self, path=f"{self.path}/{name}".lstrip("/"))

    @property
    def name(self) -> str:
        """The last part of its path, which is empty for the repository itself."""
        return self.path.rpartition("/")[2]

    @property
    def parent(self) -> Self:
        """The folder that it is in. The repository is its own parent."""
        return replace(self, path=self.path.rpartition("/")[0])

    def is_file(self) -> bool:
        """Ask the hub whether it has this file, unless that is known already."""
        return bool(self.path) and self.repo.size_of(self.path) is not None

    def is_dir(self) -> bool:
        """Tell whether any of the repository's files lies below it."""
        return not self.is_file() and bool(self.iterdir())

    def iterdir(self) -> list[Self]:
        """Return the files and folders directly below it, in no order."""
        prefix = f"{self.path}/".lstrip("/")
        below = (path.removeprefix(prefix) for path in self.repo.files if path.startswith(prefix))
        return [self / name for name in {path.partition("/")[0] for path in below}]

    def open(self, _mode: Literal["rb"]) -> HubFile:
        """Open it for ranged reads. Nothing of it is downloaded yet."""
        size_bytes = self.repo.size_of(self.path)
        if size_bytes is None:
            raise FileNotFoundError("no such file in that repository")
        return HubFile(self.repo, self.path, size_bytes)
