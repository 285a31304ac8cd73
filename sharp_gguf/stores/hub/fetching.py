"""Bringing one file from the hub, or from its cache, whole and with the right hash."""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from sharp_gguf.errors import DroppedError, StorageError
from sharp_gguf.storage import disk
from sharp_gguf.storage.copying import Advance, write_new
from sharp_gguf.storage.plan import Change, stamp_of
from sharp_gguf.storage.read_back import hub_digest
from sharp_gguf.stores.hub.client import OfferedFile

_MOST_TRIES_WITHOUT_PROGRESS = 3
_PAUSE_SECONDS = 1


class FileDownload(NamedTuple):
    """One file to download, and the file that holds what has come of it so far."""

    offer: OfferedFile
    part: Path
    """It is named by the hash, so a newer file is never joined to the start of an older one."""

    def complete(self, nearby: Sequence[Path], advance: Advance) -> None:
        """Make `part` whole, from a copy in `nearby` or in the cache, or else from the hub."""
        held_bytes = self.part.stat().st_size if self.part.exists() else 0
        copies = list(nearby)
        if self.offer.cached:
            copies.append(self.offer.cached)
        is_unfinished = held_bytes < self.offer.size_bytes
        for path in copies:
            if is_unfinished and self.is_in(path, advance):
                disk.discard(self.part)
                write_new(Change(path, stamp_of(path), self.part, "write"), self.part, advance)
                return
        advance(held_bytes)
        self._stream(advance)
        if not self.is_in(self.part, advance):
            self.part.unlink()
            error = StorageError(
                "the download does not have the hash that the hub gives", advice="Try again."
            )
            error.state = "The output was not written, and the download was discarded."
            raise error

    def _stream(self, advance: Advance) -> None:
        """Append the rest of the file, and go on after a dropped connection while bytes come."""
        size_bytes = self.offer.size_bytes
        tries = 0
        with self.part.open("ab") as file:
            while file.tell() < size_bytes:
                offset = file.tell()
                try:
                    for chunk in self.offer.stream(offset):
                        file.write(chunk)
                        advance(len(chunk))
                    if file.tell() < size_bytes:
                        raise DroppedError("the hub ended the download early", advice="Try again.")
                except DroppedError:
                    tries = 1 if file.tell() > offset else tries + 1
                    if tries > _MOST_TRIES_WITHOUT_PROGRESS:
                        raise
                    time.sleep(_PAUSE_SECONDS)
            file.flush()
            disk.sync(file.fileno())

    def is_in(self, path: Path, advance: Advance = lambda _: None) -> bool:
        """Tell by its size and its hash whether `path` holds this very file."""
        if not path.is_file() or path.stat().st_size != self.offer.size_bytes:
            return False
        return hub_digest(path, self.offer.digest, advance) == self.offer.digest
