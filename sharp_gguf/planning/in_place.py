"""Planning a change to the model itself, with the undo record that goes with it."""

import hashlib
import os
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from sharp_gguf.container.splices import read_span
from sharp_gguf.models.base import Guard, Model
from sharp_gguf.models.locations import on_disk
from sharp_gguf.storage import undo
from sharp_gguf.storage.plan import Plan, RecordChange
from sharp_gguf.storage.undo import Record, Slots, Split


def plan_in_place(model: Model, slots: Slots, guard: Guard | None) -> tuple[Plan, list[str]]:
    """Return the plan that gives the model's own files these slots, and its warnings."""
    changes = tuple(model.changes(slots, guard=guard))
    record, warnings = next_record(model, slots, model.record_path)
    return Plan(model.subject, changes, in_place=True, record=record), warnings


def next_record(model: Model, slots: Slots, path: Path) -> tuple[RecordChange | None, list[str]]:
    """Return what becomes of the undo record at `path` if the model gets `slots`, and warnings."""
    if slots == model.held(slots):
        return None, []
    history = history_of(model, path)
    earlier = history.record
    recorded_names = list(earlier.original) if earlier else []
    held = model.held([*recorded_names, *slots])
    new = new_record(model, held, {**held, **slots})
    if earlier:
        # The first original stays, and so does the mark of an edit that a restore would discard.
        binding = undo.EDITED if earlier.binding == undo.EDITED else new.binding
        new = replace(
            earlier,
            binding=binding,
            original={**held, **earlier.original},
            before=held,
            after=new.after,
            order=earlier.order or new.order,
            weights=new.weights,
        )
    return history.replaced_by(new), history.warnings


def new_record(model: Model, held: Slots, after: Slots) -> Record:
    """Return the record of a model's first change, from `held` to `after`."""
    binding = model.binding(held)
    return Record(
        binding=binding.digest,
        gap=binding.gap,
        original=held,
        before=held,
        after=after,
        order=model.key_order() if undo.settings_in(held) else (),
        weights=model.weights_digest(),
    )


class History(NamedTuple):
    """A model's undo record, compared with what the model holds now."""

    path: Path
    data: bytes | None = None
    """The bytes of the record's file, or None if there is none."""
    record: Record | None = None
    """The record, brought up to date. Someone's edit of a slot counts as its original."""
    why_kept: str | None = None
    """Why the old record must be kept aside, if it holds an original that `record` lacks."""

    def replaced_by(self, new: Record | None) -> RecordChange:
        """Return the change that puts `new` in its place, and keeps it aside if it is needed."""
        if self.data is None:
            return RecordChange(self.path, old=None, new=new)
        aside = undo.aside_for(self.path, self.data) if self.why_kept else None
        return RecordChange(self.path, old=undo.fingerprint(self.data), new=new, set_aside=aside)

    @property
    def warnings(self) -> list[str]:
        """What to tell the user if the old record is kept aside."""
        aside = self.replaced_by(None).set_aside
        if aside is None:
            return []
        return [f"the undo record beside the model {self.why_kept}: it is kept as {aside.name}"]


def history_of(model: Model, path: Path | None = None) -> History:
    """Read the model's undo record, or the one at `path`, and compare it with the model."""
    path = path or model.record_path
    data = undo.read_record(path)
    if data is None:
        return History(path)
    recorded = undo.decode(data, path)
    record = relocated(recorded, model)
    held = model.held(record.original)
    binding = model.binding(record.original).digest
    edited_slots = record.unexplained(held, can_tear=model.is_overwritten)
    was_changed_by_others = bool(edited_slots) or binding != record.binding

    if is_in_our_file(record, model):
        if was_changed_by_others:
            record = replace(record, binding=undo.EDITED)
        return History(path, data, record)
    if was_changed_by_others and not holds_our_write(record, model):
        why = "is for another file, an earlier download, or the model before it was edited"
        return History(path, data, why_kept=why)

    original = dict(record.original)
    for name in edited_slots & original.keys():
        original[name] = held.get(name)
    why_kept = None
    if edited_slots:
        why_kept = "holds the original of something that another program has changed since"
    elif drops_an_original(recorded, model):
        why_kept = "holds the original of a template whose file is gone"
    today = replace(record, binding=binding, original=original, before=held, after=held)
    return History(path, data, today, why_kept)


def is_in_our_file(record: Record, model: Model) -> bool:
    """Tell whether a restore removes a file of ours, and with it any edit that was made there."""
    if record.split:
        return is_second_shard_of(record.split, on_disk(model.files()[-1]))
    return model.surroundings.restore_discards_edits(model)


def holds_our_write(record: Record, model: Model) -> bool:
    """Tell whether the model still has any change that the record knows of."""
    held = model.held(record.original)
    edited = record.unexplained(held, can_tear=model.is_overwritten)
    written = {
        name: value
        for name, value in held.items()
        if value != record.original.get(name) and name not in edited
    }
    if undo.without_settings(written):
        return True
    # A publisher may well correct a setting as we did, so the weights must be the same too.
    return bool(written) and record.weights in (None, model.weights_digest())


def relocated(record: Record, model: Model) -> Record:
    """Return the record with its templates where the model keeps them now."""
    return replace(
        record,
        original=model.carried_over(record.original),
        before=model.carried_over(record.before),
        after=model.carried_over(record.after),
    )


def drops_an_original(record: Record, model: Model) -> bool:
    """Tell whether the record holds a template that restoring would put nowhere."""
    placed = model.templates_in(model.carried_over(record.original))
    return not set(model.templates_in(record.original)) <= set(placed)


def digest_behind(path: Path, offset: int, end_offset: int) -> str:
    """Hash a file's size, and its header behind the bytes that a split changes."""
    with path.open("rb") as file:
        size_bytes = file.seek(0, os.SEEK_END)
        rest_of_header = read_span(file, offset, end_offset)
    return hashlib.sha256(b"%d\n" % size_bytes + rest_of_header).hexdigest()


def is_second_shard_of(split: Split, path: Path) -> bool:
    """Tell whether the file is the one that this split made its second shard."""
    if not path.is_file():
        return False
    return digest_behind(path, len(split.head), split.rest_end_offset) == split.rest_sha256
