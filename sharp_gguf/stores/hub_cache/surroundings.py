"""What a cache knows of a model besides its files: our records, and its earlier downloads."""

import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from sharp_gguf.decoding import parse_json
from sharp_gguf.errors import SharpError
from sharp_gguf.families.known import identity_of
from sharp_gguf.models.base import DEFAULT, LostTemplates, Model, Surroundings
from sharp_gguf.models.locations import on_disk, read_small
from sharp_gguf.models.opening import read_model
from sharp_gguf.storage import undo
from sharp_gguf.storage.undo import Record, Slots
from sharp_gguf.stores.hub_cache.data_folder import template_file_for
from sharp_gguf.stores.hub_cache.file_records import (
    file_records,
    is_for_a_whole_file,
    template_in_files,
)
from sharp_gguf.stores.hub_cache.layout import (
    OLD_BLOB,
    SnapshotPath,
    blob_of,
    cached_at,
    recorded_files,
)


def fingerprint_of(model: Model) -> str:
    """Hash a model, so that a template file in another folder can be tied to it."""
    return f"{model.binding().digest} {model.weights_digest()}"


def open_cached(cached: SnapshotPath) -> Model:
    """Open the model at this path of a snapshot."""
    return read_model(cached.path, SnapshotSurroundings(cached))


class CacheSurroundings(Surroundings):
    """A model in any cache, for which `fix` may have written a template file."""

    changes_in_place = False

    def template_file(self, model: Model) -> bytes | None:
        """Return the file's template, unless it is for another download, or a relink followed."""
        file = template_file_for(on_disk(model.location))
        if not file.is_file():
            return None
        record = undo.load(undo.record_for(file))
        if record and record.weights != fingerprint_of(model):
            return None
        if identity_of(model).is_our_work:
            changed_at = [path.stat().st_mtime_ns for path in self._records(model) if path.exists()]
            if max(changed_at, default=0) > file.stat().st_mtime_ns:
                return None
        return read_small(file)

    def _records(self, model: Model) -> list[Path]:
        """Return the paths of the undo records, whose times tell when the model was changed."""
        return [model.record_path]


class SnapshotSurroundings(CacheSurroundings):
    """A model in a snapshot, of which only the files that its repository has are loaded by name."""

    takes_new_files = False

    def __init__(self, cached: SnapshotPath) -> None:
        self._cached = cached
        self.name = cached.name

    def _of(self, model: Model) -> SnapshotPath:
        """Return where the model is. A split set is opened by any shard, and known by its first."""
        return cached_at(on_disk(model.location)) or self._cached

    def _records(self, model: Model) -> list[Path]:
        return [model.record_path, *(file.record_path for file in file_records(self._of(model)))]

    def record_path(self, model: Model) -> Path:
        """Return the record's path in the repository's `.sharp`."""
        return self._of(model).record_path

    def restore_discards_edits(self, model: Model) -> bool:
        """Tell whether the model is read from a blob that release 0.4.0 made."""
        links = (path for path in model.files() if isinstance(path, Path) and path.is_symlink())
        return any(OLD_BLOB in blob_of(link).name for link in links)

    def replaced_templates(self, model: Model) -> Iterator[LostTemplates]:
        """Yield what its records say that we wrote, and what other snapshots hold."""
        cached = self._of(model)
        if not cached.has_records:
            return
        # A record of release 0.4.0 has no hash of the weights, but its commit vouches for them.
        old = undo.load(cached.record_by_commit) if cached.has_old_record else None
        if old:
            written = model.templates_by_name(old.after)
            yield LostTemplates(written, fits=model.held(old.original) == old.original)
        records = file_records(cached)
        if records:
            weights = model.weights_digest()
            our_files = [record.after for record in records.values() if record.weights == weights]
            fits = all(
                read_small(file.path) in record.original.values()
                for file, record in records.items()
            )
            template = template_in_files(our_files)
            if template:
                yield LostTemplates({DEFAULT: template}, fits)
        for other in cached.in_each_snapshot()[1:]:
            with suppress(SharpError):
                earlier = open_cached(other)
                is_ours = identity_of(earlier).is_our_work
                if is_ours and _is_the_same_model(earlier, model):
                    yield LostTemplates(earlier.templates)

    def replaced_settings(self, model: Model) -> Slots:
        """Return what we set in a folder's JSON files, where a download has taken that back."""
        cached = self._of(model)
        if model.form != "folder" or not cached.has_records:
            return {}
        is_ours = identity_of(model).is_our_work
        lost: dict[str, bytes | None] = {}
        for path in recorded_files(cached.repository):
            record = undo.load(path)
            if not (record and is_for_a_whole_file(record)):
                continue
            if is_ours or record.weights == model.weights_digest():
                lost |= _settings_lost(record, cached.path)
        return lost


def _is_the_same_model(model: Model, other: Model) -> bool:
    """Tell whether two downloads have the same weights and the same vocabulary."""
    has_same_weights = model.weights_digest() == other.weights_digest()
    return has_same_weights and model.vocabulary().by_id == other.vocabulary().by_id


def _settings_lost(record: Record, folder: Path) -> Slots:
    """Compare what we changed in one JSON file with the folder's present file of that name."""
    (name,) = record.original
    if not (name.endswith(".json") and (folder / name).is_file()):
        return {}
    original = _keys_in(record.original[name])
    present = _keys_in(read_small(folder / name))
    return {
        f"{undo.KEY}{name.removesuffix('.json')}.{key}": json.dumps(written).encode()
        for key, written in _keys_in(record.after[name]).items()
        if key != "chat_template" and _is_taken_back(original.get(key), written, present.get(key))
    }


def _keys_in(data: bytes | None) -> dict[str, Any]:
    """Parse a JSON file. One that is absent, or holds no object, has no keys."""
    document = parse_json(data) if data else None
    return document if isinstance(document, dict) else {}


def _is_taken_back(original: Any, written: Any, present: Any) -> bool:
    """Tell whether a download has undone a value that we wrote.

    A value that is neither the original nor ours counts as the publisher's own correction, unless
    it is a list that lacks an entry which we added.
    """
    if written in (original, present):
        return False
    if isinstance(written, list):
        added = [entry for entry in written if entry not in _as_list(original)]
        if any(entry not in _as_list(present) for entry in added):
            return True
    return bool(present == original)


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
