"""Bringing one file from the hub, or from its cache, whole and with the right hash."""

import hashlib
import os
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from sharp_gguf.errors import StorageError
from sharp_gguf.storage import disk
from sharp_gguf.storage.copying import CHUNK_BYTES, Advance, write_new
from sharp_gguf.storage.plan import Change, stamp_of
from sharp_gguf.targets.hub import HubPath
from sharp_gguf.targets.hub_repo import DroppedError, Published
from sharp_gguf.targets.locations import Location

_FRUITLESS_TRIES, _PAUSE_SECONDS = 3, 1


@dataclass(frozen=True)
class Download:
    source: HubPath
    published: Published
    part: Path
    """Named by the hash, so that a newer file is never joined to the start of an older one."""

    @classmethod
    def of(cls, source: Location, folder: Path) -> Self:
        assert isinstance(source, HubPath)
        published = source.repo.published(source.path)
        return cls(source, published, folder / f"{published.digest}.part")

    @property
    def missing_bytes(self) -> int:
        return self.published.size_bytes - (self.part.stat().st_size if self.part.exists() else 0)

    def complete(self, advance: Advance) -> None:
        """`advance` is told of each byte twice: as it comes, and as it is hashed."""
        if self.missing_bytes and self._from_cache(advance):
            return
        advance(self.published.size_bytes - self.missing_bytes)
        self._from_hub(advance)
        if not self._has_the_hash(self.part, advance):
            self.part.unlink()
            error = StorageError(
                "the download does not have the hash that the hub gives", advice="Try again."
            )
            error.state = "The output was not written, and the download was discarded."
            raise error

    def _from_cache(self, advance: Advance) -> bool:
        cached = self.source.repo.cached(self.source.path, self.published)
        if cached is None or not self._has_the_hash(path := Path(cached), advance):
            return False
        disk.discard(self.part)
        write_new(Change(path, stamp_of(path), self.part, "write"), self.part, advance)
        return True

    def _from_hub(self, advance: Advance) -> None:
        size_bytes, tries = self.published.size_bytes, 0
        with self.part.open("ab") as file:
            while (offset := file.tell()) < size_bytes:
                try:
                    for chunk in self.source.repo.stream(self.source.path, offset, size_bytes):
                        file.write(chunk)
                        advance(len(chunk))
                    if file.tell() < size_bytes:
                        raise DroppedError("the hub ended the download early", advice="Try again.")
                except DroppedError:
                    tries = 1 if file.tell() > offset else tries + 1
                    if tries > _FRUITLESS_TRIES:
                        raise
                    time.sleep(_PAUSE_SECONDS)
            file.flush()
            disk.sync(file.fileno())

    def _has_the_hash(self, path: Path, advance: Advance) -> bool:
        by_git = len(self.published.digest) == 40
        digest = hashlib.sha1(b"blob %d\0" % os.path.getsize(path)) if by_git else hashlib.sha256()
        with path.open("rb") as file:
            while chunk := file.read(CHUNK_BYTES):
                digest.update(chunk)
                advance(len(chunk))
        return digest.hexdigest() == self.published.digest
