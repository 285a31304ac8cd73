"""Planning a change to the model itself, with the undo record that goes with it."""

import hashlib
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
    held = model.held([*(earlier.original if earlier else ()), *slots])
    new = new_record(model, held, {**held, **slots})
    if earlier:
        new = replace(
            earlier,
            binding=undo.EDITED if earlier.binding == undo.EDITED else new.binding,
            original={**held, **earlier.original},
            before=held,
            after=new.after,
            order=earlier.order or new.order,
            weights=new.weights,
        )
    return history.giving_way_to(new), history.warnings


def new_record(model: Model, held: Slots, after: Slots) -> Record:
    """Return the record of a model's first change, from `held` to `after`."""
    order = model.key_order() if undo.settings_in(held) else ()
    return Record(*model.binding(held), held, held, after, order, weights=model.weights_digest())


class History(NamedTuple):
    """What the undo record beside a model still says of that model."""

    path: Path
    data: bytes | None = None
    record: Record | None = None
    """As it stands today: where someone has edited a slot, that edit is the original."""
    why_kept: str | None = None
    """Why the old record must be kept aside, if it holds an original that `record` lacks."""

    def giving_way_to(self, new: Record | None) -> RecordChange:
        """Return the change that puts `new` in its place, and keeps it aside if it is needed."""
        if self.data is None:
            return RecordChange(self.path, None, new)
        aside = undo.aside_for(self.path, self.data) if self.why_kept else None
        return RecordChange(self.path, undo.fingerprint(self.data), new, aside)

    @property
    def warnings(self) -> list[str]:
        """What to tell the user if the old record is kept aside."""
        if not (aside := self.giving_way_to(None).set_aside):
            return []
        return [f"the undo record beside the model {self.why_kept}: it is kept as {aside.name}"]


def history_of(model: Model, path: Path | None = None) -> History:
    """Read the model's undo record, or the one at `path`, and compare it with the model."""
    path = path or model.record_path
    if (data := undo.read_record(path)) is None:
        return History(path)
    recorded = undo.decode(data, path)
    record = relocated(recorded, model)
    held, (binding, _) = model.held(record.original), model.binding(record.original)
    edited = record.unexplained(held, can_tear=model.is_overwritten)
    if is_in_our_file(record, model):
        is_edited = edited or binding != record.binding
        return History(path, data, replace(record, binding=undo.EDITED) if is_edited else record)
    if (edited or binding != record.binding) and not holds_our_write(record, model):
        return History(path, data, None, "is for another file, or an earlier download")
    original = {
        name: held.get(name) if name in edited else old for name, old in record.original.items()
    }
    why_kept = None
    if edited:
        why_kept = "holds the original of something that another program has changed since"
    elif drops_an_original(recorded, model):
        why_kept = "holds a template that the model has no place for any more"
    today = replace(record, binding=binding, original=original, before=held, after=held)
    return History(path, data, today, why_kept)


def is_in_our_file(record: Record, model: Model) -> bool:
    """Tell whether a restore removes a file of ours, and with it any edit that was made there."""
    if record.split:
        return is_body_of(record.split, on_disk(model.files()[-1]))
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
    original, before, after = map(
        model.carried_over, (record.original, record.before, record.after)
    )
    return replace(record, original=original, before=before, after=after)


def drops_an_original(record: Record, model: Model) -> bool:
    """Tell whether the record holds a template that restoring would put nowhere."""
    placed = model.templates_in(model.carried_over(record.original))
    return not set(model.templates_in(record.original)) <= set(placed)


def digest_behind(path: Path, offset: int, end_offset: int) -> str:
    """Hash a file's size, and its header behind the bytes that a split changes."""
    with path.open("rb") as file:
        return hashlib.sha256(
            b"%d\n" % file.seek(0, 2) + read_span(file, offset, end_offset)
        ).hexdigest()


def is_body_of(split: Split, path: Path) -> bool:
    """Tell whether the file is the one that this split made its second shard."""
    return (
        path.is_file()
        and digest_behind(path, len(split.head), split.rest_end_offset) == split.rest_sha256
    )
