"""Planning a change to the model itself, with the undo record that goes with it."""

from dataclasses import replace

from sharp_gguf.errors import RefusedError
from sharp_gguf.storage import undo
from sharp_gguf.storage.plan import Change, Plan, RecordChange
from sharp_gguf.storage.shared_files import why_shared
from sharp_gguf.storage.undo import Record, Slots
from sharp_gguf.targets.base import Guard, Model


def plan_in_place(
    model: Model, slots: Slots, guard: Guard | None, if_shared: str = ""
) -> tuple[Plan, list[str]]:
    """The plan, and its warnings. `if_shared` is the advice for a model that must not change."""
    changes = tuple(model.changes(slots, guard=guard))
    if slots == model.slots:
        return Plan(model.subject, changes, in_place=True), []
    refuse_shared(changes, if_shared)
    record, warnings = _next_record(model, slots)
    return Plan(model.subject, changes, in_place=True, record=record), warnings


def _next_record(model: Model, slots: Slots) -> tuple[RecordChange, list[str]]:
    path = model.record_path
    fresh = Record(*model.binding(), model.slots, model.slots, slots)
    if (old := undo.read_record(path)) is None:
        return RecordChange(path, None, fresh), []
    recorded = undo.decode(old, path)
    earlier = for_today(recorded, model)
    # If some other key was edited, only finding our own last write shows that it is this model.
    untouched = model.slots == earlier.after != earlier.original
    ours = untouched or (earlier.binding == fresh.binding and earlier.explains(model.slots))
    new = replace(fresh, original=earlier.original, gap=earlier.gap) if ours else fresh
    if ours and not drops_an_original(recorded, model):
        return RecordChange(path, undo.fingerprint(old), new), []
    aside = undo.aside_for(path, old)
    why = "holds a template that the model has no place for any more"
    why = why if ours else "is for another file, or an earlier download"
    warning = f"the undo record beside the model {why}: it is kept as {aside.name}"
    return RecordChange(path, undo.fingerprint(old), new, aside), [warning]


def for_today(record: Record, model: Model) -> Record:
    """The record, with its templates where the model keeps them now."""
    versions = map(model.carried_over, (record.original, record.before, record.after))
    return Record(record.binding, record.gap, *versions)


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
