"""Planning a change to the model itself, with the undo record that goes with it."""

import hashlib
from dataclasses import replace
from pathlib import Path

from sharp_gguf.container.splices import read_span
from sharp_gguf.errors import RefusedError
from sharp_gguf.storage import undo
from sharp_gguf.storage.plan import Change, Plan, RecordChange
from sharp_gguf.storage.shared_files import why_shared
from sharp_gguf.storage.undo import Record, Slots, Split
from sharp_gguf.targets.base import Guard, Model
from sharp_gguf.targets.locations import on_disk


def plan_in_place(
    model: Model, slots: Slots, guard: Guard | None, if_shared: str = ""
) -> tuple[Plan, list[str]]:
    """The plan, and its warnings. `if_shared` is the advice for a model that must not change."""
    changes = tuple(model.changes(slots, guard=guard))
    if slots == model.held(slots):
        return Plan(model.subject, changes, in_place=True), []
    refuse_shared(changes, if_shared)
    record, warnings = _next_record(model, slots)
    return Plan(model.subject, changes, in_place=True, record=record), warnings


def _next_record(model: Model, slots: Slots) -> tuple[RecordChange, list[str]]:
    path = model.record_path
    old = undo.read_record(path)
    recorded = None if old is None else undo.decode(old, path)
    earlier = for_today(recorded, model) if recorded else None
    ours = earlier is not None and _is_for(earlier, model)
    held = model.held([*(earlier.original if earlier and ours else ()), *slots])
    order = model.key_order() if undo.settings_in(held) else ()
    new = Record(*model.binding(held), held, held, {**held, **slots}, order)
    if earlier and ours:
        original, order = {**held, **earlier.original}, earlier.order or order
        new = replace(new, original=original, gap=earlier.gap, order=order, split=earlier.split)
    if old is None or recorded is None:
        return RecordChange(path, None, new), []
    if ours and not drops_an_original(recorded, model):
        return RecordChange(path, undo.fingerprint(old), new), []
    aside = undo.aside_for(path, old)
    why = "holds a template that the model has no place for any more"
    why = why if ours else "is for another file, or an earlier download"
    warning = f"the undo record beside the model {why}: it is kept as {aside.name}"
    return RecordChange(path, undo.fingerprint(old), new, aside), [warning]


def _is_for(record: Record, model: Model) -> bool:
    held = model.held(record.original)
    if record.split and is_body_of(record.split, on_disk(model.files()[-1])):
        return True  # without it, the old file could not be had back
    # If some other key was edited, only finding our own last template shows that it is this model.
    wrote_one = undo.without_settings(record.after) != undo.without_settings(record.original)
    is_bound = record.binding == model.binding(record.original)[0]
    return (wrote_one and held == record.after) or (is_bound and record.explains(held))


def for_today(record: Record, model: Model) -> Record:
    """The record, with its templates where the model keeps them now."""
    original, before, after = map(
        model.carried_over, (record.original, record.before, record.after)
    )
    return replace(record, original=original, before=before, after=after)


def drops_an_original(record: Record, model: Model) -> bool:
    """Whether the record holds a template that restoring would put nowhere."""
    placed = model.templates_in(model.carried_over(record.original))
    return not set(model.templates_in(record.original)) <= set(placed)


def refuse_shared(changes: tuple[Change, ...], advice: str) -> None:
    for change in changes:
        if change.action != "keep" and (reason := why_shared(change.source)):
            raise RefusedError(
                f"cannot be changed in place: {reason}", path=change.source, advice=advice
            )


def digest_behind(path: Path, offset: int, end_offset: int) -> str:
    """For a `Split`: of a file's size, and of its header behind the bytes that change."""
    with path.open("rb") as file:
        return hashlib.sha256(
            b"%d\n" % file.seek(0, 2) + read_span(file, offset, end_offset)
        ).hexdigest()


def is_body_of(split: Split, path: Path) -> bool:
    return (
        path.is_file()
        and digest_behind(path, len(split.head), split.rest_end_offset) == split.rest_sha256
    )
